"""The env actors, and the first recovery mechanism: what a lost actor owed is redone by another."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from oppo_actors.arrays import Arrays
from oppo_dist.errors import RunFailed, WorkerLost
from oppo_dist.runtimes.base import Future, Needs, Runtime, Worker
from oppo_dist.service.base import RolloutService, RoundKey
from oppo_dist.waiting import POLL_SECONDS, Reminder
from oppo_dist.workers import ActorWorker, Job, Receipt

MAX_LOSSES = 5
"""Of actors that held the same group in the same round, or in the same place without playing anything."""
START_SECONDS = 300

log = logging.getLogger(__name__)


@dataclass
class Assignment:
    """One round's segments. `weights` is None in the warm-up."""

    key: RoundKey
    steps: int
    version: int = 0
    weights: Future[Arrays] | None = None
    receipts: dict[int, Receipt] = field(default_factory=dict)
    played_by: dict[int, str] = field(default_factory=dict)
    losses: Counter[int] = field(default_factory=Counter)


@dataclass
class _Seat:
    worker: Worker[ActorWorker]
    starting: Future[str] | None
    silence: float = 0.0
    """Seconds that the driver has waited since it last heard from the actor, not counting its own pauses."""
    groups: set[int] = field(default_factory=set)
    owed: dict[Future[Receipt], int] = field(default_factory=dict)
    idle_losses: int = 0


def spread(groups: int, hosted: Mapping[int, set[int]]) -> dict[int, int]:
    """Give each group one of the seats in `hosted`, as evenly as can be and moving as few as can be."""
    share, extra = divmod(groups, len(hosted))
    fullest_first = sorted(hosted, key=lambda seat: -len(hosted[seat]))
    room = {seat: share + (place < extra) for place, seat in enumerate(fullest_first)}
    seat_of = {group: seat for seat in hosted for group in sorted(hosted[seat])[: room[seat]]}
    free = [seat for seat in hosted for _ in range(room[seat] - len(hosted[seat]))]
    return seat_of | dict(zip(sorted(set(range(groups)) - seat_of.keys()), free, strict=True))


class ActorPool:
    """Plays one assignment at a time: `launch` it, then `finish` it."""

    def __init__(self, job: Job, runtime: Runtime, service: RolloutService, on_loss: Callable[[str], None]) -> None:
        self._job, self._runtime, self._service, self._on_loss = job, runtime, service, on_loss
        self._timeout, self._groups = job.setup.actor_timeout_seconds, job.experiment.num_groups
        self._seats = [self._new_seat(index) for index in range(job.setup.actors)]
        self._states: dict[int, Arrays] = {}
        self._current: Assignment | None = None

    def start_from(self, states: Mapping[int, Arrays]) -> None:
        """The groups' states before the next assignment. With none, they start afresh."""
        self._states = dict(states)
        for seat in self._seats:
            seat.groups.clear()
        # On one machine every actor is about to be up. Handing groups to the first would only mean moving them.
        while not self._job.setup.cluster and any(seat.starting for seat in self._seats):
            self._attend(POLL_SECONDS)

    def launch(self, assignment: Assignment) -> None:
        self._current = assignment
        if any(seat.starting for seat in self._seats):
            self._attend(0)
        self._hand_out()

    def finish(self, unless: Future[Any] | None = None) -> bool:
        """Wait for every segment of the assignment, and say whether they came before `unless` was done."""
        assert self._current is not None
        reminder = Reminder("an env actor: none is up")
        while len(self._current.receipts) < self._groups:
            if not self._hand_out():
                reminder.tick()
            if self._attend(POLL_SECONDS, unless):
                return False
        return True

    def _new_seat(self, index: int) -> _Seat:
        worker = self._runtime.spawn(f"env actor {index}", Needs(cpus=1), ActorWorker, self._job, self._service)
        return _Seat(worker, self._runtime.host(worker))

    def _hand_out(self) -> bool:
        """Ask for each segment that no one owes. Return False if there is no one to ask."""
        task, submit = self._current, self._runtime.submit
        assert task is not None
        wanted = set(range(self._groups)).difference(task.receipts, *(seat.owed.values() for seat in self._seats))
        up = {index: seat.groups for index, seat in enumerate(self._seats) if seat.starting is None}
        if not (wanted and up):
            return bool(up)
        seat_of = spread(self._groups, up)
        for group in sorted(wanted):
            seat = self._seats[seat_of[group]]
            if not seat.owed:
                seat.silence = 0.0
            if group not in seat.groups:
                for other in self._seats:
                    if group in other.groups:
                        other.groups.remove(group)
                        submit(other.worker, ActorWorker.release, group)
                submit(seat.worker, ActorWorker.adopt, group, self._states.get(group), task.weights is None)
                seat.groups.add(group)
            if task.weights is None:
                future = submit(seat.worker, ActorWorker.warm_up, task.key, group, task.version, task.steps)
            else:
                future = submit(seat.worker, ActorWorker.play, task.key, group, task.version, task.weights)
            seat.owed[future] = group
        return True

    def _attend(self, seconds: float, also: Future[Any] | None = None) -> bool:
        """Take in what the actors have to say, and replace the dead and the silent. Return whether `also` is done."""
        expected = [future for seat in self._seats for future in (*seat.owed, seat.starting) if future]
        started = time.monotonic()
        done = set(self._runtime.wait([*expected, *([also] if also else [])], seconds))
        waited = min(time.monotonic() - started, seconds)
        for index, seat in enumerate(self._seats):
            seat.silence += waited
            try:
                self._hear(seat, done)
            except WorkerLost as loss:
                self._replace(index, str(loss))
        return also in done

    def _hear(self, seat: _Seat, done: set[Future[Any]]) -> None:
        if seat.starting is not None and seat.starting in done:
            self._runtime.result(seat.starting)
            seat.starting = None
        for future in [future for future in seat.owed if future in done]:
            assert self._current is not None
            receipt, group = self._runtime.result(future), seat.owed.pop(future)
            self._current.receipts[group], self._current.played_by[group] = receipt, seat.worker.name
            self._states[group], seat.silence, seat.idle_losses = receipt.end_state, 0.0, 0
        if seat.owed and seat.silence > self._timeout:
            raise WorkerLost(f"the {seat.worker.name} was silent for actor_timeout_seconds ({self._timeout:g})")
        if seat.starting and not self._job.setup.cluster and seat.silence > START_SECONDS:
            raise WorkerLost(f"the {seat.worker.name} did not start in {START_SECONDS} s")

    def _replace(self, index: int, cause: str) -> None:
        seat = self._seats[index]
        self._runtime.end(seat.worker)
        worst = seat.idle_losses + 1
        if self._current is not None and seat.owed:
            self._current.losses[group := next(iter(seat.owed.values()))] += 1
            worst = max(worst, self._current.losses[group])
        if worst >= MAX_LOSSES:
            raise RunFailed(f"env actors were lost {MAX_LOSSES} times in a row at the same point; at last, {cause}")
        log.warning("%s; its groups go to the other actors until a new one is up", cause.rstrip("."))
        self._on_loss(cause)
        self._seats[index] = self._new_seat(index)
        self._seats[index].idle_losses = seat.idle_losses + 1
