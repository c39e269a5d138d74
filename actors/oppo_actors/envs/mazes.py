"""The PointMaze and AntMaze tasks of Gymnasium-Robotics: their maps, and the cells that an episode visits.

They are members of the Gymnasium family. Reports draw their maps, so nothing here needs the extra `mujoco`.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.measures import CELLS, FinalNumber, Measures, MeasureValue
from oppo_actors.envs.observations.preprocessor import Preprocessor
from oppo_actors.fields import Flat

MEASURES: Measures = {"success": FinalNumber(), **CELLS}
"""`success` is 1 if the episode has reached a goal, and otherwise 0."""
GOAL_RADIUS = 0.45  # Gymnasium-Robotics pays a sparse reward within this distance of the goal.

_ID = re.compile(r"(gymnasium_robotics:)?(Point|Ant)Maze_(?P<map>UMaze|Open|Medium|Large)(_Diverse_GR?)?(Dense)?-v\d+")
_WALLS = {
    "UMaze": "##### #...# ###.# #...# #####",
    "Open": "####### #.....# #.....# #.....# #######",
    "Medium": "######## #..##..# #..#...# ##...### #..#...# #.#..#.# #...#..# ########",
    "Large": (
        "############ #....#.....# #.##.#.#.#.# #......#...# #.####.###.# #..#.#.....# ##.#.#.#.### #..#...#...# "
        "############"
    ),
}
"""The rows of each map that an id names."""
_WALL = 1
_FLOOR = 0
_START = "r"
_GOAL = "g"
_START_OR_GOAL = "c"
_MARKS: dict[int | str, str] = {_WALL: "#", _FLOOR: ".", _START: "S", _GOAL: "G", _START_OR_GOAL: "."}
"""From each value in the argument `maze_map` to its mark in `EnvFactory.cell_map`."""


def is_maze_id(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def cell_map(settings: Flat) -> list[str] | None:
    """Return the rows of a maze's map, or None if a run with these settings plays no maze."""
    match = _ID.fullmatch(settings["env"])
    if match is None:
        return None
    if rows := settings.get("env_kwargs.maze_map"):
        return ["".join(_MARKS.get(cell, ".") for cell in row) for row in rows]
    return _WALLS[match["map"]].split()


def score_range(name: str, settings: Flat) -> tuple[float, float] | None:
    """Return the worst and the best score of a maze whose episode ends with its one reward, and otherwise None."""
    reward_type = settings.get("env_kwargs.reward_type", "dense" if "Dense" in name else "sparse")
    ends_at_goal = not settings.get("env_kwargs.continuing_task", True)
    return (0.0, 1.0) if reward_type == "sparse" and ends_at_goal else None


def check_arguments(kwargs: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a `maze_map` that Gymnasium-Robotics would misread, or in which it would hang."""
    if "maze_map" not in kwargs:
        return
    rows = kwargs["maze_map"]
    key = "env_kwargs.maze_map"
    is_table = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    if not is_table or len({len(row) for row in rows}) != 1:
        raise ValueError(f"{key} should be a list of rows, each a list of the same length")
    cells = [cell for row in rows for cell in row]
    for cell in cells:
        if cell not in list(_MARKS):
            raise ValueError(
                f"{key} holds {cell!r:.20}, but a cell is 1 (a wall), 0 (floor), r (a start), g (a goal) or c (either)"
            )
    # A reset draws starts until one differs from the goal. Floor stands in for a kind of cell that the map lacks.
    starts = {index for index, cell in enumerate(cells) if cell in (_START, _START_OR_GOAL)}
    goals = {index for index, cell in enumerate(cells) if cell in (_GOAL, _START_OR_GOAL)}
    floor = {index for index, cell in enumerate(cells) if cell == _FLOOR}
    starts = starts or floor
    goals = goals or floor
    if not goals or any(starts <= {goal} for goal in goals):
        raise ValueError(f"{key} needs a goal, and for each goal a start in another cell")


def describe_goal(env: gymnasium.Env) -> str:
    """Return the start-up line that says what happens at the goal, which a maze's id does not tell."""
    task: Any = env.unwrapped
    if not task.continuing_task:
        return "an episode ends at the goal"
    return "an episode goes on at the goal, and keeps paying; env_kwargs.continuing_task=false would end it there"


class MazeEnv(GymnasiumEnv):
    """Records an episode's cells, and whether it succeeds. A restore replays the episode, and so records them again."""

    measures = MEASURES

    def __init__(self, env: gymnasium.Env, name: str, preprocessor: Preprocessor) -> None:
        super().__init__(env, name, preprocessor)
        task: Any = env.unwrapped
        self._task = task
        self._maze = task.maze
        self._cell = 0, 0

    def final_measures(self) -> dict[str, MeasureValue]:
        return {"success": float(self._has_succeeded), "cells": sorted(self._visited)}

    def last_info(self) -> Mapping[str, Any]:
        """Add the row and the column of the agent's cell."""
        return {"position": self._cell, **super().last_info()}

    def map_place(self) -> int | None:
        """A map with no wall around it can be left."""
        row, column = self._cell
        is_on_map = 0 <= row < self._maze.map_length and 0 <= column < self._maze.map_width
        return row * self._maze.map_width + column if is_on_map else None

    def _begin(self, seed: int) -> np.ndarray:
        self._visited: set[int] = set()
        self._has_succeeded = False
        self._goal: list[float] | None = None
        return super()._begin(seed)

    def _observe(self, observation: Any) -> np.ndarray:
        maze = self._maze
        x, y = self._task.data.qpos[:2].tolist()
        row = math.floor((maze.y_map_center - y) / maze.maze_size_scaling)
        column = math.floor((x + maze.x_map_center) / maze.maze_size_scaling)
        self._cell = row, column
        if (place := self.map_place()) is not None:
            self._visited.add(place)
        # The goal is the one from before the step, since a step that reaches it may draw another.
        if self._goal is not None and math.dist((x, y), self._goal) <= GOAL_RADIUS:
            self._has_succeeded = True
        self._goal = self._task.goal.tolist()
        return super()._observe(observation)
