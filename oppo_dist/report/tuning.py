"""The best point of a method's grid is chosen as in Taïga et al., appendix A: by final score, and then by speed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oppo_dist.report import statistics
from oppo_dist.report.pool import Pool
from oppo_dist.report.scales import Ranges, RangeScale, RankScale, RawScale, Scale


@dataclass(frozen=True)
class Point:
    name: str
    grid: dict[str, Any]
    runs: int
    final: float
    error: float
    curve: np.ndarray
    comparable: bool  # Whether its final score is within one standard error of the best.
    frames_to_reach: float
    """Its mean curve first reached the lowest comparable score after this many frames, or never if infinite."""


@dataclass(frozen=True)
class Tuning:
    pool: Pool
    scale: Scale
    ranking: list[Point]

    @property
    def winner(self) -> Point:
        return self.ranking[0]


def tune(pool: Pool, ranges: Ranges) -> Tuning:
    """Rank the points. Within one standard error of the best final score, the fastest wins, then the larger area."""
    scale = _scale(pool, ranges)
    finals = {name: float(statistics.mean(pool.finals(name, scale))) for name in pool.runs}
    errors = {name: statistics.standard_error(pool.finals(name, scale)) for name in pool.runs}
    best = max(finals, key=finals.__getitem__)
    bar = finals[best] - np.nan_to_num(errors[best])
    # Before a window has filled, a curve is the mean of a few episodes.
    start = min(max(pool.timelines[task].window for task in pool.tasks), pool.points[-1])
    points = []
    for name, tasks in pool.runs.items():
        curve = statistics.mean(pool.curves(name, scale))
        reached = pool.points[(curve >= bar) & (pool.points >= start)]
        runs = [run for task in pool.tasks for run in tasks[task]]
        speed = float(reached[0]) if len(reached) else math.inf
        comparable = bool(finals[name] >= bar)
        points.append(Point(name, runs[0].run.grid, len(runs), finals[name], errors[name], curve, comparable, speed))

    def rank(point: Point) -> tuple[float, ...]:
        if not point.comparable:
            return 1, -point.final
        return 0, point.frames_to_reach, -float(statistics.mean(pool.areas(point.name, scale)))

    return Tuning(pool, scale, sorted(points, key=rank))


def _scale(pool: Pool, ranges: Ranges) -> Scale:
    """Return a scale on which every task has a say, whatever the size of its scores."""
    if len(pool.tasks) == 1:
        return RawScale()
    if all(task in ranges for task in pool.tasks):
        return RangeScale({task: ranges[task] for task in pool.tasks})
    finals = {task: [run.final for own in pool.runs.values() for run in own[task]] for task in pool.tasks}
    return RankScale({task: np.sort(scores) for task, scores in finals.items()})
