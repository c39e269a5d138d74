"""The rollout service's interface, and the bookkeeping that its back ends share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from oppo_actors.segment import Segment, join

Payload = TypeVar("Payload")


class RoundKey(NamedTuple):
    """A later attempt voids all earlier ones. The warm-up's parts are negative rounds."""

    attempt: int
    round: int


class RolloutService(ABC):
    """Ordered, bounded, and each segment once. No call waits: the round loop asks only for what is complete."""

    @abstractmethod
    def put(self, key: RoundKey, group: int, segment: Segment) -> None:
        """Repeating a put, even after its round was taken, changes nothing."""

    @abstractmethod
    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        """An online bonus's scores [T, N] for the whole round."""

    @abstractmethod
    def read(self, key: RoundKey, *, take: bool) -> Segment:
        """The whole round, in group order. `take` also removes it."""


def whole_round(segments: list[Segment], novelty: np.ndarray | None) -> Segment:
    return join(segments) if novelty is None else replace(join(segments), novelty=novelty)


@dataclass
class _Round(Generic[Payload]):
    segments: dict[int, Payload] = field(default_factory=dict)
    novelty: np.ndarray | None = None


class Shelf(Generic[Payload]):
    """Holds at most `max_rounds` rounds. The lag keeps the loop within that, so going past it is an error."""

    def __init__(self, groups: int, max_rounds: int) -> None:
        self._groups, self._max_rounds = groups, max_rounds
        self._rounds: dict[RoundKey, _Round[Payload]] = {}
        self._taken: RoundKey | None = None
        self._attempt = 0

    def put(self, key: RoundKey, group: int, payload: Payload) -> None:
        if key.attempt > self._attempt:
            self._attempt, self._rounds = key.attempt, {}
        if key.attempt < self._attempt or (self._taken is not None and key <= self._taken):
            return
        if key not in self._rounds and len(self._rounds) == self._max_rounds:
            raise RuntimeError(f"round {key.round} is ahead of the learner by more than the lag allows")
        self._rounds.setdefault(key, _Round()).segments.setdefault(group, payload)

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        if key in self._rounds and self._rounds[key].novelty is None:
            self._rounds[key].novelty = novelty

    def read(self, key: RoundKey, take: bool) -> tuple[list[Payload], np.ndarray | None]:
        held = self._rounds.get(key, _Round())
        if missing := sorted(set(range(self._groups)) - held.segments.keys()):
            raise LookupError(f"round {key.round} lacks the segments of groups {missing}")
        if take:
            del self._rounds[key]
            self._taken = key
        return [held.segments[group] for group in range(self._groups)], held.novelty
