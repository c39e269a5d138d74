"""A board lays out a task's cells or rooms for a heat map. It comes from stored settings, so no code is run for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oppo_actors.envs.minigrid import CELL_STRIDE, is_minigrid_id
from oppo_dist.report.found_run import FoundRun

WALL, OUTSIDE = "#", " "
_ROOM_MAPS = {"montezuma_revenge": ("   .S.   ", "  .....  ", " ....... ", ".........")}
"""The task numbers its rooms row by row, from the top of the pyramid."""


@dataclass(frozen=True)
class Board:
    marks: np.ndarray  # [rows, columns] The characters of `EnvFactory.cell_map`.
    numbers: np.ndarray  # [rows, columns] The number of each cell or room in the episode table, or -1.

    def spread(self, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the value of each of the board's cells, which is 0 for one that is not among `places`."""
        by_number = dict(zip(places.tolist(), values.tolist(), strict=True))
        return np.array([[by_number.get(number, 0.0) for number in row] for row in self.numbers.tolist()])


def places_column(run: FoundRun, has_cells: bool) -> str | None:
    """Return the column of the episode table that a heat map of this run's task needs, or None if it gets none."""
    if run.env in _ROOM_MAPS:
        return "room_ids"
    return "cell_ids" if has_cells or run.family.cell_map(run.settings) or is_minigrid_id(run.env) else None


def has_room_map(env: str) -> bool:
    return env in _ROOM_MAPS


def board_of(run: FoundRun, visited: np.ndarray) -> Board:
    """Return the run's board. MiniGrid's settings fix no map, so its board is a frame around the `visited` cells."""
    if run.env in _ROOM_MAPS:
        marks = _marks(_ROOM_MAPS[run.env])
        return Board(marks, np.where(marks == OUTSIDE, -1, np.cumsum(marks != OUTSIDE).reshape(marks.shape) - 1))
    if rows := run.family.cell_map(run.settings):
        marks = _marks(rows)
        return Board(marks, np.arange(marks.size).reshape(marks.shape))
    y, x = np.divmod(visited, CELL_STRIDE)
    numbers = np.arange(min(x.max() + 2, CELL_STRIDE)) + CELL_STRIDE * np.arange(y.max() + 2)[:, None]
    return Board(np.full(numbers.shape, "."), numbers)


def _marks(rows: Sequence[str]) -> np.ndarray:
    return np.array([list(row) for row in rows])
