"""Crafter's own game, made reproducible and faster. It overrides private methods, so the extra pins Crafter's version.

The rules are untouched: every frame, reward and random draw is that of `crafter.Env`, once both list their creatures in
the same order.
"""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import crafter
import numpy as np
from crafter import engine

_BEYOND_THE_EDGE = 127  # The grey of cells outside the world.


class Game(crafter.Env):
    """`crafter.Env` with a seed for each episode, a fixed order of creatures, and a picture that changes nothing."""

    def __init__(self, area: int, view: int, size: int, reward: bool, length: int) -> None:
        super().__init__((area, area), view, size, reward, length, seed=0)
        self._local_view: Any = _TiledView(self._world, self._textures, self._local_view._grid)
        self._item_view: Any = _RememberedItems(self._textures, self._item_view._grid)

    @property
    def player(self) -> Any:
        return self._player

    def begin(self, seed: int) -> np.ndarray:
        """Begin the first episode of `crafter.Env(seed=seed)`, and return its first frame."""
        self._seed = seed
        self._episode = 0
        frame = self.reset()
        self._player.distance = partial(_distance, self._player)
        return frame

    def picture(self, side: int) -> np.ndarray:
        """Draw the present view. A night's noise comes from the world's generator, which is therefore put back."""
        state = self._world.random.get_state()
        picture = self.render(size=(side, side))
        self._world.random.set_state(state)
        return np.ascontiguousarray(picture)

    def _balance_chunk(self, chunk: Any, objs: Any) -> None:
        """Crafter removes a random member of a set, whose order follows memory addresses. Order it by position."""
        super()._balance_chunk(chunk, sorted(objs, key=lambda each: each.pos.tolist()))


def _distance(player: Any, target: Any) -> int:
    """The player's distance to every creature is taken at each step, and Python's integers are faster than NumPy's."""
    x, y = player.pos.tolist()
    other_x, other_y = getattr(target, "pos", target).tolist()
    return abs(other_x - x) + abs(other_y - y)


class _TiledView(engine.LocalView):
    """Draws the cells around the player from ready tiles, where Crafter blends each creature's texture at each step."""

    def __init__(self, world: Any, textures: Any, grid: np.ndarray) -> None:
        super().__init__(world, textures, grid)
        self._tiles: dict[tuple[int, str | None, int], np.ndarray] = {}

    def __call__(self, player: Any, unit: np.ndarray) -> np.ndarray:
        world = self._world
        side = int(unit[0])
        columns, rows = self._grid.tolist()
        left, top = (player.pos - self._offset).tolist()
        width, height = world.area
        canvas = np.full((columns, side, rows, side, 3), _BEYOND_THE_EDGE, np.uint8)
        for x in range(max(left, 0), min(left + columns, width)):
            for y in range(max(top, 0), min(top + rows, height)):
                occupant = world._objects[world._obj_map.item(x, y)]
                texture = None if occupant is None else occupant.texture
                canvas[x - left, :, y - top] = self._tile(world._mat_map.item(x, y), texture, side)
        lit = self._light(canvas.reshape(columns * side, rows * side, 3), world.daylight)
        return self._sleep(lit) if player.sleeping else lit

    def _tile(self, material: int, texture: str | None, side: int) -> np.ndarray:
        """Return the picture of a cell with this material's number, and with any creature's texture on top."""
        key = material, texture, side
        if key not in self._tiles:
            tile = np.zeros((side, side, 3), np.uint8)
            engine._draw(tile, (0, 0), self._textures.get(self._world._mat_names[material], (side, side)))
            if texture is not None:
                engine._draw_alpha(tile, (0, 0), self._textures.get(texture, (side, side)))
            self._tiles[key] = tile
        return self._tiles[key]

    def _vignette(self, shape: tuple[int, ...], stddev: float) -> np.ndarray:
        return _shared_vignette(shape, stddev)


@cache
def _shared_vignette(shape: tuple[int, ...], stddev: float) -> np.ndarray:
    """Return the mask of a night's noise. Crafter keeps it for ten environments, and an actor plays more in turn."""
    return engine.LocalView._vignette.__wrapped__(None, shape, stddev)


class _RememberedItems(engine.ItemView):
    """Draws the inventory only when it has changed."""

    _drawn_for: tuple[int, ...] = ()

    def __call__(self, inventory: Mapping[str, int], unit: np.ndarray) -> np.ndarray:
        key = (*inventory.values(), *unit.tolist())
        if key != self._drawn_for:
            self._canvas = super().__call__(inventory, unit)
            self._drawn_for = key
        return self._canvas
