"""An estimator turns a run's episodes into its score at given frame counts. `docs/reports.md` derives the default."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oppo_dist.report.statistics import moving_average, range_means

_CELLS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Episodes:
    """These arrays describe a run's episodes, in the order in which they ended."""

    frames: np.ndarray  # The run's frame count when each episode ended.
    env: np.ndarray  # The index of the environment that played it.
    num_envs: int


Estimate = tuple[np.ndarray, np.ndarray]
"""An estimate gives, for each point, the mean of the episodes' values or NaN, and how many episodes it averages."""


def per_env(episodes: Episodes, values: np.ndarray, points: np.ndarray, window: int) -> Estimate:
    """Average each environment's episodes that both began and ended in the window, and then the environments.

    An environment with no such episode gives the last that it ended or, before that, its first. For a fixed policy the
    expectation is the true mean at every point, however an episode's score and length are related.
    It is NaN throughout unless every environment has ended an episode, since those that have not hold the long ones.
    """
    count = episodes.num_envs
    order = np.argsort(episodes.env.astype(np.min_scalar_type(count)), kind="stable")  # Small types sort by radix.
    env, ends, values = episodes.env[order].astype(np.int64), episodes.frames[order], values[order]
    firsts = np.searchsorted(env, np.arange(count + 1))
    if not np.diff(firsts).all():
        return np.full(len(points), np.nan), np.zeros(len(points), np.int64)

    span = max(int(ends.max()), int(points.max())) + 1  # Sets the environments end to end on one axis.
    begins = np.append(0, ends[:-1])
    begins[firsts[:-1]] = 0
    ends, begins = ends + env * span, begins + env * span
    sums, used = np.zeros(len(points)), np.zeros(len(points), np.int64)
    for envs in np.array_split(np.arange(count), min(1 + count * len(points) // _CELLS_AT_ONCE, count)):
        origin, first = envs[:, None] * span, firsts[envs, None]
        stop = np.searchsorted(ends, origin + points, "right").clip(min=first + 1)
        start = np.searchsorted(begins, origin + (points - window).clip(min=0)).clip(max=stop - 1)
        sums += range_means(values, start.ravel(), stop.ravel()).reshape(stop.shape).sum(0)
        used += (stop - start).sum(0)
    return sums / count, used


def papers(episodes: Episodes, values: np.ndarray, points: np.ndarray, window: int) -> Estimate:
    """Average the episodes that ended in the window, as Dopamine does. This favours short episodes."""
    before, by = (np.searchsorted(episodes.frames, edge, "right") for edge in (points - window, points))
    return moving_average(episodes.frames, values, points, window), by - before


@dataclass(frozen=True)
class Estimator:
    estimate: Callable[[Episodes, np.ndarray, np.ndarray, int], Estimate]
    definition: str
    """The report's page shows this text, with `{window}` filled in."""


DEFAULT = "per-env"
ESTIMATORS = {
    DEFAULT: Estimator(
        per_env,
        "the mean over the environments of each one's mean over the episodes that began and ended in {window}. One "
        "with no such episode gives its latest or, before that, its first. This favours neither short nor long ones",
    ),
    "papers": Estimator(
        papers,
        "the mean over those that ended in {window}, or in the latest window that held one. This is the papers' "
        "measure, and it favours short episodes",
    ),
}
