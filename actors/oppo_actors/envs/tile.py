"""The bandit tile (Imagawa et al. 2019, section 4.1) is a grid world whose goals pay a Gaussian reward."""

import math
import struct
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import SingleEnvFactory
from oppo_actors.envs.measures import CELLS, FinalNumber, Measures, MeasureValue
from oppo_actors.envs.rewards import checked_reward
from oppo_actors.envs.single_env import Env, Step
from oppo_actors.envs.tile_map import DEFAULT_MAP, MOVES, TileMap
from oppo_actors.fields import Count, FileText, Flat, NonNegative, Real, Settings
from oppo_actors.sources import NO_SOURCES, Sources

MEASURES: Measures = {"goal": FinalNumber(), **CELLS}
"""`goal` is the mean reward of the cell on which an episode ends."""
_COLOURS = {".": (232, 232, 232), "#": (60, 60, 60), "S": (190, 205, 230), "G": (0, 140, 90), "g": (150, 215, 170)}
_AGENT_COLOUR = (213, 94, 0)
_HEAD = struct.Struct("<qq")
"""The start of a snapshot: the agent's cell and the episode's steps. The visited cells follow, if they are known."""


class TileSettings(Settings):
    """The settings `tile.*`. The goal `G` pays `high_mean` on average, and `g` pays `low_mean`."""

    map: Annotated[str, FileText(".#SGg "), AfterValidator(lambda text: TileMap(text).text)] = DEFAULT_MAP
    """The map: a file, its text, or a list of its rows."""
    high_mean: Real = 0.5
    """The mean reward of a `G`."""
    low_mean: Real = 0.3
    """The mean reward of a `g`."""
    variance: NonNegative = 0.5
    """The variance of a goal's reward."""
    max_steps: Count = 100
    """An episode's cap in steps."""


class TileFactory(SingleEnvFactory):
    """The family whose only member is `bandit_tile`."""

    kind = "tile"
    title = "bandit_tile"
    summary = "The OPPO paper's grid world, with a near goal and a better one further away"
    settings_type = TileSettings
    table_bytes_per_step = 1.0
    measures = MEASURES
    restores_quickly = True
    reading = "one-hot over the map's cells"
    action_meanings = "up", "right", "down", "left"
    recipe_note = "Observations are one-hot over all the map's cells, walls included, row by row."

    def __init__(self, name: str, settings: Mapping[str, Any], sources: Sources = NO_SOURCES) -> None:
        super().__init__(name, settings, sources)
        num_cells = len(TileMap(self.settings.map).cells)
        self.info = EnvInfo(self.kind, (num_cells,), "uint8", DiscreteActions(len(MOVES)), is_one_hot=True)

    @classmethod
    def names(cls) -> list[str]:
        return ["bandit_tile"]

    @classmethod
    def cell_map(cls, settings: Flat) -> list[str]:
        return settings["tile.map"].split()

    @classmethod
    def score_range(cls, name: str, settings: Flat) -> tuple[float, float] | None:
        """Return the range of the expected scores. One episode's noise may take it outside."""
        defaults = TileSettings()
        marks = settings.get("tile.map", defaults.map)
        goals = {
            "G": settings.get("tile.high_mean", defaults.high_mean),
            "g": settings.get("tile.low_mean", defaults.low_mean),
        }
        scores = [0.0, *(float(mean) for mark, mean in goals.items() if mark in marks)]
        return (min(scores), max(scores)) if any(scores) else None

    def unsupported_settings(self) -> dict[str, str]:
        return super().unsupported_settings() | {"env_kwargs.max_episode_steps": "set tile.max_steps"}

    def unused_settings(self) -> dict[str, str]:
        goals = {"tile.high_mean": "G", "tile.low_mean": "g"}
        absent = {key: f"the map has no {mark}" for key, mark in goals.items() if mark not in self.settings.map}
        return super().unused_settings() | absent

    def _make(self, index: int) -> Env:
        return Tile(self.settings)


class Tile(Env):
    """One bandit tile. Observations are one-hot over the map's cells, and reaching a goal ends the episode."""

    def __init__(self, settings: TileSettings) -> None:
        self._settings = settings
        self._map = TileMap(settings.map)
        self._width = len(self._map.text.split()[0])
        self._means = {"G": settings.high_mean, "g": settings.low_mean}
        self._frame = np.zeros(len(self._map.cells), np.uint8)
        self._cell = 0
        self._steps = 0
        self._visited: set[int] | None = set()  # None if the episode was restored from a snapshot that lists no cells.

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self._steps = 0
        self._visited = set()
        starts = self._map.starts
        return self._move_to(starts[rng.integers(len(starts))])

    def step(self, action: int, rng: np.random.Generator) -> Step:
        self._steps += 1
        frame = self._move_to(self._map.moves[self._cell][action])
        mean = self._means.get(self._map.cells[self._cell])
        if mean is None:
            return frame, 0.0, False, self._steps >= self._settings.max_steps
        reward = rng.normal(mean, math.sqrt(self._settings.variance))
        return frame, checked_reward(reward, "the tile"), True, False

    def final_measures(self) -> dict[str, MeasureValue]:
        goal = self._means.get(self._map.cells[self._cell], 0.0)
        return {"goal": goal, "cells": None if self._visited is None else sorted(self._visited)}

    def last_info(self) -> Mapping[str, Any]:
        """Return the cell's number, counted row by row, and its row and column."""
        return {"cell": self._cell, "position": divmod(self._cell, self._width)}

    def map_place(self) -> int:
        return self._cell

    def picture(self, frame: np.ndarray) -> np.ndarray:
        picture = np.array([[_COLOURS[mark] for mark in row] for row in self._map.text.split()], np.uint8)
        picture.reshape(-1, 3)[self._cell] = _AGENT_COLOUR
        return picture

    def snapshot(self) -> bytes:
        return _HEAD.pack(self._cell, self._steps) + np.array(sorted(self._visited or ()), "<u2").tobytes()

    def restore(self, snapshot: bytes) -> None:
        cell, self._steps = _HEAD.unpack_from(snapshot)
        self._visited = set(np.frombuffer(snapshot[_HEAD.size :], "<u2").tolist()) or None
        self._move_to(cell)

    def _move_to(self, cell: int) -> np.ndarray:
        self._frame[self._cell] = 0
        self._frame[cell] = 1
        self._cell = cell
        if self._visited is not None:
            self._visited.add(cell)
        return self._frame
