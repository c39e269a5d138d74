"""A group joins a batch of environments to a policy. Its `step` is the one place where the two meet.

Training, warm-up, evaluation and the probe all play by calling it, so they cannot differ in what an agent sees.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.envs.batch import Ending, EnvBatch, Start, Steps
from oppo_actors.envs.frame_stacks import FrameStacks
from oppo_actors.envs.info_values import InfoValues
from oppo_actors.envs.measures import MeasureValue
from oppo_actors.restarts.restarter import Restarter
from oppo_actors.rollout.group_state import ENVS, LogTail
from oppo_actors.rollout.history import EpisodeHistory
from oppo_actors.rollout.policy import Policy, PolicyOutput
from oppo_actors.rollout.tally import EpisodeTally
from oppo_actors.slices import Work, run_whole


class Episode(NamedTuple):
    """A finished episode."""

    step: int  # The number of its last step within the round.
    env: int  # The environment's index in the run.
    score: float
    length: int
    truncated: bool
    wrapped: bool  # Whether the game's score counter rolled over.
    measures: dict[str, MeasureValue]  # By the names that the family declares.
    info: InfoValues
    restart_step: int | None = None
    """If it began in a search's state, the steps of the search's path to that state."""

    @property
    def is_restarted(self) -> bool:
        return self.restart_step is not None

    def place_ids(self, name: str) -> list[int]:
        """Return the ids that the episode reached, for one of the family's `EpisodePlace` measures."""
        ids = self.measures[name]
        assert isinstance(ids, list)
        return ids


class GroupStep(NamedTuple):
    """One step of a group: what the policy chose, and what came of it."""

    choice: PolicyOutput
    steps: Steps
    episodes: list[Episode]  # One for each of `steps.endings`.


