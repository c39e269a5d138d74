"""The best point of a method's grid is chosen as in Taïga et al., appendix A: by final score, and then by speed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oppo_dist.report import statistics
from oppo_dist.report.pool import Pool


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
    ranking: list[Point]

    @property
    def winner(self) -> Point:
        return self.ranking[0]


def tune(pool: Pool) -> Tuning:
    """Rank the points. Within one standard error of the best final score, the fastest wins, then the larger area."""
    finals = {name: float(statistics.mean(pool.finals(name))) for name in pool.runs}
    errors = {name: statistics.standard_error(pool.finals(name)) for name in pool.runs}
    best = max(finals, key=finals.__getitem__)
    bar = finals[best] - np.nan_to_num(errors[best])
    # Before a window has filled, a curve is the mean of a few episodes.
    start = min(max(pool.timelines[game].window for game in pool.games), pool.points[-1])
    points = []
    for name, games in pool.runs.items():
        curve = statistics.mean(pool.curves(name))
        reached = pool.points[(curve >= bar) & (pool.points >= start)]
        runs = [run for game in pool.scale.anchors for run in games[game]]
        speed = float(reached[0]) if len(reached) else math.inf
        comparable = bool(finals[name] >= bar)
        points.append(Point(name, runs[0].run.grid, len(runs), finals[name], errors[name], curve, comparable, speed))

    def rank(point: Point) -> tuple[float, ...]:
        if not point.comparable:
            return 1, -point.final
        areas = [pool.scale(game, [run.area for run in pool.runs[point.name][game]]) for game in pool.scale.anchors]
        return 0, point.frames_to_reach, -float(statistics.mean(areas))

    return Tuning(pool, sorted(points, key=rank))
