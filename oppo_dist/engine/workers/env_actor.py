"""The env actor's worker: it plays the groups that it is given, and puts their segments in the rollout service."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from oppo_actors.arrays import Arrays, PackedArrays
from oppo_actors.bonuses.logs import Logged
from oppo_actors.devices import keep_freed_memory
from oppo_actors.rollout.actor import Actor
from oppo_actors.rollout.collection import Rollout
from oppo_actors.rollout.group import Episode
from oppo_actors.rollout.group_state import StateUpdate
from oppo_actors.slices import Work, run_slice
from oppo_dist.engine.workers.job import Job
from oppo_dist.engine.workers.timing import Timing, WorkTimer
from oppo_dist.resources import machine
from oppo_dist.service.base import AnySegment, RedoneDifferently, RolloutService, RoundKey


@dataclass(frozen=True)
class RolloutResult:
    """What the driver learns of one group's round. The segment itself goes to the rollout service."""

    state_update: StateUpdate
    episodes: list[Episode] = field(default_factory=list)
    places: dict[str, list[int]] = field(default_factory=dict)  # The ids reached, for each of the family's places.
    first_rewarded_step: int | None = None  # The first step at which any environment got a positive reward.
    timing: Timing = field(default_factory=Timing)
    irreproducibility_warnings: tuple[str, ...] = ()  # One for each episode that went differently when replayed.
    logged: Logged = field(default_factory=dict)  # What the bonus logged while it scored the segment.
    is_stored: bool = True  # False if the service already held another actor's segment, and that one differs.
    adoption_seconds: float = 0.0  # What it took to take the group over, if this is its first round here.
    processor: str = field(default_factory=machine.processor)


class ActorWorker:
    """An env actor. `play` and `warm_up` return None while they replay a long episode: call again to go on."""

    def __init__(self, job: Job, service: RolloutService) -> None:
        keep_freed_memory()
        self._actor = job.actor()
        self._service = service
        self._timer = WorkTimer()
        self._adopted_at: dict[int, float] = {}  # For the groups that have yet to play their first round here.
        self._unfinished: dict[int, Work[RolloutResult]] = {}  # By group, the calls that have returned None.

    def adopt(self, group: int, state: PackedArrays | None, for_warm_up: bool) -> None:
        """Take a group over in this state, or afresh. The state is restored when the group next plays."""
        self._drop_unfinished(group)
        self._adopted_at[group] = time.perf_counter()
        self._actor.adopt(group, None if state is None else state.open(), for_warm_up=for_warm_up)

    def release(self, group: int) -> None:
        """Close a group's environments, since another actor has it."""
        self._drop_unfinished(group)
        self._actor.release(group)

    def close(self) -> None:
        with ExitStack() as stack:  # Each of these is called even if another raises.
            stack.callback(self._actor.close)
            for group in list(self._unfinished):
                stack.callback(self._drop_unfinished, group)

    def warm_up(self, key: RoundKey, group: int, part: int, steps: int) -> RolloutResult | None:
        """Play one part of the bonus's warm-up, at random."""
        return self._run_slice(group, lambda: self._warming_up(key, group, part, steps))

    def play(self, key: RoundKey, group: int, weights: Arrays | None) -> RolloutResult | None:
        """Play a group's round with these weights, or else with the last ones."""
        if weights is not None:
            self._actor.load(weights)
        return self._run_slice(group, lambda: self._playing(key, group))

    def _run_slice(self, group: int, begin: Callable[[], Work[RolloutResult]]) -> RolloutResult | None:
        """Continue the group's unfinished work, or else `begin` new work, for one slice of time."""
        work = self._unfinished.pop(group, None) or begin()
        result = run_slice(work)
        if result is None:
            self._unfinished[group] = work
        return result

    def _drop_unfinished(self, group: int) -> None:
        if group in self._unfinished:
            self._unfinished.pop(group).close()

    def _warming_up(self, key: RoundKey, group: int, part: int, steps: int) -> Work[RolloutResult]:
        assert isinstance(self._actor, Actor), "a search has no bonus"
        yield from self._actor.catch_up(group)
        rollout, state_update = self._actor.warm_up(group, part, steps)
        self._service.put(key, group, rollout.segment)
        return RolloutResult(state_update)

    def _playing(self, key: RoundKey, group: int) -> Work[RolloutResult]:
        warnings = yield from self._actor.catch_up(group)
        adoption_seconds = time.perf_counter() - self._adopted_at.pop(group) if group in self._adopted_at else 0.0
        with self._timer.timing() as timing:
            rollout, state_update = self._actor.play(group, key.round)
            is_stored = self._store(key, group, rollout.segment)
        if isinstance(self._actor, Actor) and isinstance(rollout, Rollout):  # A search checks its paths as it goes.
            warnings += yield from self._actor.spot_check(rollout, key.round)
        return RolloutResult(
            state_update=state_update,
            episodes=rollout.episodes,
            places=rollout.places,
            first_rewarded_step=rollout.first_rewarded_step,
            timing=timing,
            irreproducibility_warnings=tuple(warnings),
            logged=rollout.logged,
            is_stored=is_stored,
            adoption_seconds=adoption_seconds,
        )

    def _store(self, key: RoundKey, group: int, segment: AnySegment) -> bool:
        """Put a segment in the service. Return False if another actor was first, with a segment that differs."""
        try:
            self._service.put(key, group, segment)
        except RedoneDifferently:
            return False
        return True
