"""Splitting an observation space into its leaves, and telling the pictures among them from the vectors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from oppo_actors.envs.env_info import MIN_IMAGE_SIDE, ObservationPart
from oppo_actors.envs.observations.operations import (
    AsArray,
    AsSymbols,
    Flatten,
    GymnasiumFlatten,
    OneHot,
    Operation,
    Select,
    apply_all,
    rearrangement,
)
from oppo_actors.envs.observations.sentences import Sentence, Tokenize

_MAX_SCALED_BOUND = 2**24  # A larger bound only stands for "no bound", so networks do not divide by it.


@dataclass(frozen=True)
class Leaf:
    """A space that holds no others, such as one entry of a `Dict`, and how its values are read.

    A value becomes a vector, a picture [channels, height, width] or a text's tokens.
    """

    path: tuple[Any, ...]  # The keys and indices that lead to it through the observation's dicts and tuples.
    space: Any
    axes: tuple[int, ...] | None = None  # For a picture, the order of axes that puts the rows and the columns last.
    symbols: tuple[int, ...] = ()  # For a picture of codes, the number of codes in each channel.
    is_scaled: bool = True  # Whether networks divide a picture by its space's bound.
    decoding: tuple[Operation, ...] = ()  # The steps that undo a wrapper's encoding. `axes` refers to their result.
    label: str = ""  # A name for the result of `decoding`, if that is only a piece of the value.

    @property
    def name(self) -> str:
        return self.label or ".".join(map(str, self.path)) or "observation"

    @property
    def is_picture(self) -> bool:
        return self.axes is not None

    @property
    def is_text(self) -> bool:
        return isinstance(self.space, Sentence)

    @property
    def fits_in_bytes(self) -> bool:
        """Whether it is a text, or a picture that uint8 can hold."""
        return self.is_text or bool(self.symbols) or (self.is_picture and self.space.dtype in (np.uint8, np.bool_))

    @property
    def is_screen(self) -> bool:
        """Whether it is one large uint8 picture in grey or RGB. A screen shows no motion unless frames are stacked."""
        if not self.is_picture or self.symbols or self.space.dtype != np.uint8:
            return False
        channels, *sides = self.picture_shape
        is_already_stacked = len(self.shape) > 3
        return channels in (1, 3) and not is_already_stacked and min(sides) >= MIN_IMAGE_SIDE

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of a value after `decoding`."""
        shape = self.space.shape
        for operation in self.decoding:
            shape = operation.output_shape(shape)
        return shape

    @cached_property
    def picture_shape(self) -> tuple[int, int, int]:
        """A picture's channels, height and width. A stack of pictures has the channels of them all."""
        *channels, height, width = (self.shape[axis] for axis in self.axes or ())
        return math.prod(channels), height, width

    @cached_property
    def select(self) -> Select:
        """The step that takes this leaf's value from a whole observation."""
        return Select(self.path)

    @cached_property
    def operations(self) -> list[Operation]:
        """The steps from this leaf's value to a vector, or to a picture [channels, height, width]."""
        space = self.space
        if self.axes is not None:
            steps = [AsArray(space.shape), *self.decoding]
            steps += rearrangement(self.shape, self.axes, self.picture_shape, "channels first")
            return [*steps, AsSymbols(self.symbols)] if self.symbols else steps
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            steps = [AsArray(space.shape, space.dtype), *self.decoding]
            return steps if len(self.shape) == 1 else [*steps, Flatten()]
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return [OneHot(space)]
        return [Tokenize() if self.is_text else GymnasiumFlatten(space)]

    def read(self, observation: Any) -> np.ndarray:
        """Return this leaf's vector or picture. Raise `NotSymbols` if it should hold symbols, and does not."""
        return apply_all(self.operations, self.select(observation))

    def as_vector(self) -> "Leaf":
        """Return a leaf that reads the same space as plain numbers, even if it is a picture."""
        return Leaf(self.path, self.space)

    def part(self) -> ObservationPart:
        """Return what networks and bonuses are told of this leaf."""
        if self.is_text:
            return ObservationPart(self.name, (Tokenize.size,), is_text=True)
        if not self.is_picture:
            size = math.prod(self.shape) if self.decoding else int(spaces.flatdim(self.space))
            return ObservationPart(self.name, (size,))
        bound = max(abs(float(self.space.low.min())), abs(float(self.space.high.max())))
        scale = 1 / bound if self.is_scaled and 0 < bound < _MAX_SCALED_BOUND else 1.0
        return ObservationPart(self.name, self.picture_shape, scale, self.symbols)

    def summary(self) -> str:
        """Say what the leaf is, for the start-up lines."""
        return f"{self.name}: {self._kind_in_words()}" if self.path or self.label else self._kind_in_words()

    def _kind_in_words(self) -> str:
        if self.is_text:
            return f"a text, as tokens [{Tokenize.size}]"
        if isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            return f"{type(self.space).__name__} (one-hot)"
        if not isinstance(self.space, spaces.Box):
            return type(self.space).__name__
        shape = list(self.shape)
        if not self.is_picture:
            return f"a vector {shape}"
        if self.symbols:
            origin = f" decoded from {list(self.space.shape)}" if self.decoding else ""
            return f"a grid of symbols {shape}{origin}"
        scaling = "" if self.is_scaled else " (not scaled)"
        if len(shape) == 2:
            return f"a picture {shape}{scaling}"
        order = "channel-first" if self.axes == tuple(range(len(shape))) else "channel-last"
        return f"a {order} picture {shape}{scaling}"


def leaves_of(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """Yield a space's leaves, in the order in which Gymnasium flattens them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        entries = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, inner_space in entries:
            yield from leaves_of(inner_space, (*path, key))
    else:
        yield Leaf(path, space, picture_axes(space))


def is_one_screen(leaves: list[Leaf]) -> bool:
    return len(leaves) == 1 and leaves[0].is_screen


def picture_axes(space: spaces.Space) -> tuple[int, ...] | None:
    """Guess from its shape whether a space is a picture, or a stack of pictures, and where its channels are.

    Return the order of axes that puts the rows and the columns last, or None if it is no picture.
    """
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
        return None
    shape = space.shape
    axes = tuple(range(len(shape)))
    if len(shape) == 2:
        return axes if min(shape) >= _least_side_without_channels(space) else None
    first, middle, last = shape[-3:]
    is_channel_last = first == middle or (middle != last and last <= first)  # Sides are often equal, and channels few.
    if is_channel_last:
        *stack, rows, columns, channels = axes
        axes = (*stack, channels, rows, columns)
    return axes if min(shape[axis] for axis in axes[-2:]) >= 4 else None


def _least_side_without_channels(space: spaces.Box) -> float:
    """Return the least side at which a matrix counts as a picture, and not as a table or a few stacked vectors."""
    if space.dtype in (np.uint8, np.bool_):
        return 5
    return 16 if space.is_bounded() else math.inf
