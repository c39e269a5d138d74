"""The rollout service inside one process, and its buffer of rounds, which the Ray back end uses too."""

from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.rollout.segment import Segment, join
from oppo_dist.service.base import (
    AnySegment,
    Payload,
    RolloutService,
    RoundKey,
    ServiceLimits,
    redone_differently,
    too_far_ahead,
    with_novelty_if_scored,
)


@dataclass
class BufferedRound(Generic[Payload]):
    """What has been put for one round: its segments by group, and an online bonus's novelty."""

    segments: dict[int, Payload] = field(default_factory=dict)
    novelty: np.ndarray | None = None


class RoundBuffer(Generic[Payload]):
    """Holds the unreleased rounds of the latest attempt. A payload is a segment, or on Ray its encoded bytes."""

    def __init__(self, max_rounds: int) -> None:
        self._max_rounds = max_rounds
        self._rounds: dict[RoundKey, BufferedRound[Payload]] = {}
        self._last_released: RoundKey | None = None
        self._attempt = 0

    def put(self, key: RoundKey, group: int, payload: Payload) -> Payload | None:
        """Store a group's payload. If the group already has one, keep that one and return it.

        The first put of a later attempt empties the buffer. Puts for earlier attempts or released rounds are ignored.
        """
        if key.attempt > self._attempt:
            self._attempt = key.attempt
            self._rounds = {}
        was_released = self._last_released is not None and key <= self._last_released
        if key.attempt < self._attempt or was_released:
            return None
        if key not in self._rounds and len(self._rounds) == self._max_rounds:
            raise too_far_ahead(key)
        segments = self._rounds.setdefault(key, BufferedRound()).segments
        earlier = segments.get(group)
        segments.setdefault(group, payload)
        return earlier

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        if key in self._rounds and self._rounds[key].novelty is None:
            self._rounds[key].novelty = novelty

    def read(self, key: RoundKey) -> BufferedRound[Payload]:
        return self._rounds.get(key, BufferedRound())

    def release(self, key: RoundKey) -> None:
        if self._rounds.pop(key, None) is not None:
            self._last_released = key


class MemoryService(RolloutService):
    """The inline runtime's service, which holds the segments themselves and encodes nothing."""

    def __init__(self, limits: ServiceLimits) -> None:
        self._limits = limits
        self._buffer: RoundBuffer[Any] = RoundBuffer(limits.max_rounds)

    def put(self, key: RoundKey, group: int, segment: AnySegment) -> None:
        earlier = self._buffer.put(key, group, segment)
        if earlier and not _are_equal(earlier, segment):
            raise redone_differently(key, group)

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        self._buffer.put_novelty(key, novelty)

    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        held = self._buffer.read(key)
        joined = join(self._in_group_order(key, held.segments))
        return with_novelty_if_scored(key, joined, held.novelty, scored)

    def read_each(self, key: RoundKey) -> list[Arrays]:
        return [segment.arrays() for segment in self._in_group_order(key, self._buffer.read(key).segments)]

    def release(self, key: RoundKey) -> None:
        self._buffer.release(key)


def _are_equal(first: AnySegment, second: AnySegment) -> bool:
    return all(map(np.array_equal, first.arrays().values(), second.arrays().values()))
