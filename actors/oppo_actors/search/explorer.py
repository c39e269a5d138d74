"""A search's env actor: it returns to the cells that the archive has drawn, and explores from them.

A group is one environment, which takes `group_size` × `rollout_steps` steps in each round, so that every emulated step
counts. Where a rollout ends early, the next begins. Only a replay of a path goes on from one round into the next.
"""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oppo_actors.arrays import Arrays, PackedArrays, prefixed, under
from oppo_actors.determinism import seeded
from oppo_actors.envs.batch import EnvBatch
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.group import Episode
from oppo_actors.rollout.group_state import StateUpdate
from oppo_actors.search.briefing import Briefing, Destination, destination_arrays, destinations_in
from oppo_actors.search.cells.base import Cells
from oppo_actors.search.entries import Entry, SavedState
from oppo_actors.search.finds import Finds, StepCounts
from oppo_actors.search.paths import Diverged, Path, Replay
from oppo_actors.search.rollouts import Rollouts
from oppo_actors.search.settings import SearchSettings
from oppo_actors.slices import Work, run_whole
from oppo_actors.streams import Purpose, stream

CHECKING_GROUP = 0
"""The group that replays a path before it is reported."""


@dataclass(frozen=True)
class Exploration:
    """A group's round, with the attributes that a `Rollout` has. A search plays no episodes."""

    segment: Finds
    places: dict[str, list[int]]
    first_rewarded_step: int | None
    episodes: list[Episode] = field(default_factory=list)
    logged: dict[str, tuple[float, int]] = field(default_factory=dict)


class _Journey(NamedTuple):
    """A replay under way: a return to a drawn cell, or else the check of a path that would be the best."""

    destination: Destination
    replay: Replay
    is_check: bool


class _SearchGroup:
    """One group's environment, and the journey that it is on."""

    def __init__(self, factory: EnvFactory, cells: Cells) -> None:
        self._factory = factory
        self._cells = cells
        self.envs = self._new_batch()
        self.journey: _Journey | None = None
        self.last_checked = [-1, -1]  # The leg and the steps of the last entry that it checked.
        self.has_restored = False  # Whether the environment's whole state follows from a restore in this round.

    def set_out(self, destination: Destination, *, is_check: bool) -> None:
        """Begin to replay the destination's path, from a true reset."""
        if not self._factory.resets_fully:
            self.envs.close()
            self.envs = self._new_batch()
        self.has_restored = False
        self._take_up(destination, is_check).begin()

    def jump_to(self, destination: Destination) -> None:
        """Restore the destination's state.

        A quick restore keeps a trace of what the environment played before. The first of a round is therefore a full
        one, so that the round is the same on any actor.
        """
        start = SavedState.from_compressed(destination.way, self._factory.info).start
        if self.has_restored:
            self.envs.quick_restore(0, start.snapshot)
        else:
            self.envs.begin([0], np.random.default_rng(0), [start])
            self.has_restored = True

    def state(self) -> Arrays:
        state = {"last_checked": np.array(self.last_checked)}
        if self.journey is not None:
            state |= prefixed("destination", destination_arrays([self.journey.destination]))
            state |= prefixed("replay", self.journey.replay.state())
            state["is_check"] = np.array([self.journey.is_check])
        return state

    def restoring(self, state: Arrays) -> Work[None]:
        self.last_checked = state["last_checked"].tolist()
        if "is_check" in state:
            (destination,) = destinations_in(under("destination", state))
            replay = self._take_up(destination, bool(state["is_check"][0]))
            yield from replay.restoring(under("replay", state))

    def close(self) -> None:
        self.envs.close()

    def _take_up(self, destination: Destination, is_check: bool) -> Replay:
        replay = Replay(self.envs, Path.from_bytes(destination.way, self._factory.info.actions))
        self.journey = _Journey(destination, replay, is_check)
        return replay

    def _new_batch(self) -> EnvBatch:
        envs = self._factory.make_batch([0])  # All are the run's first environment, since they share their paths.
        if not self._cells.needs_frames:
            envs.skip_frames()
        return envs


