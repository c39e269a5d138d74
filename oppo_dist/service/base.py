"""The rollout service's interface, and the errors that its back ends share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from oppo_actors.rollout.segment import Segment
from oppo_dist.errors import Lost

Payload = TypeVar("Payload")


class RoundKey(NamedTuple):
    """Names a round of one attempt. A later attempt voids all earlier ones. The warm-up's rounds are negative."""

    attempt: int
    round: int


@dataclass(frozen=True)
class ServiceLimits:
    groups: int
    max_rounds: int
    """The service holds at most this many rounds. The policy lag keeps the loop within it, so more is an error."""
    timeout_seconds: float = 60


class RolloutService(ABC):
    """A bounded, ordered buffer that holds each segment once. No call waits: the loop asks only for complete rounds.

    Every call can be repeated. A service that has lost anything raises `Lost`.
    """

    _limits: ServiceLimits

    @abstractmethod
    def put(self, key: RoundKey, group: int, segment: Segment) -> None:
        """Store a group's segment. A repeated put changes nothing, even after its round was released."""

    @abstractmethod
    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        """Store an online bonus's scores [T, N] for the whole round."""

    @abstractmethod
    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        """Return the whole round, in group order. If `scored`, it carries the novelty that was put for it."""

    @abstractmethod
    def release(self, key: RoundKey) -> None:
        """Forget a round. Rounds are released in order."""

    def _in_order(self, key: RoundKey, segments: Mapping[int, Payload]) -> list[Payload]:
        if missing := sorted(set(range(self._limits.groups)) - segments.keys()):
            raise Lost(f"the rollout service has lost groups {missing} of round {key.round}")
        return [segments[group] for group in range(self._limits.groups)]


def as_read(key: RoundKey, joined: Segment, novelty: np.ndarray | None, scored: bool) -> Segment:
    """Return the result of `read`, given what the back end holds of the round."""
    if not scored:
        return joined
    if novelty is None:
        raise Lost(f"the rollout service has lost the novelty of round {key.round}")
    return replace(joined, novelty=novelty)


def too_far_ahead(key: RoundKey) -> RuntimeError:
    return RuntimeError(f"round {key.round} is ahead of the learner by more than the lag allows")


class RedoneDifferently(Lost):
    """Mixed processors can redo a segment differently. The group's end state then does not fit the stored segment."""


def redone_differently(key: RoundKey, group: int) -> RedoneDifferently:
    return RedoneDifferently(f"group {group} of round {key.round} came out differently when it was redone")
