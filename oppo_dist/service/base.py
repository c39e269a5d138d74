"""The rollout service's interface, and the errors that its back ends share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.rollout.segment import Segment
from oppo_actors.search.finds import Finds
from oppo_dist.errors import Lost

AnySegment = Segment | Finds
"""What a group produces in a round: its steps or, in a search, what it found."""
Payload = TypeVar("Payload")
"""A segment as a back end holds it: the object itself, or its encoded bytes."""


class RoundKey(NamedTuple):
    """Identifies a round in the service."""

    attempt: int
    """Rises each time the run goes back to a checkpoint. The segments of earlier attempts no longer count."""
    round: int
    """The round's number, which is negative during the warm-up."""


@dataclass(frozen=True)
class ServiceLimits:
    """The size of a rollout service, and how long it may take to answer."""

    groups: int
    """How many segments make a whole round."""
    max_rounds: int
    """The service holds at most this many rounds. The policy lag keeps the loop within it, so more is an error."""
    timeout_seconds: float = 60


class RolloutService(ABC):
    """A bounded, ordered buffer between the actors and the learners, which holds each segment once.

    No call waits for data, since the round loop reads a round only when it is complete. Every call is safe to repeat.
    A service that has lost anything raises `Lost`.
    """

    _limits: ServiceLimits

    @abstractmethod
    def put(self, key: RoundKey, group: int, segment: AnySegment) -> None:
        """Store a group's segment.

        A repeated put changes nothing, even after its round was released. If the round is still held and the two
        segments differ, it raises `RedoneDifferently`.
        """

    @abstractmethod
    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        """Store an online bonus's scores [T, N] for the whole round."""

    @abstractmethod
    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        """Return the whole round, in group order. If `scored`, it carries the novelty that was put for it."""

    @abstractmethod
    def read_each(self, key: RoundKey) -> list[Arrays]:
        """Return the arrays of each group's segment, in group order. A search's are not joined."""

    @abstractmethod
    def release(self, key: RoundKey) -> None:
        """Forget a round. Rounds are released in order."""

    def _in_group_order(self, key: RoundKey, segments: Mapping[int, Payload]) -> list[Payload]:
        """Return a round's segments as a list. Raise `Lost` if a group is missing."""
        missing = [group for group in range(self._limits.groups) if group not in segments]
        if missing:
            raise Lost(f"the rollout service has lost groups {missing} of round {key.round}")
        return [segments[group] for group in range(self._limits.groups)]


def with_novelty_if_scored(key: RoundKey, joined: Segment, novelty: np.ndarray | None, scored: bool) -> Segment:
    """Finish a `read`: attach the round's novelty to its joined segments, if the caller asked for it."""
    if not scored:
        return joined
    if novelty is None:
        raise Lost(f"the rollout service has lost the novelty of round {key.round}")
    return replace(joined, novelty=novelty)


def too_far_ahead(key: RoundKey) -> RuntimeError:
    """Return the error for a put that would exceed `ServiceLimits.max_rounds`."""
    return RuntimeError(f"round {key.round} is ahead of the learner by more than the lag allows")


class RedoneDifferently(Lost):
    """A segment was played twice with different results, as can happen on processors that round differently.

    The group's end state then does not match the stored segment, so the run must go back to its checkpoint.
    """


def redone_differently(key: RoundKey, group: int) -> RedoneDifferently:
    return RedoneDifferently(f"group {group} of round {key.round} came out differently when it was redone")
