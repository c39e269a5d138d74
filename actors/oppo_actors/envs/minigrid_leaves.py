"""The leaves of a MiniGrid observation, with the grid read as symbols however a wrapper has encoded it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from oppo_actors.envs.observations.leaves import Leaf, leaves_of, picture_axes
from oppo_actors.envs.observations.operations import ArgMax, NotSymbols, Reshape, Slice, Subtract
from oppo_actors.envs.wrappers import layers_of

_STATES = 4  # A door is open, closed or locked. In a view of the whole grid, the agent has one of four directions.
_NEED_COMPASS = "DirectionObsWrapper", "MoveActionWrapper", "SymbolicObsWrapper"
"""The wrappers with which the agent must be told which way it faces, as they show or act in the grid's directions."""


def is_mission(leaf: Leaf) -> bool:
    return type(leaf.space).__name__.endswith("MissionSpace")


def find_minigrid_wrapper(env: gymnasium.Env, name: str) -> Any:
    """Return the outermost layer that is an instance of the class `name` of `minigrid.wrappers`, or None."""
    from minigrid import wrappers

    return next((layer for layer in layers_of(env) if isinstance(layer, getattr(wrappers, name, ()))), None)


def native_leaves(env: gymnasium.Env) -> list[Leaf]:
    """Return the leaves for `pictures=native`. The mission is not among them, nor is the compass, as in the papers."""
    return _seen_leaves(env, with_compass=False)


def decoded_leaves(env: gymnasium.Env) -> list[Leaf]:
    """Return the leaves for `pictures=symbols`, which undoes what MiniGrid's wrappers do to the grid.

    A space does not tell codes from pixels, so the environment may be reset, to look at an observation.
    """
    first_observation = cache(lambda: env.reset(seed=0)[0])

    def decoded(leaf: Leaf) -> Leaf:
        if leaf.symbols:
            return leaf
        for candidate in _possible_decodings(env, leaf):
            with suppress(NotSymbols):
                if candidate.read(first_observation()).any():
                    return candidate
        return leaf

    needs_compass = any(find_minigrid_wrapper(env, name) for name in _NEED_COMPASS)
    return [decoded(piece) for leaf in _seen_leaves(env, needs_compass) for piece in _unflattened(env, leaf)]


def _seen_leaves(env: gymnasium.Env, with_compass: bool) -> list[Leaf]:
    """Return the leaves but the mission. A picture with the form of the task's view, or of its grid, holds symbols."""
    task: Any = env.unwrapped
    grid_shapes = (task.agent_view_size, task.agent_view_size, 3), (task.width, task.height, 3)
    leaves = []
    for leaf in leaves_of(env.observation_space):
        is_compass = leaf.path == ("direction",)
        if is_mission(leaf) or (is_compass and not with_compass):
            continue
        shape = leaf.space.shape or ()
        is_grid = shape[-3:] in grid_shapes and len(shape) < 5 and leaf.space.dtype == np.uint8
        leaves.append(_as_grid(leaf, _code_counts()) if is_grid else leaf)
    return leaves


def _code_counts() -> tuple[int, int, int]:
    """Return the number of objects, of colours and of states."""
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

    return len(OBJECT_TO_IDX), len(COLOR_TO_IDX), _STATES


def _as_grid(leaf: Leaf, symbols: tuple[int, ...]) -> Leaf:
    """Return the leaf as a grid [x, y, channels] of these symbols, or as a stack of such grids."""
    axes = (2, 0, 1) if len(leaf.shape) == 3 else (0, 3, 1, 2)
    grids = math.prod(leaf.shape[:-3])
    return replace(leaf, axes=axes, symbols=symbols * grids)


def _unflattened(env: gymnasium.Env, leaf: Leaf) -> list[Leaf]:
    """Split the vector of `FlatObsWrapper` into the image and the mission's letters. Any other leaf stays whole."""
    wrapper = find_minigrid_wrapper(env, "FlatObsWrapper")
    shape: tuple[int, ...] = leaf.space.shape or ()
    if wrapper is None or shape[-1:] != wrapper.observation_space.shape or len(shape) > 2:
        return [leaf]
    grid_shape = wrapper.env.observation_space["image"].shape
    grid_size = math.prod(grid_shape)
    image_shape = (*shape[:-1], *grid_shape)
    axes = picture_axes(spaces.Box(0, 255, image_shape, np.uint8))
    image = Leaf(leaf.path, leaf.space, axes, decoding=(Slice(0, grid_size), Reshape(image_shape)), label="image")
    mission = Leaf(leaf.path, leaf.space, decoding=(Slice(grid_size, shape[-1]),), label="mission")
    return [image, mission]


def _possible_decodings(env: gymnasium.Env, leaf: Leaf) -> Iterator[Leaf]:
    """Yield each way in which a leaf of this shape could hold a grid's symbols."""
    from minigrid.core.constants import STATE_TO_IDX

    if not isinstance(leaf.space, spaces.Box) or len(leaf.shape) not in (3, 4):
        return
    counts = _code_counts()
    objects, colours, _ = counts
    one_hot_sizes = objects, colours, len(STATE_TO_IDX)
    if leaf.shape[-1] == sum(one_hot_sizes):  # The planes of `OneHotPartialObsWrapper`.
        yield _as_grid(replace(leaf, decoding=(*leaf.decoding, ArgMax(one_hot_sizes))), counts)
    if leaf.space.high.max() < objects - 1:  # The space is too narrow for the objects' codes.
        return
    if leaf.shape[-1] == 3 and leaf.space.low.min() == -1 and find_minigrid_wrapper(env, "SymbolicObsWrapper"):
        # A cell holds its own coordinates, which never change, and then its object, or -1 if it is empty.
        yield _as_grid(replace(leaf, decoding=(*leaf.decoding, Slice(2, 3), Subtract(-1))), (objects + 1,))
    if leaf.shape[-1] == 3:  # The plain codes, in a view of another size or with another dtype.
        yield _as_grid(leaf, counts)
    if leaf.is_picture and leaf.picture_shape[0] % 3 == 0:  # The plain codes, channel-first or stacked.
        yield replace(leaf, symbols=counts * (leaf.picture_shape[0] // 3))
