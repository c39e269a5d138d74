"""What a run tells its caller after each round."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RoundResult:
    """The state of a run after a round, as `train` passes it to its callback. The counts cover the whole run."""

    frames: int
    """Frames played."""
    steps: int
    """Steps played."""
    updates: int
    """Updates made."""
    episodes: int
    """Episodes ended."""
    score: float
    """The mean raw score of each environment's last few training episodes. NaN until each has ended one."""
    metrics: Mapping[str, float]
    """The round's row of the metrics table, and the means of any new evaluation."""
    new_episodes: list[dict[str, Any]]
    """The round's rows of the episode table."""
