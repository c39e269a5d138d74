"""Downscaled cells: the screen in grey, shrunk by area to a few pixels with a few levels each.

All sums are of whole numbers, and exact. So a picture has the same cell on every processor.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from oppo_actors.envs.batch import EnvBatch
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.pictures import picture_of_frame
from oppo_actors.search.cells.base import Cells, DynamicCells, hashed, objective

CANDIDATES = 3_000
"""How many distinct downscalings a fit tries."""
LEAST_MEANS = 8, 10.5, 12
"""A candidate's width, height and depth are geometric. Their means are those of the best so far, but at least these."""
MAX_DRAWS = 100 * CANDIDATES  # A tiny picture has fewer candidates than a fit would try.


class Downscaling(NamedTuple):
    """The size of the shrunk picture, and its highest level."""

    width: int
    height: int
    depth: int


def downscaled(picture: np.ndarray, to: Downscaling) -> np.ndarray:
    """Shrink a grey uint8 picture by area, and map each rounded pixel p to ⌊depth × p / 255⌋."""
    height, width = picture.shape
    dtype = "float32" if 255 * picture.size < 2**24 else "float64"  # Either holds every partial sum exactly.
    sums = _overlaps(to.height, height, dtype) @ picture.astype(dtype) @ _overlaps(to.width, width, dtype).T
    return _levels(sums.astype(np.int64), picture.size, to.depth).astype(np.uint8)


class DownscaledSample:
    """Downscales many pictures at once, from their integral images, in a time that is independent of their size."""

    def __init__(self, pictures: np.ndarray) -> None:
        count, self._height, self._width = pictures.shape
        # Sums may wrap around, since only their differences are used. Doubled, those are below 511 × the pixels.
        self._dtype = np.uint32 if 511 * self._height * self._width < 2**32 else np.uint64
        self._integrals = np.zeros((self._height + 2, self._width + 2, count), self._dtype)
        inside = self._integrals[1:-1, 1:-1]
        inside[...] = pictures.transpose(1, 2, 0)
        np.cumsum(inside, axis=0, out=inside)
        np.cumsum(inside, axis=1, out=inside)

    def downscaled(self, to: Downscaling) -> np.ndarray:
        """Return what the function `downscaled` gives for each picture, as [height, width, N]."""
        rows, row_parts = np.divmod(np.arange(to.height + 1) * self._height, to.height)
        columns, column_parts = np.divmod(np.arange(to.width + 1) * self._width, to.width)
        # Between four corners of pixels, an integral image is bilinear.
        corners = np.zeros((to.height + 1, to.width + 1, self._integrals.shape[-1]), self._dtype)
        for row_step, row_weights in enumerate((to.height - row_parts, row_parts)):
            for column_step, column_weights in enumerate((to.width - column_parts, column_parts)):
                term = self._integrals[np.ix_(rows + row_step, columns + column_step)]
                term *= np.outer(row_weights, column_weights).astype(self._dtype)[:, :, None]
                corners += term
        sums = np.diff(np.diff(corners, axis=0), axis=1)
        return _levels(sums, self._height * self._width, to.depth)

    def objective(self, to: Downscaling) -> float:
        levels = self.downscaled(to).reshape(to.height * to.width, -1)
        factors = np.random.default_rng(0).integers(2**63, size=len(levels), dtype=np.uint64) * 2 + 1
        return objective(np.einsum("p,pn->n", factors, levels))  # The sum wraps around, and serves as a hash.


class DownscaledCells(Cells):
    """Cells of one fixed `Downscaling`. On Atari the picture is the last screen, and not the agent's frame."""

    def __init__(self, envs: EnvFactory, downscaling: Downscaling) -> None:
        self._env = envs.info
        self._downscaling = downscaling
        self.needs_frames = envs.screen_shape is None
        self._picture_part = next((part for part in envs.info.layout if part.is_picture), None)
        if envs.screen_shape is not None:
            self.view_shape: tuple[int, ...] = envs.screen_shape
        elif self._picture_part is not None:
            self.view_shape = self._picture_part.shape[1:]
        else:
            raise ValueError(f"cells cannot be downscale: {envs.label} shows no picture. Use state, or FILE.py:Name")

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int:
        return hashed(downscaled(self.view(envs, frame), self._downscaling).tobytes())

    def view(self, envs: EnvBatch, frame: np.ndarray) -> np.ndarray:
        if not self.needs_frames:
            return envs.screen(0)
        assert self._picture_part is not None
        if len(self._env.layout) > 1:
            frame = self._env.split(frame[None])[self._picture_part.name][0]
        return cv2.cvtColor(picture_of_frame(frame), cv2.COLOR_RGB2GRAY)


class DynamicDownscaledCells(DynamicCells, DownscaledCells):
    """Cells whose `Downscaling` is found by a random search."""

    view_dtype = "uint8"

    def __init__(self, envs: EnvFactory, first: Downscaling) -> None:
        DownscaledCells.__init__(self, envs, first)
        self.parameters = np.array(first)

    def view(self, envs: EnvBatch, frame: np.ndarray) -> np.ndarray:
        return DownscaledCells.view(self, envs, frame)

    def of_view(self, view: np.ndarray) -> int:
        return hashed(downscaled(view, Downscaling._make(self.parameters.tolist())).tobytes())

    def fitted(self, views: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sample = DownscaledSample(views)
        height, width = self.view_shape
        lowest = np.array([1, 1, 2])
        highest = np.array([max(width - 1, 1), max(height - 1, 1), 255])
        best = Downscaling._make(rng.integers(lowest, highest + 1).tolist())
        objectives: dict[Downscaling, float] = {}
        for _ in range(MAX_DRAWS):
            drawn = rng.geometric(1 / np.maximum(best, LEAST_MEANS))
            candidate = Downscaling._make(drawn.tolist())
            if candidate in objectives or (drawn < lowest).any() or (drawn > highest).any():
                continue
            objectives[candidate] = sample.objective(candidate)
            if objectives[candidate] > objectives.get(best, -1):
                best = candidate
            if len(objectives) == CANDIDATES:
                break
        return np.array(best)

    def metrics(self, cells: np.ndarray) -> dict[str, float]:
        return {
            f"cell_{name}": value for name, value in zip(Downscaling._fields, self.parameters.tolist(), strict=True)
        }


@lru_cache(maxsize=8)
def _overlaps(parts: int, pixels: int, dtype: str) -> np.ndarray:
    """Return how much of each pixel lies in each of `parts` equal parts, in units of 1 / `parts`: [parts, pixels]."""
    part_edges = np.arange(parts + 1)[:, None] * pixels
    pixel_edges = np.arange(pixels + 1) * parts
    overlaps = np.minimum(part_edges[1:], pixel_edges[1:]) - np.maximum(part_edges[:-1], pixel_edges[:-1])
    return overlaps.clip(min=0).astype(dtype)


def _levels(sums: np.ndarray, pixels: int, depth: int) -> np.ndarray:
    """Return the levels of shrunk pixels, given each one's value times the whole picture's number of `pixels`."""
    rounded = (2 * sums + pixels) // (2 * pixels)
    return depth * rounded // 255
