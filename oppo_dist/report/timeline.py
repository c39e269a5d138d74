"""The frame counts at which one game's runs are read and compared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oppo_dist.report.found_run import FoundRun

BUDGETS = (10_000_000, 50_000_000, 100_000_000, 200_000_000, 1_000_000_000)
"""Those of Taïga et al."""
WINDOW = 1_000_000
"""An iteration of Dopamine, over which the published scores are averaged."""
_FEWEST_POINTS, _MOST_POINTS = 100, 2000


@dataclass(frozen=True)
class Timeline:
    window: int
    points: np.ndarray
    final: int
    """Where methods are compared. It is among the points."""
    budget: int
    """The smallest of any run, which `final` equals once they are done."""
    frames_per_step: int

    def index(self, frames: int) -> int:
        return int(np.searchsorted(self.points, frames))

    @property
    def area_points(self) -> np.ndarray:
        return _even_points(self.final, self.window)


def timeline_of(runs: Sequence[FoundRun], window: int | None) -> Timeline:
    """For one game's runs, each of which has some frames."""
    horizon, budget = max(run.reach for run in runs), min(run.budget for run in runs)
    window = window or (WINDOW if horizon >= BUDGETS[0] else max(1, horizon // 20))
    final = min(budget, _common_reach(runs))
    marks = [final, *(frames for frames in BUDGETS if frames <= horizon)]
    return Timeline(
        window, np.union1d(_even_points(horizon, window), marks), final, budget, runs[0].family.frames_per_step
    )


def _common_reach(runs: Sequence[FoundRun]) -> int:
    """A run that failed, has no episode yet or is far behind its method's best does not hold the others back."""
    sound = [run for run in runs if run.state != "failed" and run.summary.get("episodes")] or runs
    furthest: dict[str, int] = defaultdict(int)
    for run in sound:
        furthest[run.method] = max(furthest[run.method], run.reach)
    return min(run.reach for run in sound if run.state == "done" or 2 * run.reach >= furthest[run.method])


def _even_points(end: int, window: int) -> np.ndarray:
    count = min(max(-(-end // window), _FEWEST_POINTS), _MOST_POINTS, end)
    return np.arange(1, count + 1) * end // count
