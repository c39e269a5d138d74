"""The state of every part of a run at the end of a round."""

from dataclasses import dataclass

from oppo_actors.arrays import Arrays


@dataclass(frozen=True)
class Snapshot:
    rounds: int
    groups: dict[int, Arrays]
    weights: dict[int, Arrays]
    """The last `policy_lag` + 1 versions. Version k is the weights after k rounds."""
    learner: Arrays
    bonus: Arrays
    """The online bonus, if there is one."""


@dataclass(frozen=True)
class ReplayDelta:
    """How the replay changed since the last checkpoint."""

    first_round: int
    new_rounds: dict[int, bytes]
