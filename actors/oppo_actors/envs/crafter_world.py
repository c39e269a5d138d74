"""A compiled generator of Crafter's worlds. It gives the worlds of `crafter.worldgen`, from the same random draws.

Crafter's own calls its noise function from Python several times for each cell, and every episode needs a world.
"""

import math
from typing import Any

import numpy as np
from crafter import constants, objects
from opensimplex import OpenSimplex
from opensimplex.internals import _noise3

from oppo_actors.compiled import compiled

_WATER, _GRASS, _STONE, _PATH, _SAND, _TREE, _LAVA, _COAL, _IRON, _DIAMOND = (
    constants.materials.index(name) + 1  # Crafter keeps 0 for no material.
    for name in ("water", "grass", "stone", "path", "sand", "tree", "lava", "coal", "iron", "diamond")
)
_TUNNEL = 255  # A path on which skeletons may begin. It is known only while the world is made.
_COW = 1
_ZOMBIE = 2
_SKELETON = 3

_Tables = tuple[np.ndarray, np.ndarray]
"""The two permutations that fix a world's simplex noise."""


def generate_world(world: Any, player: Any) -> None:
    """Fill a world that holds only the player with its materials and its creatures."""
    simplex = OpenSimplex(seed=world.random.randint(0, 2**31 - 1))
    rng = np.random.Generator(world.random._bit_generator)  # It shares the world's stream, and numba can draw from it.
    tables = simplex._perm, simplex._perm_grad_index3
    materials, creatures = _layout(*world.area, *player.pos.tolist(), tables, rng)
    world._mat_map[:] = np.where(materials == _TUNNEL, _PATH, materials)
    for position in np.argwhere(creatures):
        creature = creatures[tuple(position)]
        if creature == _COW:
            world.add(objects.Cow(world, position))
        elif creature == _ZOMBIE:
            world.add(objects.Zombie(world, position, player))
        else:
            world.add(objects.Skeleton(world, position, player))


@compiled
def _layout(
    width: int, height: int, player_x: int, player_y: int, tables: _Tables, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's material, and its creature or 0. All materials are drawn before any creature."""
    materials = np.zeros((width, height), np.uint8)
    creatures = np.zeros((width, height), np.uint8)
    for x, y in np.ndindex(width, height):
        materials[x, y] = _material(x, y, math.sqrt((x - player_x) ** 2 + (y - player_y) ** 2), tables, rng)
    for x, y in np.ndindex(width, height):
        creatures[x, y] = _creature(materials[x, y], math.sqrt((x - player_x) ** 2 + (y - player_y) ** 2), rng)
    return materials, creatures


@compiled
def _material(x: int, y: int, distance: float, tables: _Tables, rng: np.random.Generator) -> int:
    """Return the material of a cell at this distance from the player, who begins in a clearing."""
    clearing = 1 / (1 + math.exp(-(4 - distance + 2 * _noise(x, y, 8, 3, tables))))
    if clearing > 0.5:
        return _GRASS
    wetness = _noise(x, y, 3, 15, tables) + 0.15 * _noise(x, y, 3, 5, tables) + 0.1 - 2 * clearing
    relief = (_noise(x, y, 0, 15, tables) + 0.3 * _noise(x, y, 0, 5, tables)) / 1.3
    altitude = relief - (4 * clearing + 0.3 * wetness)
    if altitude > 0.15:
        return _mountain_material(x, y, altitude, tables, rng)
    if 0.25 < wetness <= 0.35 and _noise(x, y, 4, 9, tables) > -0.2:
        return _SAND
    if wetness > 0.3:
        return _WATER
    return _TREE if _noise(x, y, 5, 7, tables) > 0 and rng.random() > 0.8 else _GRASS


@compiled
def _mountain_material(x: int, y: int, altitude: float, tables: _Tables, rng: np.random.Generator) -> int:
    if altitude > 0.3 and _noise(x, y, 6, 7, tables) > 0.15:
        return _PATH  # A cave.
    if _noise(2 * x, y / 5, 7, 3, tables) > 0.4 or _noise(x / 5, 2 * y, 7, 3, tables) > 0.4:
        return _TUNNEL
    if _noise(x, y, 1, 8, tables) > 0 and rng.random() > 0.85:
        return _COAL
    if _noise(x, y, 2, 6, tables) > 0.4 and rng.random() > 0.75:
        return _IRON
    if altitude > 0.18 and rng.random() > 0.994:
        return _DIAMOND
    return _LAVA if altitude > 0.3 and _noise(x, y, 6, 5, tables) > 0.35 else _STONE


@compiled
def _creature(material: int, distance: float, rng: np.random.Generator) -> int:
    if material not in (_GRASS, _SAND, _PATH, _TUNNEL):
        return 0
    if material == _GRASS and distance > 3 and rng.random() > 0.985:
        return _COW
    if distance > 10 and rng.random() > 0.993:
        return _ZOMBIE
    return _SKELETON if material == _TUNNEL and rng.random() > 0.95 else 0


@compiled
def _noise(x: float, y: float, layer: int, wavelength: int, tables: _Tables) -> float:
    """Return smooth noise in [-1, 1]. Each layer is another pattern."""
    return _noise3(x / wavelength, y / wavelength, layer, *tables)
