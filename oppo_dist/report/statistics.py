"""These statistics aggregate scores across tasks and seeds, following Agarwal et al. 2021.

Scores come as one array per task, `[..., seeds]`. Tasks may have different numbers of seeds, and weigh the same.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

RESAMPLES = 10_000
CONFIDENCE = 0.95
_BATCH_SCORES = 500_000

Scores = Sequence[np.ndarray]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Spread(NamedTuple):
    mean: float
    sd: float
    seeds: int


def spread(values: Sequence[float] | np.ndarray) -> Spread:
    """Return the mean and the sample standard deviation of the values that are not NaN, and their number."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    sd = float(known.std(ddof=1)) if len(known) > 1 else math.nan
    return Spread(float(known.mean()) if len(known) else math.nan, sd, len(known))


def mean(scores: Scores) -> np.ndarray:
    return np.mean([task.mean(axis=-1) for task in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    """Return the median over tasks of each task's mean over seeds."""
    return np.median([task.mean(axis=-1) for task in scores], axis=0)


def standard_error(scores: Scores) -> float:
    """Return the standard error of `mean`, from the seeds' spread in each task. It is NaN if a task has one seed."""
    return math.sqrt(sum(spread(task).sd ** 2 / len(task) for task in scores)) / len(scores)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Return the mean of all n runs without the best and the worst ⌊n/4⌋.

    A run weighs 1 / its task's seeds, and trimming is by weight, so a run on the edge may count in part.
    """
    pooled = np.concatenate(scores, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / (task.shape[-1] * len(scores))) for task in scores])
    trimmed = len(weights) // 4 / len(weights)
    order = np.argsort(pooled, axis=-1)
    kept = np.diff(np.cumsum(weights[order], axis=-1).clip(trimmed, 1 - trimmed), axis=-1, prepend=trimmed)
    return (np.take_along_axis(pooled, order, axis=-1) * kept).sum(axis=-1) / (1 - 2 * trimmed)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """Return the performance profile `[..., thresholds]`: the fraction of runs that score above each threshold."""
    return np.asarray(sum((task[..., None] > thresholds).mean(axis=-2) for task in scores)) / len(scores)


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """Return how often a run beats a run of the other method in the same task. A tie counts a half."""
    pairs = zip(scores, others, strict=True)
    signs = [np.sign(ours[..., :, None] - theirs[..., None, :]).mean(axis=(-2, -1)) for ours, theirs in pairs]
    return (1 + np.mean(signs, axis=0)) / 2


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Scores, resamples: int = RESAMPLES) -> np.ndarray:
    """Return the statistic and its percentile interval, `[3, ...]`, by resampling the seeds within each task.

    A task with one seed would add no width, so then there is no interval. The draws are the same in every report.
    """
    value = statistic(*samples)
    seeds = [len(task) for sample in samples for task in sample]
    if min(seeds) < 2:
        return np.stack([value, np.full_like(value, np.nan), np.full_like(value, np.nan)])
    rng, estimates = np.random.default_rng(0), []
    batch = max(1, _BATCH_SCORES // max(sum(seeds), max(seeds) ** 2))
    for done in range(0, resamples, batch):
        size = min(batch, resamples - done)
        drawn = [[task[rng.integers(len(task), size=(size, len(task)))] for task in sample] for sample in samples]
        estimates.append(statistic(*drawn))
    tail = (1 - CONFIDENCE) / 2
    return np.stack([value, *np.quantile(np.concatenate(estimates), [tail, 1 - tail], axis=0)])


def improvement(area: float, baseline: float) -> float:
    """Return the gain in percent of |baseline|, so that better is always positive. The baseline must not be 0."""
    return 100 * (area - baseline) / abs(baseline)


def censored_median(times: np.ndarray, happened: np.ndarray) -> float:
    """Return the median of waiting times by the Kaplan-Meier estimator, or infinity if the estimate never gets there.

    Where `happened` is false, the wait is only known to be longer than its time. As for an ordinary median, the result
    is halfway between two times if exactly half of the waits end by the first.
    """
    waiting, middle = Fraction(1), []
    for time in np.unique(times[happened]):
        waiting *= 1 - Fraction(int((happened & (times == time)).sum()), int((times >= time).sum()))
        middle += [float(time)] if 2 * waiting <= 1 else []
        if 2 * waiting < 1:
            return (middle[0] + middle[-1]) / 2
    return math.inf


def moving_average(frames: np.ndarray, values: np.ndarray, points: np.ndarray, window: int) -> np.ndarray:
    """Return the mean of the values whose sorted `frames` lie in (point - window, point], or NaN before the first.

    Where that window is empty, as long episodes can leave it, the window ends at the last value before it instead.
    """
    ends = np.searchsorted(frames, points, "right")
    result, known = np.full(len(points), np.nan), ends > 0
    if known.any():
        ends, points = ends[known], points[known]
        latest = frames[ends - 1]
        starts = np.searchsorted(frames, np.where(latest > points - window, points, latest) - window, "right")
        result[known] = range_means(values, starts, ends)
    return result


def range_means(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the mean of each `values[start:stop]`, none of which may be empty."""
    # Each is summed by itself: differences of a running sum would carry rounding, and a NaN, forward.
    return np.add.reduceat(np.append(values, 0.0), np.column_stack([starts, stops]).ravel())[::2] / (stops - starts)
