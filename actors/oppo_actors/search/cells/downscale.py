"""Downscaled cells: the screen in grey, shrunk by area to a few pixels with a few levels each."""

from functools import cache
from types import ModuleType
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


class GreyPictures:
    """Gives the picture that is shrunk: a game's last screen, and elsewhere the frame's first picture."""

    def __init__(self, envs: EnvFactory) -> None:
        self.needs_frames = envs.screen_shape is None
        self._env = envs.info
        self._parts = [part for part in envs.info.layout if part.is_picture]
        if self.needs_frames and not self._parts:
            raise ValueError(f"cells cannot be downscale: {envs.label} shows no picture. Use state, or FILE.py:Name")
        self.shape: tuple[int, ...] = envs.screen_shape or self._parts[0].shape[1:]

    def of(self, envs: EnvBatch, frame: np.ndarray) -> np.ndarray:
        if not self.needs_frames:
            return envs.screen(0)
        if len(self._env.layout) > 1:
            frame = self._env.split(frame[None])[self._parts[0].name][0]
        return cv2.cvtColor(picture_of_frame(frame), cv2.COLOR_RGB2GRAY)


class DownscaledCells(Cells):
    """Cells of one fixed `Downscaling`."""

    def __init__(self, pictures: GreyPictures, downscaling: Downscaling) -> None:
        self.needs_frames = pictures.needs_frames
        self._pictures = pictures
        self._downscaling = downscaling

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int:
        return hashed(_shrinking().shrunk(self._pictures.of(envs, frame), *self._downscaling).tobytes())


class DynamicDownscaledCells(DynamicCells):
    """Cells whose `Downscaling` is found by a random search."""

    view_dtype = "uint8"

    def __init__(self, pictures: GreyPictures, first: Downscaling) -> None:
        self.needs_frames = pictures.needs_frames
        self.view_shape = pictures.shape
        self.parameters = np.array(first)
        self._pictures = pictures

    def view(self, envs: EnvBatch, frame: np.ndarray) -> np.ndarray:
        return self._pictures.of(envs, frame)

    def of_view(self, view: np.ndarray) -> int:
        return hashed(_shrinking().shrunk(view, *self.parameters.tolist()).tobytes())

    def fitted(self, views: np.ndarray, rng: np.random.Generator) -> np.ndarray:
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
            objectives[candidate] = objective(_shrinking().shrunk_hashes(views, *candidate))
            if objectives[candidate] > objectives.get(best, -1):
                best = candidate
            if len(objectives) == CANDIDATES:
                break
        return np.array(best)

    def metrics(self, cells: np.ndarray) -> dict[str, float]:
        width, height, depth = self.parameters.tolist()
        return {"cell_width": width, "cell_height": height, "cell_depth": depth}


@cache
def _shrinking() -> ModuleType:
    """Import the compiled loops only when they are needed, since checking settings should not load numba."""
    from oppo_actors.search.cells import shrinking

    return shrinking
