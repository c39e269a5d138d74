"""A run's tables, reduced to a few curves as they are read, so that memory does not grow with the episodes."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.statistics import moving_average
from oppo_dist.report.timeline import Timeline
from oppo_dist.store.tables import EPISODES, FOUND, read_table

RATIOS = ("novelty_count_ratio", "bonus_count_ratio")


@dataclass(frozen=True)
class Digest:
    run: FoundRun
    curves: dict[str, np.ndarray]
    """On the timeline's points, and NaN past the run's reach: `score`, and any of `goal`, `FOUND` and `RATIOS`."""
    final: float
    area: float
    """The curve's mean height. Like `final`, NaN unless the run has a score at the timeline's `final`."""
    final_episodes: int
    """Those that ended in the window before the timeline's `final`."""
    first_reward: float
    """In frames; infinite if there was none."""
    episodes: int
    truncated: int
    wrapped: int

    @property
    def counts(self) -> bool:
        """Whether it takes part in comparisons."""
        return not math.isnan(self.final)


def digest(run: FoundRun, timeline: Timeline) -> Digest:
    """Raises `ValueError` or `KeyError` for damaged tables."""
    is_tile, has_rooms = run.kind == "tile", run.summary.get("rooms") is not None
    names = ["frames", "score", "truncated", "wrapped", *(["goal"] if is_tile else [])]
    table = read_table(run.folder, "episodes", EPISODES, names)
    if len(table) < run.summary.get("episodes", 0):
        raise ValueError(f"its summary counts {run.summary['episodes']:,} episodes, and its table {len(table):,}")
    episodes = _columns(table, run.reach)
    frames, scores = episodes["frames"], episodes["score"]

    averaged = {name: (frames, column) for name, column in episodes.items() if name in {"score", "goal"}}
    curves = {}
    if is_tile or has_rooms:
        rounds = _columns(read_table(run.folder, "metrics", columns=["frames", *FOUND, *RATIOS]), run.reach)
        for name in RATIOS:
            if name in rounds and (known := np.isfinite(rounds[name].astype(float))).any():
                averaged[name] = rounds["frames"][known], rounds[name][known].astype(float)
        for name in FOUND:
            if name in rounds:
                curves[name] = np.append(np.nan, rounds[name])[rounds["frames"].searchsorted(timeline.points, "right")]
    curves |= {name: moving_average(*rows, timeline.points, timeline.window) for name, rows in averaged.items()}
    for curve in curves.values():
        curve[timeline.points > run.reach] = np.nan

    final, area = float(curves["score"][timeline.index(timeline.final)]), math.nan
    if not math.isnan(final):  # Before its first episode ends, the curve is taken as level.
        area = float(moving_average(frames, scores, timeline.area_points.clip(min=frames[0]), timeline.window).mean())
    # A goal's reward is noisy, and may be negative.
    rewarded = frames[~episodes["truncated"]][:1].tolist() if is_tile else [run.summary.get("first_reward_frames")]
    first_reward = float(rewarded[0]) if rewarded and rewarded[0] else math.inf
    truncated, wrapped = (int(episodes[name].sum()) for name in ("truncated", "wrapped"))
    start, end = frames.searchsorted([timeline.final - timeline.window, timeline.final], "right").tolist()
    return Digest(run, curves, final, area, end - start, first_reward, len(frames), truncated, wrapped)


def _columns(table: pa.Table, reach: int) -> dict[str, np.ndarray]:
    """In order of frames, up to `reach`."""
    frames = table["frames"].to_numpy()
    order = np.argsort(frames, kind="stable")[: np.count_nonzero(frames <= reach)]
    return {name: table[name].to_numpy()[order] for name in table.column_names}
