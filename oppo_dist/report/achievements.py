"""The success rates of a task's achievements, and Crafter's score, which sums them up (Hafner 2022)."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

SCORE_BUDGET = 1_000_000
"""The official score covers all training episodes within this many frames."""


def success_rates(episodes: pa.Table, columns: Iterable[str], points: np.ndarray) -> np.ndarray:
    """Return `[points, achievements]`: the percent of all episodes up to each point that unlocked each achievement.

    It is NaN before the first episode has ended.
    """
    frames = episodes["frames"].to_numpy()
    ended = np.sort(frames).searchsorted(points, "right")
    unlocked = [np.sort(frames[episodes[name].to_numpy() > 0]).searchsorted(points, "right") for name in columns]
    return 100 * np.stack(unlocked, axis=-1) / np.where(ended > 0, ended, np.nan)[:, None]


def achievement_score(rates: np.ndarray) -> np.ndarray:
    """Return exp(mean ln(1 + s)) − 1 for percents s along the last axis. A rare achievement counts for more in it."""
    return np.expm1(np.log1p(rates).mean(axis=-1))
