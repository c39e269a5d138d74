"""This module sums up how large the novelty is, and the reward that is made from it, beside the environment's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oppo_dist.config.resolve import Resolved
from oppo_dist.probe.bonus_run import RoundResult


@dataclass(frozen=True)
class Distribution:
    min: float
    p10: float
    median: float
    p90: float
    p99: float
    max: float
    mean: float
    zeros: float  # A share of the steps.
    round_means: list[float]


@dataclass(frozen=True)
class Scale:
    novelty: Distribution
    scaled: Distribution  # After the cap, the root and the scaling.
    weighted: Distribution | None  # It is None for a learner that works out the weight as it trains, as OPPO does.
    env_reward: Distribution


def measure_scale(config: Resolved, results: Sequence[RoundResult]) -> Scale:
    beta = config.settings.get("bonus.beta")
    return Scale(
        novelty=_distribution([each.novelty for each in results]),
        scaled=_distribution([each.scaled for each in results]),
        weighted=None if beta is None else _distribution([beta * each.decay * each.scaled for each in results]),
        env_reward=_distribution([each.env_reward for each in results]),
    )


def _distribution(rounds: Sequence[np.ndarray]) -> Distribution:
    values = np.array(rounds, float)
    low, p10, median, p90, p99, high = np.quantile(values, (0, 0.1, 0.5, 0.9, 0.99, 1)).tolist()
    mean, zeros = float(values.mean()), float(np.mean(values == 0))
    return Distribution(low, p10, median, p90, p99, high, mean, zeros, values.mean((1, 2)).tolist())
