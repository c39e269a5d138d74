"""An env actor hosts any groups, plays them with the weights that it is handed, and scores any bonus."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from oppo_actors.arrays import Arrays, PackedArrays, prefixed, under
from oppo_actors.determinism import load_module, seeded, threads
from oppo_actors.envs.batch import EnvBatch
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.nn.inference import acting
from oppo_actors.restarts.points import RestartPoints
from oppo_actors.restarts.restarter import Restarter
from oppo_actors.rollout import spot_checks
from oppo_actors.rollout.bonus_inputs import NO_NEEDS, BonusNeeds
from oppo_actors.rollout.collection import Rollout, collect
from oppo_actors.rollout.group import Group
from oppo_actors.rollout.group_state import StateUpdate
from oppo_actors.rollout.policy import Policy, RandomPolicy
from oppo_actors.rollout.segment import Segment
from oppo_actors.settings import ActingSettings
from oppo_actors.slices import Work, run_whole
from oppo_actors.streams import Purpose, stream

BONUS_MEMORY = "memory"
"""The prefix of an episodic bonus's memory within a group's state."""


class Scored(NamedTuple):
    """What a bonus made of a segment."""

    novelty: np.ndarray  # [T, B]
    logged: dict[str, tuple[float, int]]  # The sum and the number of the values that the bonus logged, by name.


class Scorer(Protocol):
    """What an actor needs of a learned or an episodic bonus. `ActorScorer` implements it."""

    def load(self, weights: Arrays) -> None: ...

    def adopt(self, group: int, size: int, state: Arrays | None, restarted: Iterable[int]) -> None: ...

    def release(self, group: int) -> None: ...

    def state(self, group: int) -> Arrays: ...

    def score(self, segment: Segment, round_: int, group: int) -> Scored: ...


class Actor:
    """Plays the groups that it has adopted. What a group plays never depends on which actor hosts it."""

    def __init__(
        self,
        settings: ActingSettings,
        envs: EnvFactory,
        policy: Policy,
        scorer: Scorer | None = None,
        info_keys: Sequence[str] = (),
        bonus_needs: BonusNeeds = NO_NEEDS,
        restart_points: RestartPoints | None = None,
    ) -> None:
        self._settings = settings
        self._envs = envs
        self._policy = policy
        self._scorer = scorer
        self._info_keys = info_keys
        self._restart_points = restart_points
        self._bonus_keys = bonus_needs.info_keys
        self._random_policy = RandomPolicy(envs.info.actions)
        self._policy.records_log_probs = self._random_policy.records_log_probs = bonus_needs.log_probs
        self._groups: dict[int, Group] = {}
        self._states_to_restore: dict[int, Arrays] = {}

    def load(self, weights: Arrays) -> None:
        with threads(1):
            load_module(self._policy.network, under("network", weights))
            if self._scorer is not None:
                self._scorer.load(weights)

    def adopt(self, group: int, state: Arrays | None, *, for_warm_up: bool = False) -> None:
        """Take over a group where another actor left it or, given no state, at the run's or the warm-up's start.

        A state can take long to restore, which is left to `catch_up`.
        """
        size = self._settings.group_size
        if group in self._groups:  # It was the warm-up's.
            self.release(group)
        initial_memory = self._policy.initial_memory()
        with ExitStack() as on_error:
            envs = self._envs.make_batch(range(group * size, (group + 1) * size), self._info_keys)
            on_error.callback(envs.close)
            envs.bonus_keys = self._bonus_keys
            if self._scorer is not None:
                self._scorer.adopt(group, size, {}, ())
            self._groups[group] = Group(envs, initial_memory, None if for_warm_up else self._restarter(envs))
            on_error.pop_all()
        if state is None:
            purpose = Purpose.WARMUP_RESET if for_warm_up else Purpose.FIRST_RESET
            self._groups[group].begin(stream(self._settings.seed, purpose, group))
        else:
            self._states_to_restore[group] = state

    def catch_up(self, group: int) -> Work[list[str]]:
        """Restore the state with which the group was adopted, unless that has been done. Return any warnings."""
        state = self._states_to_restore.pop(group, None)
        if state is None:
            return []
        restarted = yield from self._groups[group].restoring(state)
        if self._scorer is not None:
            self._scorer.adopt(group, self._settings.group_size, under(BONUS_MEMORY, state), restarted)
        return [f"{reason}, so it began a new one" for reason in restarted.values()]

    def play(self, group: int, round_: int) -> tuple[Rollout, StateUpdate]:
        """Play one round of a group, and return its rollout and the change in its state."""
        run_whole(self.catch_up(group))
        settings = self._settings
        hosted = self._groups[group]
        first_step = round_ * settings.steps_per_round
        run_steps = range(first_step, first_step + settings.rollout_steps * settings.num_envs, settings.num_envs)
        policy_rng = stream(settings.seed, Purpose.ACT, group, round_)
        env_rng = stream(settings.seed, Purpose.ENV, group, round_)

        with acting(), seeded(stream(settings.seed, Purpose.USER_ACT, group, round_)):
            rollout = collect(hosted, self._policy, run_steps, policy_rng, env_rng)
            state, tails = hosted.state_update()
            if self._scorer is not None:
                novelty, logged = self._scorer.score(rollout.segment, round_, group)
                rollout = replace(rollout, segment=replace(rollout.segment, novelty=novelty), logged=logged)
                state |= prefixed(BONUS_MEMORY, self._scorer.state(group))
        return rollout, StateUpdate(PackedArrays(state), tails, hosted.replay_steps())

    def warm_up(self, group: int, part: int, steps: int) -> tuple[Rollout, StateUpdate]:
        """Play a warm-up group at random, which gives a bonus its first input statistics."""
        run_whole(self.catch_up(group))
        hosted = self._groups[group]
        rng = stream(self._settings.seed, Purpose.WARMUP, group, part)
        rollout = collect(hosted, self._random_policy, [0] * steps, rng, rng)
        state, tails = hosted.state_update()
        return rollout, StateUpdate(PackedArrays(state), tails, hosted.replay_steps())

    def spot_check(self, rollout: Rollout, round_: int) -> Work[list[str]]:
        """Replay a few of a round's episodes on a fresh copy of the environment. Return any warnings."""
        recordings = spot_checks.chosen(rollout.recorded_episodes, round_, self._settings.rollout_steps)
        return spot_checks.replay_on_fresh_copy(self._envs, recordings)

    def release(self, group: int) -> None:
        self._states_to_restore.pop(group, None)
        if self._scorer is not None:
            self._scorer.release(group)
        self._groups.pop(group).close()

    def close(self) -> None:
        """Close every environment, even if one of them raises."""
        with ExitStack() as stack:
            for group in list(self._groups):
                stack.callback(self.release, group)

    def _restarter(self, envs: EnvBatch) -> Restarter | None:
        if self._restart_points is None or not self._settings.restart_share:
            return None
        return Restarter(envs, self._restart_points, self._settings)
