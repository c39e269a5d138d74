"""A run's running totals, which each checkpoint holds."""

import math
from dataclasses import dataclass, field
from statistics import fmean

SCORE_WINDOW = 100


@dataclass
class Totals:
    rounds: int = 0
    frames: int = 0
    steps: int = 0
    updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    """Spent on rounds and checkpoints, without start-up and warm-up."""
    recent_scores: list[float] = field(default_factory=list)
    room_ids: list[int] = field(default_factory=list)
    position_ids: list[int] = field(default_factory=list)
    first_reward_frames: int | None = None

    @property
    def score_last_100(self) -> float:
        """The papers' measure: the mean raw score of the last 100 training episodes, or NaN before the first."""
        return fmean(self.recent_scores) if self.recent_scores else math.nan

    @property
    def frames_per_second(self) -> float:
        return self.frames / self.seconds if self.seconds else math.nan
