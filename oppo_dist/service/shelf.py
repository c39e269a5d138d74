"""The bookkeeping that the memory and Ray back ends share."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from oppo_dist.service.base import RoundKey, too_far_ahead

Payload = TypeVar("Payload")


@dataclass
class Held(Generic[Payload]):
    segments: dict[int, Payload] = field(default_factory=dict)
    novelty: np.ndarray | None = None


class Shelf(Generic[Payload]):
    def __init__(self, max_rounds: int) -> None:
        self._max_rounds = max_rounds
        self._rounds: dict[RoundKey, Held[Payload]] = {}
        self._released: RoundKey | None = None
        self._attempt = 0

    def put(self, key: RoundKey, group: int, payload: Payload) -> Payload | None:
        """Return what was there already, which stays."""
        if key.attempt > self._attempt:
            self._attempt, self._rounds = key.attempt, {}
        if key.attempt < self._attempt or (self._released is not None and key <= self._released):
            return None
        if key not in self._rounds and len(self._rounds) == self._max_rounds:
            raise too_far_ahead(key)
        segments = self._rounds.setdefault(key, Held()).segments
        earlier = segments.get(group)
        segments.setdefault(group, payload)
        return earlier

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        if key in self._rounds and self._rounds[key].novelty is None:
            self._rounds[key].novelty = novelty

    def read(self, key: RoundKey) -> Held[Payload]:
        return self._rounds.get(key, Held())

    def release(self, key: RoundKey) -> None:
        if self._rounds.pop(key, None) is not None:
            self._released = key
