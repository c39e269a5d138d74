"""A faster `gen_obs` for MiniGrid, with the same observations.

MiniGrid spends most of a step copying and rotating grids to find the agent's view. Here the view's cells are read
straight from the task's grid.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np

_FORWARD = (1, 0), (0, 1), (-1, 0), (0, -1)  # One step ahead as (x, y), for each value of `agent_dir`.
_EMPTY = 1, 0, 0  # MiniGrid's codes for a cell that is seen and holds nothing.

_Row = tuple[bool, ...]  # One value for each cell of a row of the view.


def speed_up(task: Any) -> None:
    """Replace a task's `gen_obs` by the fast one, unless the task overrides a method that makes its observations."""
    from minigrid.core.world_object import Wall
    from minigrid.minigrid_env import MiniGridEnv

    methods = "gen_obs", "gen_obs_grid", "get_view_exts"
    if all(getattr(getattr(task, name), "__func__", None) is getattr(MiniGridEnv, name) for name in methods):
        task.gen_obs = partial(_observation, task, Wall())


def _observation(task: Any, outside: Any) -> dict[str, Any]:
    """Return what `MiniGridEnv.gen_obs` returns. `outside` is the object that is seen beyond the grid's edges."""
    if type(task.grid).__module__ != "minigrid.core.grid":  # Another class of grid may have other rules of sight.
        return type(task).gen_obs(task)
    size = task.agent_view_size
    middle = size // 2
    dx, dy = _FORWARD[task.agent_dir]
    x, y = map(int, task.agent_pos)  # The grid's cell in the middle of the view's current row.
    codes = bytearray(size * size * 3)  # A cell that is not seen keeps the code 0.
    visible = tuple([column == middle or task.see_through_walls for column in range(size)])
    for row in reversed(range(size)):  # From the agent's own row outwards.
        cells = _cells_across(task.grid, x, y, -dy, dx, middle, outside)
        if task.see_through_walls:
            visible_ahead = visible
        else:
            is_clear = tuple([cell is None or cell.see_behind() for cell in cells])
            visible, visible_ahead = _spread_sight(visible, is_clear)
        if row == size - 1:
            cells[middle] = task.carrying
        for column, cell in enumerate(cells):
            if visible[column]:
                start = 3 * (column * size + row)
                codes[start : start + 3] = _EMPTY if cell is None else cell.encode()
        if not any(visible_ahead):
            break
        visible = visible_ahead
        x += dx
        y += dy
    image = np.frombuffer(codes, np.uint8).reshape(size, size, 3)
    return {"image": image, "direction": task.agent_dir, "mission": task.mission}


def _cells_across(grid: Any, x: int, y: int, dx: int, dy: int, reach: int, outside: Any) -> list[Any]:
    """Return the line of cells that runs in steps of (dx, dy), from `reach` steps before (x, y) to as many after it."""
    width = grid.width
    height = grid.height
    reach_x = reach * abs(dx)
    reach_y = reach * abs(dy)
    if reach_x <= x < width - reach_x and reach_y <= y < height - reach_y:  # The whole line lies inside the grid.
        stride = abs(dy * width + dx)
        middle = y * width + x
        cells: list[Any] = grid.grid[middle - reach * stride : middle + reach * stride + 1 : stride]
        return cells if dx + dy > 0 else cells[::-1]
    places = [(x + dx * step, y + dy * step) for step in range(-reach, reach + 1)]
    return [grid.grid[j * width + i] if 0 <= i < width and 0 <= j < height else outside for i, j in places]


@lru_cache(2**14)
def _spread_sight(visible_from_behind: _Row, is_clear: _Row) -> tuple[_Row, _Row]:
    """Spread sight along one row, to the right and then to the left, as MiniGrid does.

    Return which cells of this row are then visible, and which cells of the next row are visible from it.
    """
    visible = list(visible_from_behind)
    visible_ahead = [False] * len(visible)
    rightwards = range(len(visible) - 1)
    leftwards = range(len(visible) - 1, 0, -1)
    for columns in rightwards, leftwards:
        step = columns.step
        for column in columns:
            if visible[column] and is_clear[column]:
                visible[column + step] = visible_ahead[column + step] = visible_ahead[column] = True
    return tuple(visible), tuple(visible_ahead)
