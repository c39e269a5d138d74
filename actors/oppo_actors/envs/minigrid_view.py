"""MiniGrid spends most of a step copying and rotating grids to find the agent's view. This finds the same directly."""

from functools import partial
from typing import Any

import numpy as np

_FORWARD = (1, 0), (0, 1), (-1, 0), (0, -1)
_EMPTY = 1, 0, 0


def speed_up(task: Any) -> None:
    """Give a task the direct `gen_obs`, unless it has a way of its own to observe."""
    from minigrid.core.world_object import Wall
    from minigrid.minigrid_env import MiniGridEnv

    methods = "gen_obs", "gen_obs_grid", "get_view_exts"
    if all(getattr(getattr(task, name), "__func__", None) is getattr(MiniGridEnv, name) for name in methods):
        task.gen_obs = partial(_observation, task, Wall())


def _observation(task: Any, outside: Any) -> dict[str, Any]:
    if type(task.grid).__module__ != "minigrid.core.grid":
        return type(task).gen_obs(task)
    size, world, width, height = task.agent_view_size, task.grid.grid, task.grid.width, task.grid.height
    (dx, dy), middle, x, y = _FORWARD[task.agent_dir], size // 2, int(task.agent_pos[0]), int(task.agent_pos[1])
    codes = bytearray(size * size * 3)  # What is not seen stays 0.
    lit = [column == middle or task.see_through_walls for column in range(size)]
    for row in reversed(range(size)):  # From the agent's own row outwards.
        places = ((x - dy * across, y + dx * across) for across in range(-middle, middle + 1))
        cells = [world[j * width + i] if 0 <= i < width and 0 <= j < height else outside for i, j in places]
        ahead = lit if task.see_through_walls else _spread(lit, cells)
        if row == size - 1:
            cells[middle] = task.carrying
        for column, cell in enumerate(cells):
            if lit[column]:
                start = 3 * (column * size + row)
                codes[start : start + 3] = _EMPTY if cell is None else cell.encode()
        if not any(lit := ahead):
            break
        x, y = x + dx, y + dy
    image = np.frombuffer(codes, np.uint8).reshape(size, size, 3)
    return {"image": image, "direction": task.agent_dir, "mission": task.mission}


def _spread(lit: list[bool], cells: list[Any]) -> list[bool]:
    """Let sight spread along a row, to the right and then to the left. Return where it enters the next row."""
    ahead = [False] * len(lit)
    for step, columns in (1, range(len(lit) - 1)), (-1, range(len(lit) - 1, 0, -1)):
        for column in columns:
            if lit[column] and (cells[column] is None or cells[column].see_behind()):
                lit[column + step] = ahead[column + step] = ahead[column] = True
    return ahead
