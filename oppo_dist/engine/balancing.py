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
MIN_GAIN_SECONDS = 0.1  # No group moves to save less.
PAYBACK_ROUNDS = 20  # Nor does one move if that many rounds' gain would not pay for replaying its episodes.
FIRST_REST, LONGEST_REST = 4, 256
"""An actor that is too slow for any group is tried again after so many rounds, and each time after twice as many."""


@dataclass
class Pace:
    """What is known of one actor's speed. `slowness` is its time for a segment, divided by the usual one."""

    recent: deque[float] = field(default_factory=lambda: deque(maxlen=3))
    slowness: float = 1.0
    _rested: int = 0
    _rest: int = FIRST_REST

    @property
    def seconds(self) -> float | None:
        """The least of its recent times, as one slow segment may only have compiled a kernel or reset a game."""
        return min(self.recent, default=None)

    def overtaken(self, silence: float) -> None:
        """Another actor has finished its group first, so its earlier times no longer hold."""
        last = self.recent[-1] if self.recent else 0.0
        self.recent.clear()
        self.recent.append(max(last, silence))

    def begin_round(self, usual: float, groups_each: float, move_seconds: float = 0.0, *, is_unused: bool) -> None:
        self._rested = self._rested + 1 if is_unused else 0
        if self._rested >= self._rest:
            self.recent.clear()
            self._rest = min(2 * self._rest, LONGEST_REST)
        seconds = self.seconds or usual
        min_gain = max(MIN_GAIN_SECONDS, move_seconds / PAYBACK_ROUNDS)
        if _is_near(seconds, usual) or abs(seconds - usual) * groups_each < min_gain:
            self.slowness = 1.0
        elif not _is_near(seconds / usual, self.slowness):
            self.slowness = seconds / usual


def usual_seconds(paces: Iterable[Pace]) -> float | None:
    known = [seconds for pace in paces if (seconds := pace.seconds)]
    return median_low(known) if known else None


def _is_near(first: float, second: float) -> bool:
    return max(first, second) <= MARGIN * min(first, second)


def spread(
    groups: int,
    hosted: Mapping[int, set[int]],
    slowness: Mapping[int, float] | None = None,
    backlog: Mapping[int, int] | None = None,
) -> dict[int, int]:
    """Return a slot for each group, such that the round ends soonest and the fewest groups move.

    `hosted` has each slot's groups now, and `backlog` the number of segments that it must play before any of these.
    """
    room = dict.fromkeys(hosted, 0)

    def one_more(slot: int) -> tuple[float, bool, int]:
        segments = room[slot] + 1 + (backlog or {}).get(slot, 0)
        return segments * (slowness or {}).get(slot, 1.0), room[slot] >= len(hosted[slot]), slot

    heapq.heapify(soonest := [one_more(slot) for slot in hosted])
    for _ in range(groups):
        room[slot := soonest[0][-1]] += 1
        heapq.heapreplace(soonest, one_more(slot))
    slot_of = {group: slot for slot in hosted for group in sorted(hosted[slot])[: room[slot]]}
    free = [slot for slot in hosted for _ in range(room[slot] - len(hosted[slot]))]
    return slot_of | dict(zip(sorted(set(range(groups)) - slot_of.keys()), free, strict=True))


class Queue(NamedTuple):
    """The groups that an actor has yet to play, in order. None stands for a segment that is no longer wanted."""

    groups: Sequence[int | None]
    seconds_each: float


def late_groups(queues: Iterable[Queue], idle: Mapping[int, float]) -> Iterator[tuple[int, int]]:
    """Yield each idle slot that would finish a group well before those who owe it, with that group.

    `idle` has the seconds in which each would take a group over and play it.
    """
    due: dict[int, float] = {}
    for queue in queues:
        for place, group in enumerate(queue.groups, 1):
            if group is not None:
                due[group] = min(place * queue.seconds_each, due.get(group, math.inf))
    latest_first = sorted(due, key=due.__getitem__, reverse=True)
    for slot, group in zip(sorted(idle, key=idle.__getitem__), latest_first, strict=False):
        if due[group] > MARGIN * idle[slot] + MIN_GAIN_SECONDS:
            yield slot, group
