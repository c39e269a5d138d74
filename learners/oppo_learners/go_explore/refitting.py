"""When and to what dynamic cells are fitted."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.search.cells.base import DynamicCells, hashed
from oppo_actors.search.entries import ENDED, SavedState
from oppo_actors.search.finds import Finds
from oppo_actors.search.settings import GoExploreSettings
from oppo_learners.go_explore.archive import Archive

FIRST_FIT_STEPS = 10_000
MAX_SAMPLE = 10_000
"""The sample has the latest this many distinct views. A fit empties it."""
MIN_SAMPLE = 16
"""A fit waits for this many, with which it aims at two cells."""


class Refitting:
    """Gathers the sample, fits the cells to it when that is due, and has the archive sorted anew."""

    def __init__(self, cells: DynamicCells, archive: Archive, settings: GoExploreSettings, env: EnvInfo) -> None:
        self._cells = cells
        self._archive = archive
        self._settings = settings
        self._env = env
        self._sample: list[int] = []  # The keys of the compressed views among the archive's blobs, oldest first.
        self._due_at_steps = min(FIRST_FIT_STEPS, settings.refit_steps)

    def in_present_cells(self, finds: Finds) -> Finds:
        """Return finds whose cells are today's. With a policy lag, they may be from before the last fit."""
        if np.array_equal(finds.cell_parameters, self._cells.parameters):
            return finds
        entries = []
        for entry, state in zip(finds.entries, finds.states, strict=True):
            view = SavedState.from_compressed(state, self._env).view
            entries.append(entry if entry.cell == ENDED else entry._replace(cell=self._cell_of(view)))
        return dataclasses.replace(finds, entries=entries, seen=Counter())

    def after_round(self, of_groups: Sequence[Finds], steps: int, rng: np.random.Generator) -> None:
        """Add a round's views to the sample, and fit if that is due now that the run has taken `steps`."""
        for finds in of_groups:
            for view in finds.views:
                self._add(view)
        is_due = steps >= self._due_at_steps or len(self._archive.index) > self._settings.refit_cells
        if is_due and len(self._sample) >= MIN_SAMPLE:
            self._cells.parameters = self._cells.fitted(self._take_sample(), rng)
            self._archive.sort_anew(self._cell_of)
            self._due_at_steps = steps + self._settings.refit_steps

    def state(self) -> Arrays:
        return {"sample": np.array(self._sample, np.int64), "due_at_steps": np.array([self._due_at_steps])}

    def restore(self, state: Arrays) -> None:
        self._sample = state["sample"].tolist()
        (self._due_at_steps,) = state["due_at_steps"].tolist()

    def _add(self, compressed_view: bytes) -> None:
        key = -1 - hashed(self._decompressed(compressed_view))
        if key not in self._archive.blobs:
            self._archive.blobs.put(key, compressed_view)
            self._sample.append(key)
        if len(self._sample) > MAX_SAMPLE:
            self._archive.blobs.drop(self._sample.pop(0))

    def _take_sample(self) -> np.ndarray:
        views = np.stack([self._as_array(self._decompressed(self._archive.blobs[key])) for key in self._sample])
        for key in self._sample:
            self._archive.blobs.drop(key)
        self._sample = []
        return views

    def _cell_of(self, view: bytes) -> int:
        return self._cells.of_view(self._as_array(view))

    def _decompressed(self, view: bytes) -> bytes:
        size = math.prod(self._cells.view_shape) * np.dtype(self._cells.view_dtype).itemsize
        return pa.decompress(view, size, "zstd", asbytes=True)

    def _as_array(self, view: bytes) -> np.ndarray:
        return np.frombuffer(view, self._cells.view_dtype).reshape(self._cells.view_shape)
