"""Each run's tables are reduced to a few curves on its game's timeline, so memory does not grow with the episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from oppo_dist.report.estimators import Episodes, Estimator
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.statistics import moving_average
from oppo_dist.store.tables import FOUND

RATIOS = ("novelty_count_ratio", "bonus_count_ratio")
_SCORES, _METRICS = ("score", "goal"), ("frames", *FOUND, *RATIOS)
BUDGETS = (10_000_000, 50_000_000, 100_000_000, 200_000_000, 1_000_000_000)
"""Taïga et al. compare agents at these frame counts."""
WINDOW = 1_000_000
"""The published scores are averaged over this many frames, which is one iteration of Dopamine."""
_FEWEST_POINTS, _MOST_POINTS = 100, 2000


@dataclass(frozen=True)
class Timeline:
    """A timeline holds the frame counts at which all runs of one game are read and compared."""

    window: int  # Each point of a curve averages this many frames before it.
    points: np.ndarray
    final: int
    """Final scores are taken at this frame count, which is one of the points."""
    budget: int
    """This is the smallest budget of any run, and `final` equals it once they are all done."""
    frames_per_step: int

    def index(self, frames: int) -> int:
        return int(np.searchsorted(self.points, frames))


def timeline_of(runs: Sequence[FoundRun], window: int | None) -> Timeline:
    """Return the timeline for one game's runs, each of which must have trained for some frames."""
    horizon, budget = max(run.reach for run in runs), min(run.budget for run in runs)
    window = window or (WINDOW if horizon >= BUDGETS[0] else max(1, horizon // 20))
    final = min(budget, _common_reach(runs))
    marks = [final, *(frames for frames in BUDGETS if frames <= horizon)]
    points = np.union1d(_even_points(horizon, window), marks)
    return Timeline(window, points, final, budget, runs[0].family.frames_per_step)


def _common_reach(runs: Sequence[FoundRun]) -> int:
    """Return how far all runs got, ignoring any that failed, has no episode or is far behind its method's best."""
    sound = [run for run in runs if run.state != "failed" and run.summary.get("episodes")] or runs
    furthest = {run.method: run.reach for run in sorted(sound, key=lambda run: run.reach)}
    return min(run.reach for run in sound if run.state == "done" or 2 * run.reach >= furthest[run.method])


def _even_points(end: int, window: int) -> np.ndarray:
    count = min(max(-(-end // window), _FEWEST_POINTS), _MOST_POINTS, end)
    return np.arange(1, count + 1) * end // count


@dataclass(frozen=True)
class Digest:
    """A digest holds the curves and the numbers that a report uses from one run."""

    run: FoundRun
    curves: dict[str, np.ndarray]
    """`score`, and any of `goal`, `FOUND` and `RATIOS`, have a value at each point, which is NaN past the run's end."""
    final: float
    area: float
    """This is the score curve's mean height. It and `final` are NaN unless there is a score at `Timeline.final`."""
    final_episodes: int  # How many episodes the final score averages.
    first_reward: float  # The frames until the first reward, or infinity if there was none.
    episodes: int
    truncated: int
    wrapped: int  # How many episodes rolled the game's score counter over.

    @property
    def counts(self) -> bool:
        """A run takes part in comparisons only if it has a final score."""
        return not math.isnan(self.final)


def digest(run: FoundRun, timeline: Timeline, estimator: Estimator) -> Digest:
    """Read a run's tables and reduce them to a digest. Raise `Damaged` if they are damaged."""
    has_goals, has_rooms = run.family.has_goals, run.summary.get("rooms") is not None
    names = ["frames", "env", "score", "truncated", "wrapped", *(["goal"] if has_goals else [])]
    every = _columns(run.table("episodes"), names, math.inf)  # An environment's first episode may end past the budget.
    episodes = Episodes(every["frames"], every["env"], run.settings["num_envs"])
    points, window, at_final = timeline.points, timeline.window, timeline.index(timeline.final)

    estimates = {name: estimator.estimate(episodes, every[name], points, window) for name in _SCORES if name in every}
    curves = {name: means for name, (means, _) in estimates.items()}
    if has_goals or has_rooms:
        rounds = _columns(run.table("metrics"), _METRICS, run.reach)
        for name in RATIOS:
            if name in rounds and (known := np.isfinite(values := rounds[name].astype(float))).any():
                curves[name] = moving_average(rounds["frames"][known], values[known], points, window)
        for name in FOUND:
            if name in rounds:
                curves[name] = np.append(np.nan, rounds[name])[rounds["frames"].searchsorted(points, "right")]
    for curve in curves.values():
        curve[points > run.reach] = np.nan

    final, area = float(curves["score"][at_final]), math.nan
    if not math.isnan(final):  # Before the first episode ends, the curve is taken as level.
        level = _even_points(timeline.final, window).clip(min=episodes.frames[0])
        area = float(estimator.estimate(episodes, every["score"], level, window)[0].mean())
    counted = {name: column[every["frames"] <= run.reach] for name, column in every.items()}
    # A goal's reward is noisy and may be negative, so reaching any goal counts as the first reward.
    goals = counted["frames"][~counted["truncated"]]
    rewarded = goals[:1].tolist() if has_goals else [run.summary.get("first_reward_frames")]
    first_reward = float(rewarded[0]) if rewarded and rewarded[0] else math.inf
    truncated, wrapped = (int(counted[name].sum()) for name in ("truncated", "wrapped"))
    used = int(estimates["score"][1][at_final])
    return Digest(run, curves, final, area, used, first_reward, len(counted["frames"]), truncated, wrapped)


def _columns(table: pa.Table, names: Sequence[str], reach: float) -> dict[str, np.ndarray]:
    """Return those of the named columns that the table has, sorted by frames, without the rows past `reach`."""
    frames = table["frames"].to_numpy()
    order = np.argsort(frames, kind="stable")[: np.count_nonzero(frames <= reach)]
    return {name: table[name].to_numpy()[order] for name in names if name in table.column_names}
