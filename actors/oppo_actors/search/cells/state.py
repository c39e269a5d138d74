"""State cells: a grid world's own state, and elsewhere the observation, with real numbers in bins."""

import math

import numpy as np

from oppo_actors.envs.batch import EnvBatch
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.search.cells.base import Cells, DynamicCells, hashed, objective

WIDTHS_IN_DEVIATIONS = 2 ** np.arange(-6, 4, 0.125)
"""The widths that a fit tries, as multiples of each entry's standard deviation in the sample."""


class GridCells(Cells):
    """Each `EnvBatch.grid_state` is a cell."""

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int:
        return hashed(repr(envs.grid_state(0)).encode())


class ObservationCells(Cells):
    """Each frame is a cell, once its numbers are rounded to multiples of any `bin_width`."""

    def __init__(self, bin_width: float | None) -> None:
        self._bin_width = bin_width

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int:
        return hashed((frame if self._bin_width is None else _bins(frame, 0, self._bin_width)).tobytes())


class DynamicObservationCells(DynamicCells):
    """Bins of real vectors. The parameters are [2, entries]: the centre of each entry's middle bin, and their width.

    An entry that is constant, or always whole, keeps the first width.
    """

    def __init__(self, env: EnvInfo, first_width: float) -> None:
        self.view_shape = (math.prod(env.frame_shape),)
        self.view_dtype = env.dtype
        self.parameters = np.stack([np.zeros(self.view_shape), np.full(self.view_shape, first_width)])
        self._first_width = first_width

    def view(self, envs: EnvBatch, frame: np.ndarray) -> np.ndarray:
        return frame.reshape(-1)

    def of_view(self, view: np.ndarray) -> int:
        return hashed(_bins(view, *self.parameters).tobytes())

    def fitted(self, views: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        views = views.astype(float)
        is_plain = (views % 1 == 0).all(0) | (np.ptp(views, axis=0) == 0)
        centre = np.where(is_plain, 0, views.mean(0))

        def objective_of(width: np.ndarray) -> float:
            _, cells = np.unique(_bins(views, centre, width), axis=0, return_inverse=True)
            return objective(cells)

        widths = [np.where(is_plain, self._first_width, factor * views.std(0)) for factor in WIDTHS_IN_DEVIATIONS]
        return np.stack([centre, max(widths, key=objective_of)])


def _bins(values: np.ndarray, centre: np.ndarray | float, width: np.ndarray | float) -> np.ndarray:
    return np.rint((values.astype(float) - centre) / width) + 0.0  # Adding 0 turns -0 into 0, whose bytes differ.
