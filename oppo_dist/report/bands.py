"""The ways to show how seeds differ: as a band around a curve, and as the number after ± in a table."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from oppo_dist.report.statistics import CONFIDENCE


class ErrorBar(NamedTuple):
    """A distance to either side of the mean over seeds."""

    name: str
    per_deviation: Callable[[int], float]  # Given the number of seeds, the distance in sample standard deviations.


class Band(NamedTuple):
    """A choice of `--band`."""

    words: str  # What a caption says of the band. It is empty if none is drawn.
    error_bar: ErrorBar  # What tables show, and the band too unless it has `quantiles`.
    quantiles: tuple[float, float] | None = None

    def edges(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the band's low and high edge for `values` of shape `[seeds, points]`, or None if there is no band."""
        if not self.words or len(values) < 2:
            return None
        if self.quantiles:
            low, high = np.quantile(values, self.quantiles, axis=0)
            return low, high
        mean = values.mean(axis=0)
        distance = values.std(axis=0, ddof=1) * self.error_bar.per_deviation(len(values))
        return mean - distance, mean + distance


def _student_interval(seeds: int) -> float:
    """Return half of the width of Student's t interval for a mean, in sample standard deviations."""
    return float(stdtrit(seeds - 1, (1 + CONFIDENCE) / 2)) / math.sqrt(seeds)


DEVIATION = ErrorBar("standard deviation", lambda seeds: 1.0)
_STANDARD_ERROR = ErrorBar("standard error", lambda seeds: 1 / math.sqrt(seeds))
_INTERVAL = ErrorBar(f"half of its {CONFIDENCE:.0%} confidence interval (Student's t)", _student_interval)

DEFAULT_BAND = "sd"
BANDS = {
    "sd": Band("bands are ± one standard deviation", DEVIATION),
    "se": Band("bands are ± one standard error", _STANDARD_ERROR),
    "ci": Band(f"bands are {CONFIDENCE:.0%} confidence intervals of the mean (Student's t)", _INTERVAL),
    "quartiles": Band("bands span the middle half of the seeds", DEVIATION, quantiles=(0.25, 0.75)),
    "range": Band("bands span all seeds", DEVIATION, quantiles=(0.0, 1.0)),
    "none": Band("", DEVIATION),
}
