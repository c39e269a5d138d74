"""This module compares novelty with 1/n, where n is the true number of visits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from oppo_actors.bonuses.building import bonus_class
from oppo_actors.rollout.segment import Segment, join
from oppo_dist.config.resolve import Resolved
from oppo_dist.probe.bonus_run import RoundResult
from oppo_dist.probe.recording import Round
from oppo_dist.probe.visits import approximation, cells_of, episode_visits, keys_of, lifelong_visits

_FACTOR = 2 * (1 + 1e-6)  # Rounding to float32 must not decide about a novelty of exactly 2/n.


@dataclass(frozen=True)
class Bin:
    """These are the steps whose n lies between two powers of 2, with the median and the spread of their novelty."""

    visits: float  # Their median n.
    steps: int
    p10: float
    median: float
    p90: float


@dataclass(frozen=True)
class Agreement:
    rank_correlation: float  # Spearman's, with 1/n. It is NaN if either is constant.
    within_factor_2: float
    bins: list[Bin]


@dataclass(frozen=True)
class Counts:
    cells: int
    approximation: str | None
    lifelong: Agreement
    episodic: Agreement


def compare_with_counts(
    config: Resolved, warm_up: Sequence[Segment], rounds: Sequence[Round], results: Sequence[RoundResult]
) -> Counts:
    bonus, cells, segments = config.experiment.bonus, cells_of(config), list(map(join, rounds))
    keys = [keys_of(cells, segment, bonus.scored) for segment in segments]
    # A count, or a bonus without a loss, learns by observing. Any other takes only input statistics from a warm-up.
    learns_warm_up = bonus_class(bonus.name, config.bonus_source).is_count or "bonus.lr" not in config.settings
    earlier = [key for segment in warm_up if learns_warm_up for key in keys_of(cells, segment, bonus.scored)]
    lifelong = lifelong_visits(keys, earlier, None if bonus.online else config.experiment.policy_lag)
    novelty = np.concatenate([result.novelty.ravel() for result in results]).astype(float)
    return Counts(
        cells=len(np.unique(keys)),
        approximation=approximation(cells, segments),
        lifelong=agreement(novelty, lifelong),
        episodic=agreement(novelty, episode_visits(cells, segments, bonus.scored)),
    )


def agreement(novelty: np.ndarray, visits: np.ndarray) -> Agreement:
    correlation = spearmanr(novelty, -visits).statistic if np.ptp(novelty) and np.ptp(visits) else math.nan
    ratio, powers, bins = novelty * visits, np.log2(visits).astype(int), []
    for power in np.unique(powers):
        rows = powers == power
        spread = np.quantile(novelty[rows], (0.1, 0.5, 0.9), method="lower").tolist()
        bins.append(Bin(float(np.quantile(visits[rows], 0.5, method="higher")), int(rows.sum()), *spread))
    return Agreement(float(correlation), float(np.mean((ratio >= 1 / _FACTOR) & (ratio <= _FACTOR))), bins)
