"""`Cells`, the interface of a rule that says which states count as the same."""

import hashlib
import math
from abc import ABC, abstractmethod

import numpy as np

from oppo_actors.envs.batch import EnvBatch

CELLS_PER_SAMPLED_STATE = 0.125
"""Dynamic cells aim to split a sample into this many cells for each of its states."""


class Cells(ABC):
    """Gives each state a cell, which is a number from 0 to 2⁶³ - 1. An archive keeps one path to each cell."""

    needs_frames = True
    """Whether `of` reads the frame. If not, a game need not compute it."""
    parameters = np.empty(0)
    """What a fit has chosen. Only `DynamicCells` have any."""

    @abstractmethod
    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int | None:
        """Return the cell of the first row's present state, given that of the step before, or None at a reset.

        Return None for a dead end, which ends the rollout and is not archived.
        """

    def weights(self, index: np.ndarray) -> np.ndarray:
        """Return how likely each entry is to be drawn, up to a factor. The entries are sorted by cell."""
        return 1 / np.sqrt(index["seen"] + 1.0)

    def metrics(self, cells: np.ndarray) -> dict[str, float]:
        """Return what the archive's sorted cells tell of the search's progress."""
        return {}


class DynamicCells(Cells):
    """Cells that are fitted to a sample of the states, again and again.

    A state's cell must follow from its `view` and the `parameters` alone, so that an archive can be sorted anew.
    """

    view_shape: tuple[int, ...]
    view_dtype: str

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int:
        return self.of_view(self.view(envs, frame))

    @abstractmethod
    def view(self, envs: EnvBatch, frame: np.ndarray) -> np.ndarray:
        """Return all of the present state that a cell can depend on."""

    @abstractmethod
    def of_view(self, view: np.ndarray) -> int: ...

    @abstractmethod
    def fitted(self, views: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the parameters with the highest `objective` that were found, for distinct views [N, *view_shape]."""


def hashed(data: bytes) -> int:
    """Return a cell's number. Among a million cells, the chance that any two get the same is 1 in 20 million."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little") >> 1


def objective(cells: np.ndarray) -> float:
    """Score a split of a sample, given each state's cell (Ecoffet et al. 2021).

    With n cells whose shares are p, it is (H(p) / ln n) / √(|n / T - 1| + 1). So it favours an even split into T cells.
    """
    _, counts = np.unique(cells, return_counts=True)
    if len(counts) == 1:
        return 0.0
    shares = counts / len(cells)
    evenness = -(shares * np.log(shares)).sum() / math.log(len(counts))
    target = CELLS_PER_SAMPLED_STATE * len(cells)
    return float(evenness / math.sqrt(abs(len(counts) / target - 1) + 1))
