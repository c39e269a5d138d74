"""A run's tables, reduced to a few curves as they are read, so that memory does not grow with the episodes."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from oppo_dist.report.estimators import Episodes, Estimator
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.statistics import moving_average
from oppo_dist.report.timeline import Timeline
from oppo_dist.store.tables import FOUND

RATIOS = ("novelty_count_ratio", "bonus_count_ratio")
_SCORES, _METRICS = ("score", "goal"), ("frames", *FOUND, *RATIOS)


@dataclass(frozen=True)
class Digest:
    run: FoundRun
    curves: dict[str, np.ndarray]
    """On the timeline's points, and NaN past the run's reach: `score`, and any of `goal`, `FOUND` and `RATIOS`."""
    final: float
    area: float
    """The curve's mean height. Like `final`, NaN unless the run has a score at the timeline's `final`."""
    final_episodes: int
    """Those on which `final` rests."""
    first_reward: float
    """In frames; infinite if there was none."""
    episodes: int
    truncated: int
    wrapped: int

    @property
    def counts(self) -> bool:
        """Whether it takes part in comparisons."""
        return not math.isnan(self.final)


def digest(run: FoundRun, timeline: Timeline, estimator: Estimator) -> Digest:
    """Raises `Damaged` for damaged tables."""
    has_goals, has_rooms = run.family.has_goals, run.summary.get("rooms") is not None
    names = ["frames", "env", "score", "truncated", "wrapped", *(["goal"] if has_goals else [])]
    table = run.table("episodes").select(names)
    every = _columns(table, math.inf)  # An environment's first episode may end past the budget.
    episodes = Episodes(every["frames"], every["env"], run.settings["num_envs"])
    points, window, at_final = timeline.points, timeline.window, timeline.index(timeline.final)

    estimates = {name: estimator.estimate(episodes, every[name], points, window) for name in _SCORES if name in every}
    curves = {name: means for name, (means, _) in estimates.items()}
    if has_goals or has_rooms:
        metrics = run.table("metrics")
        rounds = _columns(metrics.select([name for name in _METRICS if name in metrics.column_names]), run.reach)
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
        level = timeline.area_points.clip(min=episodes.frames[0])
        area = float(estimator.estimate(episodes, every["score"], level, window)[0].mean())
    counted = {name: column[every["frames"] <= run.reach] for name, column in every.items()}
    # A goal's reward is noisy, and may be negative.
    goals = counted["frames"][~counted["truncated"]]
    rewarded = goals[:1].tolist() if has_goals else [run.summary.get("first_reward_frames")]
    first_reward = float(rewarded[0]) if rewarded and rewarded[0] else math.inf
    truncated, wrapped = (int(counted[name].sum()) for name in ("truncated", "wrapped"))
    used = int(estimates["score"][1][at_final])
    return Digest(run, curves, final, area, used, first_reward, len(counted["frames"]), truncated, wrapped)


def _columns(table: pa.Table, reach: float) -> dict[str, np.ndarray]:
    """In order of frames, up to `reach`."""
    frames = table["frames"].to_numpy()
    order = np.argsort(frames, kind="stable")[: np.count_nonzero(frames <= reach)]
    return {name: table[name].to_numpy()[order] for name in table.column_names}
