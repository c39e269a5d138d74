"""The statistics of a report. Those that aggregate over tasks and seeds follow Agarwal et al. 2021.

Scores come as one array per task, `[..., seeds]`. Tasks may have different numbers of seeds, and weigh the same.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

RESAMPLES = 10_000
CONFIDENCE = 0.95
_SCORES_AT_ONCE = 500_000  # The bootstrap resamples in batches of about this many scores, to bound its memory.

Scores = Sequence[np.ndarray]


class Interval(NamedTuple):
    """An estimate, and the ends of its confidence interval. The ends are NaN if there is none."""

    value: float
    low: float
    high: float


class Spread(NamedTuple):
    """A mean over seeds, and the seeds' sample standard deviation."""

    mean: float
    sd: float
    seeds: int


class MedianTime(NamedTuple):
    """The median time until an event, such as the first reward, and how many of the seeds got there."""

    median: float
    found: int
    seeds: int


class Gain(NamedTuple):
    """How far a method is above the baseline. The percent is NaN where the baseline is about 0."""

    percent: float
    difference: float


def spread(values: Sequence[float] | np.ndarray) -> Spread:
    """Return the mean and the sample standard deviation of the values that are not NaN, and their number."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    sd = float(known.std(ddof=1)) if len(known) > 1 else math.nan
    return Spread(float(known.mean()) if len(known) else math.nan, sd, len(known))


def mean(scores: Scores) -> np.ndarray:
    """Return the mean over tasks of each task's mean over seeds."""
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
    rng = np.random.default_rng(0)
    estimates = []
    batch = max(1, _SCORES_AT_ONCE // max(sum(seeds), max(seeds) ** 2))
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
    """Return the median time to an event by the Kaplan-Meier estimator, or infinity if the estimate never gets there.

    Where `happened` is false, the event is only known to come after that time. As for an ordinary median, the result
    is halfway between two times if exactly half of the events happen by the first.
    """
    survival = Fraction(1)  # The share still waiting. It is a fraction so that exactly a half can be told.
    lower_median = math.inf
    for time in np.unique(times[happened]).tolist():
        survival *= 1 - Fraction(int((happened & (times == time)).sum()), int((times >= time).sum()))
        if 2 * survival <= 1:
            lower_median = min(lower_median, time)
        if 2 * survival < 1:
            return (lower_median + time) / 2
    return math.inf


def interpolate(frames: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Read the points off straight lines between the values. It is NaN before the first and after the last."""
    return np.interp(points, frames, values, left=np.nan, right=np.nan)


def latest_values(frames: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return, for each point, the last of the values whose sorted `frames` are not past it, or NaN before the first."""
    return np.append(np.nan, values)[frames.searchsorted(points, "right")]


def moving_average(frames: np.ndarray, values: np.ndarray, points: np.ndarray, window: int) -> np.ndarray:
    """Return the mean of the values whose sorted `frames` lie in (point - window, point], or NaN before the first.

    Where that window is empty, as long episodes can leave it, the window ends at the last value before it instead.
    """
    stops = np.searchsorted(frames, points, "right")
    known = stops > 0
    latest = frames[stops[known] - 1]
    window_ends = np.where(latest > points[known] - window, points[known], latest)
    means = np.full(len(points), np.nan)
    means[known] = range_means(values, np.searchsorted(frames, window_ends - window, "right"), stops[known])
    return means


def range_means(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the mean of each `values[start:stop]`, none of which may be empty."""
    # Each is summed by itself: differences of a running sum would carry rounding, and a NaN, forward.
    return np.add.reduceat(np.append(values, 0.0), np.column_stack([starts, stops]).ravel())[::2] / (stops - starts)
