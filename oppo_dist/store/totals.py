"""A run's running totals, which each checkpoint holds, and its current score."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

SCORE_WINDOW = 100
"""About how many recent episodes a run's score averages."""


@dataclass
class Totals:
    """Counts of what a run has done so far. After a recovery or a resume, they continue from the checkpoint's."""

    rounds: int = 0
    frames: int = 0
    steps: int = 0
    updates: int = 0
    episodes: int = 0
    restarted_episodes: int = 0
    """Those of `episodes` that began in a search's state. They count for no score, place or first reward."""
    seconds: float = 0.0
    """The time spent on rounds and checkpoints, without start-up and warm-up."""
    recent_scores: list[float] = field(default_factory=list)
    """The raw scores of the last `SCORE_WINDOW` training episodes."""
    place_ids: dict[str, list[int]] = field(default_factory=dict)
    """The places that the run has reached, under names such as `room_ids`."""
    first_reward_frames: int | None = None
    latest: dict[str, int | float | None] = field(default_factory=dict)
    """The learner's own figures for the summary, as of the last round, such as a search's `best_score`."""

    def add_places(self, name: str, ids: set[int]) -> None:
        self.place_ids[name] = sorted(ids.union(self.place_ids.get(name, ())))

    @property
    def score_last_100(self) -> float:
        """The papers' measure: the mean raw score of the last 100 training episodes, or NaN before the first."""
        return fmean(self.recent_scores) if self.recent_scores else math.nan

    @property
    def frames_per_second(self) -> float:
        return self.frames / self.seconds if self.seconds else math.nan


def as_stored(totals: Totals) -> dict[str, Any]:
    """Return the totals as a manifest has them, where each list of places is a key of its own."""
    stored = asdict(totals)
    place_ids = stored.pop("place_ids")
    return stored | place_ids


def with_places_nested(stored: Any) -> Any:
    """Gather a manifest's lists of places under `place_ids`, for `Totals`. Damage is left for validation to refuse."""
    if not isinstance(stored, dict):
        return stored
    return stored | {"place_ids": {name: ids for name, ids in stored.items() if name.endswith("_ids")}}


class RecentScores:
    """A run's score: the mean over the environments of each one's last few episodes, about 100 in all.

    The last 100 episodes of the whole run would favour short ones: early on no long one has ended, and later the
    long ones end in waves.
    """

    def __init__(self, num_envs: int) -> None:
        episodes_per_env = math.ceil(SCORE_WINDOW / num_envs)
        self._scores = [deque[float](maxlen=episodes_per_env) for _ in range(num_envs)]
        self.mean = math.nan
        """The score, which is NaN until every environment has ended an episode."""

    @property
    def episodes(self) -> int:
        """How many episodes `mean` averages."""
        return 0 if math.isnan(self.mean) else sum(len(scores) for scores in self._scores)

    def add(self, episodes: Iterable[tuple[int, float]]) -> None:
        """Add episodes, each as its environment's index and its score, in the order in which they ended."""
        for env, score in episodes:
            self._scores[env].append(score)
        if all(self._scores):
            self.mean = fmean(fmean(scores) for scores in self._scores)
