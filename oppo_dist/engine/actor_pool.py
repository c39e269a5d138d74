"""The env actors, and the first recovery mechanism: what a lost actor owed is redone by another."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from oppo_actors.arrays import Arrays
from oppo_actors.bonuses.logs import Logged
from oppo_dist.engine.workers import ActorWorker, Job, RolloutResult, Timing
from oppo_dist.errors import RunFailed, WorkerLost
from oppo_dist.interrupts import POLL_SECONDS, Reminder
from oppo_dist.runtimes.base import Future, Runtime, Worker, WorkerNeeds
from oppo_dist.service.base import RolloutService, RoundKey

MAX_LOSSES = 5  # The run fails after losing so many actors on one segment, or in one slot before any played.
START_SECONDS = 300

log = logging.getLogger(__name__)


@dataclass
class Assignment:
    """An assignment is one round to be played, and its results so far. `weights` is None in the warm-up."""

    key: RoundKey
    steps: int
    version: int = 0
    weights: Future[Arrays] | None = None
    results: dict[int, RolloutResult] = field(default_factory=dict)
    played_by: dict[int, str] = field(default_factory=dict)
    losses: Counter[int] = field(default_factory=Counter)
    scoring: Future[tuple[Logged, Timing]] | None = None  # The bonus actor's work on them, once it has been asked for.


@dataclass
class _ActorSlot:
    worker: Worker[ActorWorker]
    starting: Future[str] | None
    silence: float = 0.0  # The seconds since the driver last heard from the actor, apart from its own pauses.
    groups: set[int] = field(default_factory=set)
    owed: dict[Future[RolloutResult], int] = field(default_factory=dict)
    idle_losses: int = 0


def spread(groups: int, hosted: Mapping[int, set[int]]) -> dict[int, int]:
    """Return a slot for each group. `hosted` has each slot's groups now; the spread is even and moves the fewest."""
    share, extra = divmod(groups, len(hosted))
    fullest_first = sorted(hosted, key=lambda slot: -len(hosted[slot]))
    room = {slot: share + (place < extra) for place, slot in enumerate(fullest_first)}
    slot_of = {group: slot for slot in hosted for group in sorted(hosted[slot])[: room[slot]]}
    free = [slot for slot in hosted for _ in range(room[slot] - len(hosted[slot]))]
    return slot_of | dict(zip(sorted(set(range(groups)) - slot_of.keys()), free, strict=True))


class ActorPool:
    """The pool plays one assignment at a time: `launch` it, then `finish` it."""

    def __init__(self, job: Job, runtime: Runtime, service: RolloutService, on_loss: Callable[[str], None]) -> None:
        self._job, self._runtime, self._service, self._on_loss = job, runtime, service, on_loss
        self._timeout, self._groups = job.placement.actor_timeout_seconds, job.experiment.num_groups
        self._slots = [self._new_slot(index) for index in range(job.placement.actors)]
        self._states: dict[int, Arrays] = {}
        self._current: Assignment | None = None

    def start_from(self, states: Mapping[int, Arrays]) -> None:
        """Set the states from which the groups play the next assignment. A group with none starts afresh."""
        self._states = dict(states)
        for slot in self._slots:
            slot.groups.clear()
        # On one machine every actor is about to be up. Handing groups to the first would only mean moving them.
        while not self._job.placement.cluster and any(slot.starting for slot in self._slots):
            self._attend(POLL_SECONDS)

    def launch(self, assignment: Assignment) -> None:
        self._current = assignment
        if any(slot.starting for slot in self._slots):
            self._attend(0)
        self._hand_out()

    def finish(self, unless: Future[Any] | None = None) -> bool:
        """Wait for every segment of the assignment, and say whether they came before `unless` was done."""
        assert self._current is not None
        reminder = Reminder("an env actor: none is up")
        while len(self._current.results) < self._groups:
            if not self._hand_out():
                reminder.tick()
            if self._attend(POLL_SECONDS, unless):
                return False
        return True

    def _new_slot(self, index: int) -> _ActorSlot:
        worker = self._runtime.spawn(f"env actor {index}", WorkerNeeds(cpus=1), ActorWorker, self._job, self._service)
        return _ActorSlot(worker, self._runtime.host(worker))

    def _hand_out(self) -> bool:
        """Ask for each segment that no one owes. Return False if there is no one to ask."""
        task, submit = self._current, self._runtime.submit
        assert task is not None
        wanted = set(range(self._groups)).difference(task.results, *(slot.owed.values() for slot in self._slots))
        up = {index: slot.groups for index, slot in enumerate(self._slots) if slot.starting is None}
        if not (wanted and up):
            return bool(up)
        slot_of = spread(self._groups, up)
        for group in sorted(wanted):
            slot = self._slots[slot_of[group]]
            if not slot.owed:
                slot.silence = 0.0
            if group not in slot.groups:
                for other in self._slots:
                    if group in other.groups:
                        other.groups.remove(group)
                        submit(other.worker, ActorWorker.release, group)
                submit(slot.worker, ActorWorker.adopt, group, self._states.get(group), task.weights is None)
                slot.groups.add(group)
            if task.weights is None:
                future = submit(slot.worker, ActorWorker.warm_up, task.key, group, task.version, task.steps)
            else:
                future = submit(slot.worker, ActorWorker.play, task.key, group, task.version, task.weights)
            slot.owed[future] = group
        return True

    def _attend(self, seconds: float, also: Future[Any] | None = None) -> bool:
        """Take in what the actors have to say, and replace the dead and the silent. Return whether `also` is done."""
        expected = [future for slot in self._slots for future in (*slot.owed, slot.starting) if future]
        started = time.monotonic()
        done = set(self._runtime.wait([*expected, *([also] if also else [])], seconds))
        waited = min(time.monotonic() - started, seconds)
        for index, slot in enumerate(self._slots):
            slot.silence += waited
            try:
                self._hear(slot, done)
            except WorkerLost as loss:
                self._replace(index, str(loss))
        return also in done

    def _hear(self, slot: _ActorSlot, done: set[Future[Any]]) -> None:
        if slot.starting is not None and slot.starting in done:
            self._runtime.result(slot.starting)
            slot.starting = None
        for future in [future for future in slot.owed if future in done]:
            assert self._current is not None
            result, group = self._runtime.result(future), slot.owed.pop(future)
            self._current.results[group], self._current.played_by[group] = result, slot.worker.name
            self._states[group], slot.silence, slot.idle_losses = result.end_state, 0.0, 0
        if slot.owed and slot.silence > self._timeout:
            raise WorkerLost(f"the {slot.worker.name} was silent for actor_timeout_seconds ({self._timeout:g})")
        if slot.starting and not self._job.placement.cluster and slot.silence > START_SECONDS:
            raise WorkerLost(f"the {slot.worker.name} did not start in {START_SECONDS} s")

    def _replace(self, index: int, cause: str) -> None:
        slot = self._slots[index]
        self._runtime.end(slot.worker)
        worst = slot.idle_losses + 1
        if self._current is not None and slot.owed:
            self._current.losses[group := next(iter(slot.owed.values()))] += 1
            worst = max(worst, self._current.losses[group])
        if worst >= MAX_LOSSES:
            raise RunFailed(f"env actors were lost {MAX_LOSSES} times in a row at the same point; at last, {cause}")
        log.warning("%s; its groups go to the other actors until a new one is up", cause.rstrip("."))
        self._on_loss(cause)
        self._slots[index] = self._new_slot(index)
        self._slots[index].idle_losses = slot.idle_losses + 1
