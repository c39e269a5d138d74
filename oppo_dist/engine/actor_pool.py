"""The env actors, and the first recovery mechanism: what a lost actor owed is redone by another."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oppo_actors.arrays import Arrays
from oppo_actors.bonuses.logs import Logged
from oppo_actors.rollout.group_state import GroupState
from oppo_dist.engine.balancing import Pace, Queue, late_groups, spread, usual_seconds
from oppo_dist.engine.workers import ActorWorker, Job, RolloutResult, Timing
from oppo_dist.errors import RunFailed, WorkerLost
from oppo_dist.interrupts import POLL_SECONDS, Reminder, is_stop_asked
from oppo_dist.runtimes.base import Future, Runtime, Worker, WorkerNeeds
from oppo_dist.service.base import RolloutService, RoundKey, redone_differently

MAX_LOSSES = 5  # The run fails after losing so many actors on one segment, or in one slot before any played.
START_SECONDS = 300
LOOKS_A_ROUND = 8  # How many times in a round the pool checks for late groups and lost actors.
MIN_LOOK_SECONDS = 0.05
REPLAY_PATIENCE_SECONDS = 20  # A stop that was asked for does not wait for a round whose replays take longer.

log = logging.getLogger(__name__)


@dataclass
class Assignment:
    """An assignment is one round to be played, and its results so far. `weights` is None in the warm-up."""

    key: RoundKey
    steps: int
    version: int = 0
    weights: Future[Arrays] | None = None
    results: dict[int, RolloutResult] = field(default_factory=dict)
    end_states: dict[int, GroupState] = field(default_factory=dict)
    launched_at: float = field(default_factory=time.monotonic)
    played_by: dict[int, str] = field(default_factory=dict)
    doubled: set[int] = field(default_factory=set)
    losses: Counter[int] = field(default_factory=Counter)
    scoring: Future[tuple[Logged, Timing]] | None = None  # The bonus actor's work on them, once it has been asked for.


class _Call(NamedTuple):
    key: RoundKey
    group: int
    is_double: bool  # Whether another actor was asked first.


@dataclass
class _ActorSlot:
    worker: Worker[ActorWorker]
    starting: Future[str] | None
    silence: float = 0.0  # The seconds since the driver last heard from the actor, apart from its own pauses.
    groups: set[int] = field(default_factory=set)
    owed: dict[Future[RolloutResult | None], _Call] = field(default_factory=dict)
    pace: Pace = field(default_factory=Pace)
    idle_losses: int = 0
    version: int | None = None  # That of the last weights that it was sent.
    was_overtaken: bool = False  # Whether another actor has just finished one of its groups first.


class ActorPool:
    """The pool plays one assignment at a time: `launch` it, then `finish` it.

    With `may_move`, it evens out the actors' speeds as `balancing.py` says.
    """

    def __init__(
        self, job: Job, runtime: Runtime, service: RolloutService, on_loss: Callable[[str], None], *, may_move: bool
    ) -> None:
        self._job, self._runtime, self._service, self._on_loss = job, runtime, service, on_loss
        self._timeout, self._groups = job.placement.actor_timeout_seconds, job.experiment.num_groups
        self._slots = [self._new_slot(index) for index in range(job.placement.actors)]
        self._states: dict[int, GroupState] = {}
        self._current: Assignment | None = None
        self._may_move, self._adoption_seconds = may_move, 0.0

    def start_from(self, states: Mapping[int, GroupState]) -> None:
        """Set the states from which the groups play the next assignment. A group with none starts afresh."""
        self._states = dict(states)
        for slot in self._slots:
            slot.groups.clear()
        # On one machine every actor is about to be up. Handing groups to the first would only mean moving them.
        while not self._job.placement.cluster and any(slot.starting for slot in self._slots):
            self._attend(POLL_SECONDS)

    def launch(self, assignment: Assignment) -> None:
        self._current = assignment
        if any(slot.starting or slot.owed for slot in self._slots):
            self._attend(0)
        if usual := self._usual_seconds():
            replay_steps = max((state.replay_steps for state in self._states.values()), default=0)
            move_seconds = usual * replay_steps / (self._job.experiment.group_size * assignment.steps)
            for slot in self._slots:
                is_unused = not (slot.groups or slot.owed)
                slot.pace.begin_round(usual, self._groups / len(self._slots), move_seconds, is_unused=is_unused)
        self._hand_out()

    def finish(self, unless: Future[Any] | None = None) -> bool:
        """Wait for every segment of the assignment, and say whether they came before `unless` was done."""
        assert self._current is not None
        reminder = Reminder("an env actor: none is up")
        while missing := self._groups - len(self._current.results):
            if not self._hand_out():
                reminder.tick()
            self._double_late_groups()
            # A wait costs time for each call that is out. Waking for every segment would cost the square of the groups.
            round_seconds = (self._usual_seconds() or POLL_SECONDS) * self._groups / len(self._slots)
            seconds = min(max(round_seconds / LOOKS_A_ROUND, MIN_LOOK_SECONDS), POLL_SECONDS)
            if self._attend(seconds, unless, count=1 if unless else missing):
                return False
        return True

    def _new_slot(self, index: int) -> _ActorSlot:
        worker = self._runtime.spawn(f"env actor {index}", WorkerNeeds(cpus=1), ActorWorker, self._job, self._service)
        return _ActorSlot(worker, self._runtime.host(worker))

    def _usual_seconds(self) -> float | None:
        return usual_seconds(slot.pace for slot in self._slots)

    def _wanted_of(self, slot: _ActorSlot) -> list[int | None]:
        """Return the group of each call that the slot owes, or None where another actor has answered it."""
        assert self._current is not None
        key, results = self._current.key, self._current.results
        return [call.group if call.key == key and call.group not in results else None for call in slot.owed.values()]

    def _hand_out(self) -> bool:
        """Ask for each segment that no one owes. Return False if there is no one to ask."""
        assert self._current is not None
        up = {index: slot for index, slot in enumerate(self._slots) if slot.starting is None}
        wanted = set(range(self._groups)).difference(self._current.results, *map(self._wanted_of, up.values()))
        if not (wanted and up):
            return bool(up)
        slow = {index: slot for index, slot in up.items() if self._may_move and slot.pace.slowness != 1}
        slot_of = spread(
            self._groups,
            {index: slot.groups for index, slot in up.items()},
            {index: slot.pace.slowness for index, slot in slow.items()},
            {index: self._wanted_of(slot).count(None) for index, slot in slow.items()},
        )
        for group in sorted(wanted):
            if group not in (slot := up[slot_of[group]]).groups:
                self._release(group)
            self._ask(slot, group)
        return True

    def _double_late_groups(self) -> None:
        """Ask idle actors too for the groups that would hold up the round. Whichever actor is first keeps the group."""
        assert self._current is not None
        if not (self._may_move and self._current.weights and (usual := self._usual_seconds())):
            return
        idle = {
            index: (slot.pace.seconds or usual) + self._adoption_seconds
            for index, slot in enumerate(self._slots)
            if not (slot.starting or slot.owed)
        }
        queues = (Queue(self._wanted_of(slot), max(slot.pace.seconds or usual, slot.silence)) for slot in self._slots)
        for index, group in late_groups(queues, idle) if idle else ():
            self._current.doubled.add(group)
            self._ask(self._slots[index], group, is_double=True)

    def _ask(self, slot: _ActorSlot, group: int, *, is_double: bool = False) -> None:
        task, submit = self._current, self._runtime.submit
        assert task is not None
        if not slot.owed:
            slot.silence = 0.0
        if group not in slot.groups:
            state = self._states[group].packed() if group in self._states else None
            submit(slot.worker, ActorWorker.adopt, group, state, task.weights is None)
            slot.groups.add(group)
        if task.weights is None:
            future = submit(slot.worker, ActorWorker.warm_up, task.key, group, task.version, task.steps)
        else:
            weights, slot.version = None if slot.version == task.version else task.weights, task.version
            future = submit(slot.worker, ActorWorker.play, task.key, group, weights)
        slot.owed[future] = _Call(task.key, group, is_double)

    def _release(self, group: int, among: Iterable[_ActorSlot] | None = None) -> None:
        for slot in self._slots if among is None else among:
            if group in slot.groups:
                slot.groups.remove(group)
                self._runtime.submit(slot.worker, ActorWorker.release, group)

    def _attend(self, seconds: float, also: Future[Any] | None = None, count: int = 1) -> bool:
        """Take in what the actors have to say, and replace the dead and the silent. Return whether `also` is done."""
        expected = [future for slot in self._slots for future in (*slot.owed, slot.starting) if future]
        expected += [also] if also else []
        started = time.monotonic()
        done = set(self._runtime.wait(expected, seconds, min(count, len(expected))))
        waited = min(time.monotonic() - started, seconds)
        for slot in self._slots:
            slot.silence += waited
        self._check_each(lambda slot: self._hear(slot, done))
        self._check_each(self._check_node)
        return also in done

    def _check_each(self, check: Callable[[_ActorSlot], None]) -> None:
        for index, slot in enumerate(self._slots):
            try:
                check(slot)
            except WorkerLost as loss:
                self._replace(index, str(loss))

    def _check_node(self, slot: _ActorSlot) -> None:
        """Tell a slow actor from one whose node is gone. Ray can take a minute, in which the loss would go unsaid."""
        if slot.was_overtaken:
            slot.was_overtaken = False
            self._runtime.check_node(slot.worker)

    def _hear(self, slot: _ActorSlot, done: set[Future[Any]]) -> None:
        if slot.starting is not None and slot.starting in done:
            self._runtime.result(slot.starting)
            slot.starting = None
        for future in [future for future in slot.owed if future in done]:
            result = self._runtime.result(future)
            slot.silence = 0.0
            if result is None:
                self._go_on(slot, slot.owed.pop(future))
            else:
                self._take(slot, result, slot.owed.pop(future))
        if slot.owed and slot.silence > self._timeout:
            raise WorkerLost(f"the {slot.worker.name} was silent for actor_timeout_seconds ({self._timeout:g})")
        if slot.starting and not self._job.placement.cluster and slot.silence > START_SECONDS:
            raise WorkerLost(f"the {slot.worker.name} did not start in {START_SECONDS} s")

    def _go_on(self, slot: _ActorSlot, call: _Call) -> None:
        """Let an actor go on with a long replay, unless another has played the group meanwhile."""
        task = self._current
        assert task is not None
        if is_stop_asked() and time.monotonic() - task.launched_at > REPLAY_PATIENCE_SECONDS:
            raise KeyboardInterrupt
        if call.key == task.key and call.group not in task.results:
            self._ask(slot, call.group, is_double=call.is_double)

    def _take(self, slot: _ActorSlot, result: RolloutResult, call: _Call) -> None:
        task, group = self._current, call.group
        assert task is not None
        slot.idle_losses = 0
        if result.timing.busy:
            slot.pace.recent.append(result.timing.busy)
        self._adoption_seconds = result.adoption_seconds or self._adoption_seconds
        self._may_move &= not result.warnings  # The environment does not repeat itself, so a move could lose episodes.
        if call.key != task.key or group in task.results:
            return
        others = [other for other in self._slots if other is not slot] if group in task.doubled else []
        if not result.is_stored:  # Only the actor whose segment the service holds knows the state that follows it.
            if not any(group in self._wanted_of(other) for other in others):
                raise redone_differently(task.key, group)
            self._release(group, [slot])
            return
        for other in others:
            if call.is_double and group in self._wanted_of(other):
                other.pace.overtaken(other.silence)
                other.was_overtaken = True
        self._release(group, others)
        task.results[group], task.played_by[group] = result, slot.worker.name
        self._states[group] = GroupState.after(self._states.get(group), result.state_update)
        task.end_states[group] = self._states[group]

    def _replace(self, index: int, cause: str) -> None:
        slot = self._slots[index]
        self._runtime.end(slot.worker)
        worst = slot.idle_losses + 1
        if self._current is not None and slot.owed:
            self._current.losses[group := next(iter(slot.owed.values())).group] += 1
            worst = max(worst, self._current.losses[group])
        if worst >= MAX_LOSSES:
            raise RunFailed(f"env actors were lost {MAX_LOSSES} times in a row at the same point; at last, {cause}")
        log.warning("%s; its groups go to the other actors until a new one is up", cause.rstrip("."))
        self._on_loss(cause)
        self._slots[index] = self._new_slot(index)
        self._slots[index].idle_losses = slot.idle_losses + 1