class Explorer:
    """Plays the groups of a search that it has adopted. It has the methods of `Actor` that the engine calls."""

    def __init__(self, settings: SearchSettings, envs: EnvFactory, cells: Cells) -> None:
        self._settings = settings
        self._envs = envs
        self._cells = cells
        self._groups: dict[int, _SearchGroup] = {}
        self._states_to_restore: dict[int, Arrays] = {}
        self._briefing: Briefing | None = None

    def load(self, weights: Arrays) -> None:
        self._briefing = Briefing.from_arrays(weights)
        self._cells.parameters = self._briefing.cell_parameters

    def adopt(self, group: int, state: Arrays | None, *, for_warm_up: bool = False) -> None:
        """Take over a group. A state can take long to restore, which is left to `catch_up`."""
        self._groups[group] = _SearchGroup(self._envs, self._cells)
        if state is not None:
            self._states_to_restore[group] = state

    def catch_up(self, group: int) -> Work[list[str]]:
        """Restore the state with which the group was adopted, unless that has been done. Return any warnings."""
        try:
            if group in self._states_to_restore:
                yield from self._groups[group].restoring(self._states_to_restore.pop(group))
        except Diverged:
            self._groups[group].journey = None
            return [f"{self._envs.label} did not repeat a path from its seed and its actions, so a replay was dropped"]
        return []

    def play(self, group: int, round_: int) -> tuple[Exploration, StateUpdate]:
        """Play one round of a group, and return what it found and its state."""
        run_whole(self.catch_up(group))
        assert self._briefing is not None
        settings = self._settings
        hosted = self._groups[group]
        with seeded(stream(settings.seed, Purpose.USER_ACT, group, round_)):
            rng = stream(settings.seed, Purpose.ACT, group, round_)
            rollouts = Rollouts(self._briefing.index, self._cells, self._envs.measures, settings.go_explore, rng)
            finds = _GroupRound(settings, self._envs, hosted, rollouts).play(self._briefing, group)

        places = {name: sorted(ids) for name, ids in rollouts.places.items()}
        rewarded = rollouts.first_rewarded_step
        exploration = Exploration(finds, places, None if rewarded is None else rewarded // settings.group_size)
        replay_steps = hosted.journey.replay.steps if hosted.journey and not self._envs.restores_quickly else 0
        return exploration, StateUpdate(PackedArrays(hosted.state()), [], replay_steps)

    def release(self, group: int) -> None:
        self._states_to_restore.pop(group, None)
        self._groups.pop(group).close()

    def close(self) -> None:
        """Close every environment, even if one of them raises."""
        with ExitStack() as stack:
            for group in list(self._groups):
                stack.callback(self.release, group)


class _GroupRound:
    """Spends one group's steps of one round."""

    def __init__(self, settings: SearchSettings, envs: EnvFactory, group: _SearchGroup, rollouts: Rollouts) -> None:
        self._rollout_steps = settings.rollout_steps
        self._budget = settings.group_size * settings.rollout_steps
        self._restores_quickly = envs.restores_quickly
        self._group = group
        self._rollouts = rollouts
        self._returning_steps = 0
        self._checking_steps = 0

    def play(self, briefing: Briefing, group_number: int) -> Finds:
        group = self._group
        group.has_restored = False
        to_check = briefing.to_check if group_number == CHECKING_GROUP else None
        destinations = (briefing.destinations[index] for index in itertools.cycle(briefing.draws[group_number]))
        while self._steps_left:
            try:
                if group.journey is not None:
                    self._travel(group.journey)
                elif to_check and [to_check.entry.leg, to_check.entry.steps] != group.last_checked:
                    group.last_checked = [to_check.entry.leg, to_check.entry.steps]
                    group.set_out(to_check, is_check=True)
                else:
                    self._return_to_next(destinations)
            except Diverged as divergence:
                self._give_up_journey(divergence)
        finds = self._rollouts.finish()
        finds.steps = StepCounts(self._rollouts.steps, self._returning_steps, self._checking_steps)
        return finds

    @property
    def _steps_left(self) -> int:
        return self._budget - self._rollouts.steps - self._returning_steps - self._checking_steps

    def _return_to_next(self, destinations: Iterator[Destination]) -> None:
        destination = next(destinations)
        if self._restores_quickly:
            self._group.jump_to(destination)
            self._explore_from(destination.entry)
        else:
            self._group.set_out(destination, is_check=False)

    def _travel(self, journey: _Journey) -> None:
        """Go on as far as the round's steps allow and, on arrival, do what the journey was for."""
        while self._steps_left and not journey.replay.is_done:
            if journey.is_check:
                self._checking_steps += 1
            else:
                self._returning_steps += 1
            journey.replay.step()
        if journey.is_check and journey.replay.is_done:
            self._group.journey = None
            self._rollouts.finds.checked.append(journey.destination.entry)
        elif self._steps_left:
            self._group.journey = None
            self._explore_from(journey.destination.entry)

    def _explore_from(self, entry: Entry) -> None:
        self._rollouts.explore(self._group.envs, entry, min(self._rollout_steps, self._steps_left))

    def _give_up_journey(self, divergence: Diverged) -> None:
        if divergence.step == 0:
            raise BrokenRule("the environment's reset gave another state from the same seed, so it cannot be searched")
        self._group.journey = None
        self._rollouts.finds.diverged_legs.append(divergence.leg)
