"""MiniGrid's tasks (Chevalier-Boisvert et al. 2023): their ids, the cells that an episode visits, and their pictures.

They are members of the Gymnasium family. `minigrid_leaves.py` reads their observations.
"""

import hashlib
import importlib
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.measures import CELLS, MeasureValue
from oppo_actors.envs.minigrid_view import speed_up
from oppo_actors.envs.observations.preprocessor import Preprocessor

CELL_STRIDE = 256
"""The cell in column x and row y has the number x + 256 y."""
_PREFIXES = "minigrid-", "babyai-"
_ADDED_MULTI_ROOMS = (7, 4), (10, 4)  # Rooms, and their largest size, as in Raileanu and Rocktäschel 2020.


def is_minigrid_id(id_: str) -> bool:
    return id_.lower().startswith(_PREFIXES)


def register_for(id_: str) -> None:
    """Register MiniGrid's ids, and the MultiRoom tasks that papers add, if `id_` looks like one of them."""
    if not is_minigrid_id(id_):
        return
    try:
        importlib.import_module("minigrid")
    except ImportError as error:
        raise ValueError(f"{id_} needs MiniGrid: pip install 'oppo-dist[minigrid]' ({error})") from error
    for rooms, size in _ADDED_MULTI_ROOMS:
        added = f"MiniGrid-MultiRoom-N{rooms}-S{size}-v0"
        if added not in gymnasium.registry:
            kwargs = {"minNumRooms": rooms, "maxNumRooms": rooms, "maxRoomSize": size}
            gymnasium.register(added, "minigrid.envs:MultiRoomEnv", kwargs=kwargs)


def is_minigrid(env: gymnasium.Env) -> bool:
    """Return whether it is a MiniGrid task under any wrappers. A user's own subclass is one too."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


class MiniGridEnv(GymnasiumEnv):
    """Records the cells that an episode visits. A restore replays the episode, and so records them again."""

    measures = CELLS

    def __init__(self, env: gymnasium.Env, name: str, preprocessor: Preprocessor) -> None:
        super().__init__(env, name, preprocessor)
        speed_up(env.unwrapped)

    def final_measures(self) -> dict[str, MeasureValue]:
        return {"cells": sorted(self._cells)}

    def last_info(self) -> Mapping[str, Any]:
        """Add the agent's x and y and its direction, unless the task's own `info` has such keys."""
        task: Any = self._env.unwrapped
        return {"position": task.agent_pos, "direction": task.agent_dir, **super().last_info()}

    def map_place(self) -> int:
        task: Any = self._env.unwrapped
        return int(task.agent_pos[0]) + CELL_STRIDE * int(task.agent_pos[1])

    def grid_state(self) -> Any:
        """Return the agent's cell and direction, what it carries, and which doors are locked.

        Whether a door is open is left out. One step changes that, and it would double the states for each door.
        """
        task: Any = self._env.unwrapped
        carried = None if task.carrying is None else (str(task.carrying.type), str(task.carrying.color))
        doors = [bool(each.is_locked) for each in task.grid.grid if each and each.type == "door"]
        return self.map_place(), int(task.agent_dir), carried, doors

    def layout_of(self, level: int) -> bytes:
        """Many tasks have so few layouts that different seeds often give the same grid, start and mission."""
        self._begin(level)
        task: Any = self._env.unwrapped
        start = int(task.agent_pos[0]), int(task.agent_pos[1]), int(task.agent_dir), task.mission
        return hashlib.sha256(task.grid.encode().tobytes() + repr(start).encode()).digest()

    def picture(self, frame: np.ndarray) -> np.ndarray:
        task: Any = self._env.unwrapped
        return task.get_frame(tile_size=16)

    def _begin(self, seed: int) -> np.ndarray:
        self._cells: set[int] = set()
        return super()._begin(seed)

    def _observe(self, observation: Any) -> np.ndarray:
        self._cells.add(self.map_place())
        return super()._observe(observation)
