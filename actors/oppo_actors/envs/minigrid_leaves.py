"""What an agent sees of a MiniGrid observation: the grid as symbols, however a wrapper has encoded it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from oppo_actors.envs.gymnasium_env import layers_of
from oppo_actors.envs.observations import (
    Leaf,
    NotSymbols,
    arg_max_operation,
    leaves_of,
    picture_axes,
    reshape_operation,
    slice_operation,
    subtract_operation,
    value_at,
)

_STATES = 4  # A door is open, closed or locked. In a view of the whole grid, the agent has one of four directions.
_NEED_COMPASS = "DirectionObsWrapper", "MoveActionWrapper", "SymbolicObsWrapper"
"""These wrappers show or act in the grid's own directions, and none of them tells which way the agent faces."""


def is_mission(leaf: Leaf) -> bool:
    return type(leaf.space).__name__.endswith("MissionSpace")


def own_wrapper(env: gymnasium.Env, name: str) -> Any:
    """Return the outermost layer that is the class `name` of `minigrid.wrappers`, or None."""
    from minigrid import wrappers

    return next((layer for layer in layers_of(env) if isinstance(layer, getattr(wrappers, name, ()))), None)


def native_leaves(env: gymnasium.Env) -> list[Leaf]:
    """Return the leaves for `pictures=native`. As in the papers, there is no mission and no compass.

    A picture holds symbols if it has the form of the task's own view, or of its whole grid.
    """
    leaves = leaves_of(env.observation_space)
    return [_with_own_symbols(env, leaf) for leaf in leaves if not (is_mission(leaf) or _is_compass(leaf))]


def decoded_leaves(env: gymnasium.Env) -> list[Leaf]:
    """Return the leaves for `pictures=symbols`, which undoes what MiniGrid's wrappers do to the grid.

    A space does not tell codes from pixels, so this may reset the environment to look at an observation.
    """
    needs_compass = any(own_wrapper(env, name) for name in _NEED_COMPASS)
    first_observation = cache(lambda: env.reset(seed=0)[0])

    def decoded(leaf: Leaf) -> Leaf:
        for candidate in _as_symbols(env, leaf):
            with suppress(NotSymbols):
                if candidate.read(value_at(leaf.path, first_observation())).any():
                    return candidate
        return leaf

    leaves = [leaf for leaf in leaves_of(env.observation_space) if not is_mission(leaf)]
    leaves = [_with_own_symbols(env, leaf) for leaf in leaves if needs_compass or not _is_compass(leaf)]
    return [piece if piece.symbols else decoded(piece) for leaf in leaves for piece in _unflattened(env, leaf)]


def _is_compass(leaf: Leaf) -> bool:
    return leaf.path == ("direction",)


def _code_counts() -> tuple[int, int, int]:
    """Return the number of objects, of colours and of states."""
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

    return len(OBJECT_TO_IDX), len(COLOR_TO_IDX), _STATES


def _with_own_symbols(env: gymnasium.Env, leaf: Leaf) -> Leaf:
    task: Any = env.unwrapped
    grids = (task.agent_view_size, task.agent_view_size, 3), (task.width, task.height, 3)
    shape = leaf.space.shape or ()
    if shape[-3:] in grids and len(shape) < 5 and leaf.space.dtype == np.uint8:
        return _channel_last(leaf, _code_counts())
    return leaf


def _channel_last(leaf: Leaf, symbols: tuple[int, ...]) -> Leaf:
    """Return the leaf as a grid [x, y, channels] of these symbols, or as a stack of such grids."""
    axes = (2, 0, 1) if len(leaf.shape) == 3 else (0, 3, 1, 2)
    return replace(leaf, axes=axes, symbols=symbols * math.prod(leaf.shape[:-3]))


def _unflattened(env: gymnasium.Env, leaf: Leaf) -> list[Leaf]:
    """Split the vector of `FlatObsWrapper` into the image and the mission's letters. Any other leaf stays whole."""
    wrapper = own_wrapper(env, "FlatObsWrapper")
    shape: tuple[int, ...] = leaf.space.shape or ()
    if wrapper is None or shape[-1:] != wrapper.observation_space.shape or len(shape) > 2:
        return [leaf]
    grid = wrapper.env.observation_space["image"].shape
    image_shape = (*shape[:-1], *grid)
    axes = picture_axes(spaces.Box(0, 255, image_shape, np.uint8))
    to_image = slice_operation(0, math.prod(grid)), reshape_operation(image_shape)
    to_mission = (slice_operation(math.prod(grid), shape[-1]),)
    return [
        Leaf(leaf.path, leaf.space, axes, decoding=to_image, label="image"),
        Leaf(leaf.path, leaf.space, decoding=to_mission, label="mission"),
    ]


def _as_symbols(env: gymnasium.Env, leaf: Leaf) -> Iterator[Leaf]:
    """Yield the ways in which a leaf of this shape could hold a grid's symbols."""
    from minigrid.core.constants import STATE_TO_IDX

    if not isinstance(leaf.space, spaces.Box) or len(leaf.shape) not in (3, 4):
        return
    objects, colours, _ = counts = _code_counts()
    one_hot_sizes = objects, colours, len(STATE_TO_IDX)
    if leaf.shape[-1] == sum(one_hot_sizes):
        yield _channel_last(replace(leaf, decoding=(*leaf.decoding, arg_max_operation(one_hot_sizes))), counts)
    if leaf.space.high.max() < objects - 1:
        return
    if leaf.shape[-1] == 3 and leaf.space.low.min() == -1 and own_wrapper(env, "SymbolicObsWrapper"):
        # A cell holds its own coordinates, which never change, and its object, or -1.
        to_objects = slice_operation(2, 3), subtract_operation(-1)
        yield _channel_last(replace(leaf, decoding=(*leaf.decoding, *to_objects)), (objects + 1,))
    if leaf.shape[-1] == 3:
        yield _channel_last(leaf, counts)
    if leaf.axes is not None and leaf.picture_shape[0] % 3 == 0:
        yield replace(leaf, symbols=counts * (leaf.picture_shape[0] // 3))