class Group:
    """A few environments that share random numbers and batched inference, with their unfinished episodes.

    Call `begin` or `restore` before `step`. Closing the group closes the environments.
    """

    def __init__(
        self, envs: EnvBatch, initial_memory: Arrays | None = None, restarter: Restarter | None = None
    ) -> None:
        """`initial_memory` is that of the policy that will play. Only training has a `restarter`."""
        self.envs = envs
        self.restarter = restarter
        self.stacks = FrameStacks(envs.info, len(envs))
        self.history = EpisodeHistory(len(envs), envs.info.actions, initial_memory or {})
        self.tally = EpisodeTally(len(envs), envs.measures)
        self._reported_log_sizes = [0] * len(envs)

    @property
    def is_restarted(self) -> np.ndarray:
        """[B]: whether each row's episode began in a search's state."""
        return np.zeros(len(self.envs), bool) if self.restarter is None else self.restarter.is_restarted

    def begin(
        self, rng: np.random.Generator, which: Sequence[int] | None = None, starts: Sequence[Start] | None = None
    ) -> None:
        """Begin new episodes in the rows `which`, or in all. Any episode under way there is dropped."""
        rows = range(len(self.envs)) if which is None else which
        self._begin_episodes(rows, self.envs.begin(rows, rng, starts), rng)

    def step(
        self,
        policy: Policy,
        policy_rng: np.random.Generator,
        env_rng: np.random.Generator,
        run_step: int | None = None,
        round_step: int = 0,
    ) -> GroupStep:
        """Let the policy take one step in every environment. Where an episode ends, the next begins.

        The policy is told `run_step`, as `PolicyInputs.step`. Finished episodes are marked with `round_step`.
        """
        envs = self.envs
        inputs = self.history.inputs(self.stacks.observations(), envs.indices, run_step, envs.action_mask())
        choice = self.history.act(policy, inputs, policy_rng)
        steps = envs.step(choice.actions, env_rng)
        if self.restarter is not None:
            steps = self.restarter.with_cuts(steps, env_rng)

        outcome = steps.outcome
        self.stacks.push(outcome.frames)
        self.history.last_reward[:] = outcome.rewards
        self.tally.add_step(outcome, steps.places)
        if not steps.endings:
            return GroupStep(choice, steps, [])

        episodes = [self._episode(ending, round_step, outcome.truncated[ending.row]) for ending in steps.endings]
        ended_rows = [ending.row for ending in steps.endings]
        outcome.frames[ended_rows] = self._begin_episodes(ended_rows, outcome.frames[ended_rows], env_rng)
        return GroupStep(choice, steps, episodes)

    def keep_only(self, rows: Sequence[int]) -> None:
        """Forget all other rows, after the batch has dropped them."""
        self.stacks.keep_only(rows)
        self.history.keep_only(rows)
        self.tally.keep_only(rows)
        self._reported_log_sizes = [self._reported_log_sizes[row] for row in rows]

    def state(self) -> Arrays:
        """Return a copy of all that `restore` needs."""
        return self._copy_of_episodes() | prefixed(ENVS, self.envs.state())

    def state_update(self) -> tuple[Arrays, list[LogTail]]:
        """Return the state without the environments' action logs, and what each log has gained since the last call."""
        env_state, action_logs = self.envs.split_state()
        tails = []
        for row, action_log in enumerate(action_logs):
            start = self._reported_log_sizes[row]
            tails.append(LogTail(start, bytes(action_log[start:])))
            self._reported_log_sizes[row] = len(action_log)
        return self._copy_of_episodes() | prefixed(ENVS, env_state), tails

    def replay_steps(self) -> int:
        """Return the number of steps that restoring the last `state_update` would replay."""
        rows_with_logs = np.flatnonzero(self._reported_log_sizes)
        lengths = self.history.length
        if self.restarter is not None:
            lengths = lengths + self.restarter.start_steps.clip(min=0)
        return int(lengths[rows_with_logs].sum())

    def restore(self, state: Arrays) -> dict[int, str]:
        """Go on from `state`. An environment that cannot gets a new episode: return the row of each, and why."""
        return run_whole(self.restoring(state))

    def restoring(self, state: Arrays) -> Work[dict[int, str]]:
        """Do as `restore` does, pausing after each replayed step."""
        for name, array in self._episode_arrays().items():
            array[...] = state[name]
        self._reported_log_sizes = [0] * len(self.envs)
        env_state = under(ENVS, state)
        failures = yield from self.envs.restoring(env_state)
        if failures:
            checksums = [zlib.crc32(env_state[name].tobytes()) for name in sorted(env_state)]
            self.begin(np.random.default_rng(checksums), list(failures))
        return failures

    def close(self) -> None:
        self.envs.close()

    def _episode_arrays(self) -> Arrays:
        arrays = {"stack": self.stacks.frames} | self.history.arrays() | self.tally.arrays()
        return arrays if self.restarter is None else arrays | prefixed("restarts", self.restarter.arrays())

    def _copy_of_episodes(self) -> Arrays:
        return {name: array.copy() for name, array in self._episode_arrays().items()}

    def _begin_episodes(self, rows: Sequence[int], first_frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Begin the episodes of rows that have just been reset. Return their first frames, which a restart changes."""
        if self.restarter is not None:
            first_frames = self.restarter.restart_some(rows, first_frames, rng)
        places = self.envs.places()
        for row, first_frame in zip(rows, first_frames, strict=True):
            self.stacks.restart(row, first_frame)
            self.history.restart(row)
            self.tally.restart(row, places)
            self._reported_log_sizes[row] = 0
        return first_frames

    def _episode(self, ending: Ending, round_step: int, truncated: bool) -> Episode:
        row = ending.row
        return Episode(
            step=round_step,
            env=int(self.envs.indices[row]),
            score=float(self.tally.score[row]),
            length=int(self.history.length[row]),
            truncated=bool(truncated),
            wrapped=bool(self.tally.wrapped[row]),
            measures={**self.tally.visited_ids(row), **ending.report.measures},
            info=ending.report.info,
            restart_step=None if self.restarter is None else self.restarter.start_step(row),
        )
