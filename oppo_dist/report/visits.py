"""The cells or rooms that a run visited: how often, when first, and where each lies on its task's map."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oppo_actors.envs.minigrid import CELL_STRIDE, is_minigrid_id
from oppo_dist.report.runs import FoundRun

PERIODS = 4
"""Training is cut into this many equal periods, each with its own heat map."""
WALL = "#"
OUTSIDE = " "
ROOM_MAPS = {"montezuma_revenge": ("   .S.   ", "  .....  ", " ....... ", ".........")}
"""The games whose rooms have a map. Rooms are numbered row by row, from the top of the pyramid."""
_EPISODES_AT_ONCE = 20_000
_NEVER = np.iinfo(np.int64).max


class Visits(NamedTuple):
    """One run's visits. A place is a cell or a room."""

    places: np.ndarray  # [places] The number of each place that any episode visited.
    counts: np.ndarray  # [PERIODS, places] How many of the episodes that ended in each period visited each place.
    episodes: np.ndarray  # [PERIODS] How many episodes ended in each period.
    found_at: np.ndarray  # [places] The frames at the end of the first episode that visited each place.

    def coverage(self, points: np.ndarray) -> np.ndarray:
        """Return how many distinct places the episodes that ended by each point visited, or NaN before the first."""
        found = np.searchsorted(np.sort(self.found_at), points, "right")
        return np.where(found > 0, found, np.nan)


class ArchivePlaces(NamedTuple):
    """Where one search's cells lie on its task's map."""

    places: np.ndarray  # [places] The number of each place that the archive has reached.
    counts: np.ndarray  # [places] How many cells it has there.
    frames: int  # Those of the checkpoint that was read.


class TaskMap(NamedTuple):
    """The layout of a task's places. It comes from stored settings, so no environment is built for it."""

    marks: np.ndarray  # [rows, columns] The characters of `EnvFactory.cell_map`.
    numbers: np.ndarray  # [rows, columns] The number of each place in the episode table, or -1.


def places_column(run: FoundRun, episodes: pa.Table) -> str | None:
    """Return the column of the episode table that a heat map of this run's task needs, or None if it gets none."""
    if run.task.env in ROOM_MAPS:
        return "room_ids"
    has_cells = episodes["cell_ids"].null_count < len(episodes)
    return "cell_ids" if has_cells or has_map(run) else None


def has_map(run: FoundRun) -> bool:
    env = run.task.env
    return env in ROOM_MAPS or bool(run.task.family.cell_map(run.settings)) or is_minigrid_id(env)


def task_map(run: FoundRun, visited: np.ndarray) -> TaskMap:
    """Return the map of a run's task. MiniGrid's settings fix none, so it gets a frame around the `visited` cells."""
    if rows := ROOM_MAPS.get(run.task.env) or run.task.family.cell_map(run.settings):
        marks = np.array([list(row) for row in rows])
        is_place = marks != OUTSIDE if run.task.env in ROOM_MAPS else np.ones(marks.shape, bool)
        return TaskMap(marks, np.where(is_place, is_place.cumsum().reshape(marks.shape) - 1, -1))
    y, x = np.divmod(visited, CELL_STRIDE)
    numbers = np.arange(min(x.max() + 2, CELL_STRIDE)) + CELL_STRIDE * np.arange(y.max() + 2)[:, None]
    return TaskMap(np.full(numbers.shape, "."), numbers)


def period_edges(final: int) -> np.ndarray:
    """Return the frames that cut training into equal periods. Period k runs from just after edge k to edge k + 1."""
    return np.arange(PERIODS + 1) * final // PERIODS


def count_visits(episodes: pa.Table, column: str, final: int) -> Visits | None:
    """Count the visits in `column`, a list of distinct places for each episode. Return None if an episode has none."""
    if episodes[column].null_count:
        return None
    period_ends = period_edges(final)[1:]
    size = 1 + (pc.max(pc.list_flatten(episodes[column])).as_py() or 0)  # The arrays are indexed by a place's number.
    counts = np.zeros((PERIODS + 1, size), np.int64)  # The last row is for the episodes past `final`.
    found_at = np.full(size, _NEVER)
    for batch in episodes.select(["frames", column]).to_batches(_EPISODES_AT_ONCE):
        places = batch[column].flatten().to_numpy()
        frames = batch["frames"].to_numpy().repeat(batch[column].value_lengths().to_numpy())
        flat_index = np.searchsorted(period_ends, frames) * size + places
        counts += np.bincount(flat_index, minlength=counts.size).reshape(counts.shape)
        np.minimum.at(found_at, places, frames)
    ended = np.bincount(np.searchsorted(period_ends, episodes["frames"].to_numpy()), minlength=PERIODS + 1)
    places = np.flatnonzero(found_at < _NEVER)
    return Visits(places, counts[:PERIODS, places], ended[:PERIODS], found_at[places])
