"""A run's current score. `docs/reports.md` explains why each environment counts equally."""

import math
from collections import deque
from collections.abc import Iterable
from statistics import fmean

from oppo_dist.store.totals import SCORE_WINDOW


class RecentScores:
    """The mean over the environments of each one's last few episodes, about 100 in all.

    The last 100 episodes of the whole run would favour short ones: early on no long one has ended, and later the
    long ones end in waves.
    """

    def __init__(self, num_envs: int) -> None:
        self._scores = [deque[float](maxlen=-(-SCORE_WINDOW // num_envs)) for _ in range(num_envs)]
        self.mean = math.nan
        """NaN until every environment has ended an episode."""

    @property
    def episodes(self) -> int:
        """How many the mean rests on."""
        return 0 if math.isnan(self.mean) else sum(map(len, self._scores))

    def add(self, episodes: Iterable[tuple[int, float]]) -> None:
        """Each is an environment's index and a score, in the order in which they ended."""
        for env, score in episodes:
            self._scores[env].append(score)
        if all(self._scores):
            self.mean = fmean(map(fmean, self._scores))
