"""The rollout service's interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oppo_actors.rollout.segment import Segment, join
from oppo_dist.errors import Lost


class RoundKey(NamedTuple):
    """A later attempt voids all earlier ones. The warm-up's parts are negative rounds."""

    attempt: int
    round: int


@dataclass(frozen=True)
class ServiceLimits:
    groups: int
    max_rounds: int
    """The lag keeps the round loop within this, so going past it is an error."""
    timeout_seconds: float = 60


class RolloutService(ABC):
    """Ordered, bounded, and each segment once. No call waits: the round loop asks only for what is complete.

    Every call can be repeated. A service that has lost anything raises `Lost`.
    """

    @abstractmethod
    def put(self, key: RoundKey, group: int, segment: Segment) -> None:
        """A repeated put changes nothing, even after its round was released."""

    @abstractmethod
    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        """An online bonus's scores [T, N] for the whole round."""

    @abstractmethod
    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        """The whole round, in group order. If `scored`, with the novelty that was put for it."""

    @abstractmethod
    def release(self, key: RoundKey) -> None:
        """Forget a round. Rounds are released in order."""


def whole_round(
    key: RoundKey, limits: ServiceLimits, segments: Mapping[int, Segment], novelty: np.ndarray | None, scored: bool
) -> Segment:
    if missing := sorted(set(range(limits.groups)) - segments.keys()):
        raise Lost(f"the rollout service has lost groups {missing} of round {key.round}")
    joined = join([segments[group] for group in range(limits.groups)])
    if not scored:
        return joined
    if novelty is None:
        raise Lost(f"the rollout service has lost the novelty of round {key.round}")
    return replace(joined, novelty=novelty)


def too_far_ahead(key: RoundKey) -> RuntimeError:
    return RuntimeError(f"round {key.round} is ahead of the learner by more than the lag allows")


def redone_differently(key: RoundKey, group: int) -> Lost:
    """On mixed processors. The group's end state would then belong to another segment than the one learned from."""
    return Lost(f"group {group} of round {key.round} came out differently when it was redone")
