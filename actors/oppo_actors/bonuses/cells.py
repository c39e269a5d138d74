"""Cells: the discrete states in which the counting bonuses count visits. Each cell is known by a 64-bit hash."""

from dataclasses import dataclass
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.fitted_cells import PLAIN_WIDTH, FittedCells
from oppo_actors.bonuses.frame_keys import hashes
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import FRAME_SIZE, EnvInfo, ObservationPart
from oppo_actors.fields import Positive, Whole
from oppo_actors.rollout.transitions import Transitions

Side = Annotated[Whole, Field(ge=1, le=FRAME_SIZE, description="The side in pixels that an image is shrunk to.")]
Levels = Annotated[Whole, Field(ge=2, le=256, description="The grey levels that an image keeps.")]
BinWidth = Annotated[
    Positive | Literal["auto"] | None,
    Field(description="The width of a bin of real vectors, or `auto` to fit one to each entry."),
]
"""None stands for the environment's `default_bin_width`."""


def default_bin_width(env: EnvInfo) -> float | Literal["auto"]:
    """Return "auto" for control tasks with real vectors, and otherwise a width that keeps whole numbers apart."""
    is_control = not isinstance(env.actions, DiscreteActions)
    return "auto" if is_control and env.dtype == "float32" and env.modality != "images" else PLAIN_WIDTH


def unused_cell_settings(env: EnvInfo) -> dict[str, str]:
    """Return the settings of `Cells` that have no effect on this environment, each with the reason."""
    unused = {}
    if env.modality != "images":
        unused["bonus.side"] = unused["bonus.levels"] = "the observations are not images"
    if env.dtype != "float32" or all(part.is_image for part in env.layout):
        unused["bonus.bin_width"] = "the observations are not real vectors"
    return unused


@dataclass(frozen=True)
class Cells:
    """The rule that sorts an environment's frames into cells.

    An image is shrunk to `side` x `side`, with `levels` values in each channel. Real numbers are rounded to multiples
    of `bin_width`. One-hot states, symbols and small uint8 pictures are cells as they are.
    """

    env: EnvInfo
    side: int = 11
    levels: int = 8
    bin_width: float = PLAIN_WIDTH

    def observe(self, batch: Transitions) -> None:
        """Do nothing: unlike `FittedCells`, these do not depend on any play."""

    def keys_of(self, frames: Tensor) -> list[int]:
        """Return the hash of each frame's cell."""
        return hashes(self._cells(self.env.without_text(frames.cpu().numpy())))

    def _cells(self, frames: np.ndarray) -> np.ndarray:
        if self.env.has_atari_frames:
            return self._shrunk(frames).astype(np.uint16) * self.levels // 256
        if self.env.modality != "images":
            return self._rounded(frames)
        layout = self.env.layout
        pieces = self.env.split(frames).values() if len(layout) > 1 else [frames]
        cells = []
        for part, piece in zip(layout, pieces, strict=True):
            cell = self._coarse(piece, part) if part.is_image else self._rounded(piece)
            cells.append(cell.reshape(len(frames), -1))
        return np.concatenate(cells, axis=1)

    def _coarse(self, pictures: np.ndarray, part: ObservationPart) -> np.ndarray:
        small = self._shrunk(pictures.reshape(-1, *pictures.shape[-2:]))
        return np.floor(small * (part.scale * self.levels * 255 / 256)) + 0.0  # Adding 0 turns -0 into 0.

    def _shrunk(self, planes: np.ndarray) -> np.ndarray:
        return np.array([cv2.resize(plane, (self.side, self.side), interpolation=cv2.INTER_AREA) for plane in planes])

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            return values
        return np.rint(values / self.bin_width) + 0.0  # Adding 0 turns -0 into 0, whose bytes differ.


AnyCells = Cells | FittedCells


def cells_for(env: EnvInfo, side: int = 11, levels: int = 8, bin_width: BinWidth = None) -> AnyCells:
    """Return the cells that a bonus's settings describe. Let them `observe` the play."""
    if bin_width is None:
        bin_width = default_bin_width(env)
    if bin_width != "auto":
        return Cells(env, side, levels, bin_width)
    if env.modality == "images":
        raise ValueError("bonus.bin_width cannot be auto where the observations hold images; give a number")
    return FittedCells(env)
