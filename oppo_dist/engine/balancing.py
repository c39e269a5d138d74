"""Which env actor plays which group. A slow actor gets fewer, and a late group is played by an idle actor too.

Neither changes a result, since a segment does not depend on who plays it.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

MARGIN = 1.4
"""Times that differ by less than this factor count as equal, or groups would move back and forth on noise."""
MIN_GAIN_SECONDS = 0.1
"""No group moves to save less time than this."""
PAYBACK_ROUNDS = 20
"""A group moves only if the gain over this many rounds pays for replaying its episodes on the new actor."""
FIRST_RETRY_ROUNDS = 4
"""An actor too slow to get any group is tried again after this many rounds, and each time after twice as many."""
MAX_RETRY_ROUNDS = 256


@dataclass
class ActorPace:
    """What is known of one actor's speed."""

    recent_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=3))  # Those of its last few segments.
    slowness: float = 1.0  # Its time for a segment, divided by the usual one. It is exactly 1 if the two are close.
    _unused_rounds: int = 0
    _retry_rounds: int = FIRST_RETRY_ROUNDS

    @property
    def seconds(self) -> float | None:
        """The least of its recent times, as one slow segment may only have compiled a kernel or ended an episode."""
        return min(self.recent_seconds, default=None)

    def overtaken(self, silent_seconds: float) -> None:
        """Note that another actor has finished this one's group first, so that its earlier times no longer hold."""
        last = self.recent_seconds[-1] if self.recent_seconds else 0.0
        self.recent_seconds.clear()
        self.recent_seconds.append(max(last, silent_seconds))

    def begin_round(self, usual: float, groups_each: float, move_seconds: float = 0.0, *, is_unused: bool) -> None:
        """Update `slowness`. `usual` is the usual time for a segment, and `move_seconds` that for moving a group."""
        self._unused_rounds = self._unused_rounds + 1 if is_unused else 0
        if self._unused_rounds >= self._retry_rounds:
            self.recent_seconds.clear()  # With no times, it counts as usual and gets groups again.
            self._retry_rounds = min(2 * self._retry_rounds, MAX_RETRY_ROUNDS)
        seconds = self.seconds or usual
        gain = abs(seconds - usual) * groups_each
        min_gain = max(MIN_GAIN_SECONDS, move_seconds / PAYBACK_ROUNDS)
        if _is_near(seconds, usual) or gain < min_gain:
            self.slowness = 1.0
        elif not _is_near(seconds / usual, self.slowness):
            self.slowness = seconds / usual


def usual_seconds(paces: Iterable[ActorPace]) -> float | None:
    """Return the median actor's time for a segment, or None if none is known yet."""
    times = (pace.seconds for pace in paces)
    known = [seconds for seconds in times if seconds]
    return median_low(known) if known else None


def _is_near(first: float, second: float) -> bool:
    return max(first, second) <= MARGIN * min(first, second)


def spread(
    groups: int,
    hosted: Mapping[int, set[int]],
    slowness: Mapping[int, float] | None = None,
    backlog: Mapping[int, int] | None = None,
) -> dict[int, int]:
    """Return an actor's slot for each group, such that the round ends soonest and the fewest groups move.

    Each mapping is by slot. `hosted` has the groups that it holds now, and `backlog` the number of segments that it
    must play before any of this round's.
    """
    quotas = _quotas(groups, hosted, slowness or {}, backlog or {})
    slot_of = {}
    vacancies = []
    for slot, quota in quotas.items():
        kept = sorted(hosted[slot])[:quota]
        slot_of.update(dict.fromkeys(kept, slot))
        vacancies += [slot] * (quota - len(kept))
    moving = sorted(set(range(groups)) - slot_of.keys())
    return slot_of | dict(zip(moving, vacancies, strict=True))


def _quotas(
    groups: int, hosted: Mapping[int, set[int]], slowness: Mapping[int, float], backlog: Mapping[int, int]
) -> dict[int, int]:
    """Return how many groups each slot gets. Each next group goes to the slot that would finish it soonest."""
    quotas = dict.fromkeys(hosted, 0)

    def cost_of_one_more(slot: int) -> tuple[float, bool, int]:
        finish_time = (quotas[slot] + 1 + backlog.get(slot, 0)) * slowness.get(slot, 1.0)
        needs_move = quotas[slot] >= len(hosted[slot])
        return finish_time, needs_move, slot

    heap = [cost_of_one_more(slot) for slot in hosted]
    heapq.heapify(heap)
    for _ in range(groups):
        _, _, slot = heap[0]
        quotas[slot] += 1
        heapq.heapreplace(heap, cost_of_one_more(slot))
    return quotas


class ActorQueue(NamedTuple):
    """The groups that an actor has yet to play, in order. None stands for a segment that is no longer needed."""

    groups: Sequence[int | None]
    seconds_each: float


def late_groups(queues: Iterable[ActorQueue], idle: Mapping[int, float]) -> Iterator[tuple[int, int]]:
    """Yield a slot and a group for each idle actor that would finish that group well before the actor who has it.

    `idle` has, by slot, the seconds in which each idle actor would take a group over and play it.
    """
    due_in: dict[int, float] = {}
    for queue in queues:
        for place, group in enumerate(queue.groups, 1):
            if group is not None:
                due_in[group] = min(place * queue.seconds_each, due_in.get(group, math.inf))
    latest_groups = sorted(due_in, key=lambda group: due_in[group], reverse=True)
    fastest_slots = sorted(idle, key=lambda slot: idle[slot])
    for slot, group in zip(fastest_slots, latest_groups, strict=False):
        if due_in[group] > MARGIN * idle[slot] + MIN_GAIN_SECONDS:
            yield slot, group
