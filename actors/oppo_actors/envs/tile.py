"""The bandit tile of Imagawa et al. 2019, section 4.1: a grid whose goals pay a Gaussian reward."""

import math
import struct

import numpy as np

from oppo_actors.envs.base import Env, EnvInfo, Step, checked_reward
from oppo_actors.envs.tile_map import MOVES, TileMap
from oppo_actors.settings import TileSettings


def tile_info(settings: TileSettings) -> EnvInfo:
    return EnvInfo("tile", (len(TileMap(settings.map).cells),), "uint8", len(MOVES))


class Tile(Env):
    """Observations are one-hot over the map's cells."""

    def __init__(self, settings: TileSettings) -> None:
        self._settings, self._map = settings, TileMap(settings.map)
        self._means = {"G": settings.high_mean, "g": settings.low_mean}
        self._frame = np.zeros(len(self._map.cells), np.uint8)
        self._cell = self._steps = 0

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self._steps = 0
        return self._go(self._map.starts[rng.integers(len(self._map.starts))])

    def step(self, action: int, rng: np.random.Generator) -> Step:
        self._steps += 1
        frame = self._go(self._map.moves[self._cell][action])
        mean = self._means.get(self._map.cells[self._cell])
        if mean is None:
            return frame, 0.0, False, self._steps >= self._settings.max_steps
        return frame, checked_reward(rng.normal(mean, math.sqrt(self._settings.variance)), "the tile"), True, False

    def goal(self) -> float:
        return self._means.get(self._map.cells[self._cell], 0.0)

    def snapshot(self) -> bytes:
        return struct.pack("<qq", self._cell, self._steps)

    def restore(self, snapshot: bytes) -> None:
        cell, self._steps = struct.unpack("<qq", snapshot)
        self._go(cell)

    def _go(self, cell: int) -> np.ndarray:
        self._frame[self._cell], self._frame[cell] = 0, 1
        self._cell = cell
        return self._frame
