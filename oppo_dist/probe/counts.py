"""Comparing a bonus's novelty with 1/n, where n is the true number of visits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from oppo_actors.bonuses.building import bonus_class
from oppo_actors.bonuses.cells import AnyCells
from oppo_actors.rollout.segment import Segment, join
from oppo_dist.config.resolve import Resolved
from oppo_dist.probe.bonus_run import ProbedRound
from oppo_dist.probe.recording import Round
from oppo_dist.probe.visits import approximation, episode_visits, keys_of, lifelong_visits

_FACTOR = 2 * (1 + 1e-6)  # Just over 2, so that a novelty of exactly 2/n counts however float32 rounds it.


@dataclass(frozen=True)
class VisitBin:
    """The steps whose n lies between two powers of 2, with three percentiles of their novelty."""

    visits: float  # Their median n.
    steps: int
    p10: float
    median: float
    p90: float


@dataclass(frozen=True)
class Agreement:
    """How well the novelty follows 1/n, for one way of counting n."""

    rank_correlation: float  # Spearman's, with 1/n. NaN if either is constant.
    within_factor_2: float  # The share of the steps.
    bins: list[VisitBin]


@dataclass(frozen=True)
class Counts:
    """The comparisons with the visits in the whole run, and with those in the current episode."""

    cells: int  # How many were visited.
    approximation: str | None  # How the cells merge different observations, if they do.
    lifelong: Agreement
    episodic: Agreement


def compare_with_counts(
    config: Resolved,
    cells: AnyCells,
    warm_up: Sequence[Segment],
    rounds: Sequence[Round],
    results: Sequence[ProbedRound],
) -> Counts:
    bonus = config.experiment.bonus
    segments = [join(round_) for round_ in rounds]
    keys = [keys_of(cells, segment, bonus.scored) for segment in segments]
    # A count, or a bonus without a loss, learns by observing. Any other takes only input statistics from a warm-up.
    learns_warm_up = bonus_class(bonus.name, config.bonus_source).is_count or "bonus.lr" not in config.settings
    warm_up_keys = []
    if learns_warm_up:
        for segment in warm_up:
            warm_up_keys += keys_of(cells, segment, bonus.scored)
    lag = None if bonus.online else config.experiment.policy_lag
    lifelong = lifelong_visits(keys, warm_up_keys, lag)
    novelty = np.concatenate([result.novelty.ravel() for result in results]).astype(float)
    return Counts(
        cells=len(np.unique(keys)),
        approximation=approximation(cells, segments),
        lifelong=agreement(novelty, lifelong),
        episodic=agreement(novelty, episode_visits(cells, segments, bonus.scored)),
    )


def agreement(novelty: np.ndarray, visits: np.ndarray) -> Agreement:
    both_vary = np.ptp(novelty) and np.ptp(visits)
    correlation = spearmanr(novelty, -visits).statistic if both_vary else math.nan
    ratio = novelty * visits
    within_factor_2 = np.mean((ratio >= 1 / _FACTOR) & (ratio <= _FACTOR))
    powers = np.log2(visits).astype(int)
    bins = []
    for power in np.unique(powers):
        rows = powers == power
        median_visits = float(np.quantile(visits[rows], 0.5, method="higher"))
        p10, median, p90 = np.quantile(novelty[rows], (0.1, 0.5, 0.9), method="lower").tolist()
        bins.append(VisitBin(median_visits, int(rows.sum()), p10, median, p90))
    return Agreement(float(correlation), float(within_factor_2), bins)
