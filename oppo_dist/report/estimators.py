"""Estimators, which turn a run's episodes into its score at given frame counts.

The score at a frame count rests only on episodes that had ended by then.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oppo_dist.report.statistics import moving_average, range_means

_VALUES_AT_ONCE = 1_000_000
"""Environments are taken in batches, so that environments × points stays below this."""


class Episodes(NamedTuple):
    """A run's episodes, in the order in which they ended."""

    frames: np.ndarray  # The run's frame count when each episode ended.
    env: np.ndarray  # The index of the environment that played it.
    num_envs: int


class Estimate(NamedTuple):
    """For each point, the mean of the episodes' values or NaN, and how many episodes that averages."""

    means: np.ndarray
    episodes: np.ndarray


def per_env(episodes: Episodes, values: np.ndarray, points: np.ndarray, window: int) -> Estimate:
    """Average each environment's episodes that both began and ended in the window, and then the environments.

    An environment with no such episode gives the last that it ended. The score is NaN until every environment has
    ended one, since those that have not are playing the long ones.

    For a fixed policy, once the longest possible episode has had time to end, the expectation is the true mean, however
    an episode's score and length are related. One environment's episodes are independent, and which of them lie wholly
    in the window depends on their total length, not on their order. So their mean has the same expectation as the last
    episode that ended and, by the same symmetry, as the first, which is an unbiased sample.
    """
    count = episodes.num_envs
    order = np.argsort(episodes.env.astype(np.min_scalar_type(count)), kind="stable")  # Small types sort by radix.
    env = episodes.env[order].astype(np.int64)
    values = values[order]
    firsts = np.searchsorted(env, np.arange(count + 1))  # Where each environment's episodes start.
    if not np.diff(firsts).all():
        return Estimate(np.full(len(points), np.nan), np.zeros(len(points), np.int64))

    # The environments are laid end to end on one axis, `span` frames apart, so that one search serves them all.
    span = max(int(episodes.frames.max()), int(points.max())) + 1
    ends = episodes.frames[order] + env * span
    begins = np.append(0, ends[:-1])
    begins[firsts[:-1]] = np.arange(count) * span
    sums = np.zeros(len(points))
    used = np.zeros(len(points), np.int64)
    for envs in np.array_split(np.arange(count), min(1 + count * len(points) // _VALUES_AT_ONCE, count)):
        origin = envs[:, None] * span
        stop = np.searchsorted(ends, origin + points, "right").clip(min=firsts[envs, None] + 1)
        start = np.searchsorted(begins, origin + (points - window).clip(min=0)).clip(max=stop - 1)
        sums += range_means(values, start.ravel(), stop.ravel()).reshape(stop.shape).sum(0)
        used += (stop - start).sum(0)
    has_score = points >= episodes.frames[order[firsts[:-1]]].max()  # Every environment's first episode has ended.
    return Estimate(np.where(has_score, sums / count, np.nan), np.where(has_score, used, 0))


def papers(episodes: Episodes, values: np.ndarray, points: np.ndarray, window: int) -> Estimate:
    """Average the episodes that ended in the window, as Dopamine does. That favours short episodes."""
    ended = episodes.frames.searchsorted(points, "right") - episodes.frames.searchsorted(points - window, "right")
    return Estimate(moving_average(episodes.frames, values, points, window), ended)


Estimator = Callable[[Episodes, np.ndarray, np.ndarray, int], Estimate]
DEFAULT_ESTIMATOR = "per-env"
ESTIMATORS: dict[str, Estimator] = {"per-env": per_env, "papers": papers}
ESTIMATOR_DEFINITIONS = {
    "per-env": "the mean over the environments of each one's mean over the episodes that began and ended in {window}. "
    "One with no such episode gives its latest. This favours neither short nor long ones. A curve begins once every "
    "environment has ended an episode",
    "papers": "the mean over those that ended in {window}, or in the latest window that held one. This is the papers' "
    "measure, and it favours short episodes",
}
