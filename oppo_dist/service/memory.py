"""The rollout service inside one process, and its buffer of rounds, which the Ray back end uses too."""

from dataclasses import dataclass, field
from typing import Generic

import numpy as np

from oppo_actors.rollout.segment import Segment, join
from oppo_dist.service.base import (
    Payload,
    RolloutService,
    RoundKey,
    ServiceLimits,
    as_read,
    redone_differently,
    too_far_ahead,
)


@dataclass
class BufferedRound(Generic[Payload]):
    segments: dict[int, Payload] = field(default_factory=dict)
    novelty: np.ndarray | None = None


class RoundBuffer(Generic[Payload]):
    """Holds the unreleased rounds of the latest attempt. A payload is a segment, or on Ray its encoded bytes."""

    def __init__(self, max_rounds: int) -> None:
        self._max_rounds = max_rounds
        self._rounds: dict[RoundKey, BufferedRound[Payload]] = {}
        self._released: RoundKey | None = None
        self._attempt = 0

    def put(self, key: RoundKey, group: int, payload: Payload) -> Payload | None:
        """Store a group's payload. If it has one already, keep that one and return it."""
        if key.attempt > self._attempt:
            self._attempt, self._rounds = key.attempt, {}
        if key.attempt < self._attempt or (self._released is not None and key <= self._released):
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
            self._released = key


class MemoryService(RolloutService):
    def __init__(self, limits: ServiceLimits) -> None:
        self._limits = limits
        self._buffer: RoundBuffer[Segment] = RoundBuffer(limits.max_rounds)

    def put(self, key: RoundKey, group: int, segment: Segment) -> None:
        earlier = self._buffer.put(key, group, segment)
        if earlier and not all(map(np.array_equal, earlier.arrays().values(), segment.arrays().values())):
            raise redone_differently(key, group)

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        self._buffer.put_novelty(key, novelty)

    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        held = self._buffer.read(key)
        joined = join(self._in_order(key, held.segments))
        return as_read(key, joined, held.novelty, scored)

    def release(self, key: RoundKey) -> None:
        self._buffer.release(key)
