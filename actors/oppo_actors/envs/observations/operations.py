"""The steps of preprocessing. Each is one object that both transforms a value and describes how.

An exported policy lists the descriptions, so that someone without oppo-dist can give it the same frames.
`docs/reference/formats.md` documents each `op`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

Description = dict[str, Any]
"""One step as JSON: its name `op`, its arguments, and a `text` that says the same in words."""


def description(op: str, text: str, **arguments: Any) -> Description:
    return {"op": op, **arguments, "text": text}


class Unreadable(ValueError):
    """A step cannot take a value. The message continues the words "an observation"."""


class NotSymbols(Unreadable):
    """A value that should hold a grid's symbols does not."""


class Operation(ABC):
    """One step of preprocessing."""

    @abstractmethod
    def __call__(self, x: Any) -> Any: ...

    @abstractmethod
    def describe(self) -> Description | None:
        """Return the step's description, or None if the step changes no value that fits its space."""

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape that the step gives an array of this shape."""
        return self(np.zeros(shape)).shape


def apply_all(operations: Iterable[Operation], x: Any) -> Any:
    for operation in operations:
        x = operation(x)
    return x


def describe_all(operations: Iterable[Operation]) -> list[Description]:
    descriptions = (operation.describe() for operation in operations)
    return [each for each in descriptions if each is not None]


@dataclass(frozen=True)
class Select(Operation):
    """Take one entry of an observation, by the keys and indices that lead to it through dicts and tuples."""

    path: tuple[Any, ...]

    def __call__(self, x: Any) -> Any:
        for key in self.path:
            x = x[key]
        return x

    def describe(self) -> Description | None:
        if not self.path:
            return None
        keys = "".join(f"[{key!r}]" for key in self.path)
        return description("select", f"Take observation{keys}.", path=list(self.path))


@dataclass(frozen=True)
class AsArray(Operation):
    """Make an array of a value, which an environment may give as a list, or with a spare axis of size 1."""

    shape: tuple[int, ...]
    dtype: np.dtype | None = None  # None keeps the value's own.

    def __call__(self, x: Any) -> np.ndarray:
        return np.asarray(x, self.dtype).reshape(self.shape)

    def describe(self) -> None:
        return None


@dataclass(frozen=True)
class Transpose(Operation):
    """Reorder an array's axes."""

    axes: tuple[int, ...]
    result: tuple[int, ...]  # The shape that it gives.
    meaning: str = ""  # What the result's axes are, in words.

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.axes)

    def describe(self) -> Description:
        result = _shape_in_words(self.result, self.meaning)
        text = f"Reorder its axes with np.transpose(x, {self.axes}), which gives {result}."
        return description("transpose", text, axes=list(self.axes))


@dataclass(frozen=True)
class Reshape(Operation):
    """Give an array another shape."""

    shape: tuple[int, ...]
    meaning: str = ""  # What the result's axes are, in words.

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)

    def describe(self) -> Description:
        text = f"Reshape it to {_shape_in_words(self.shape, self.meaning)}."
        return description("reshape", text, shape=list(self.shape))


@dataclass(frozen=True)
class Flatten(Operation):
    """Make a vector of an array."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.ravel()

    def describe(self) -> Description:
        return description("reshape", "Flatten it, with the last axis running fastest.", shape=[-1])


@dataclass(frozen=True)
class Slice(Operation):
    """Take a range of the last axis."""

    start: int
    stop: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x[..., self.start : self.stop]

    def describe(self) -> Description:
        return description("slice", f"Take x[..., {self.start}:{self.stop}].", start=self.start, stop=self.stop)


@dataclass(frozen=True)
class Subtract(Operation):
    """Subtract a number from each entry."""

    value: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x - self.value

    def describe(self) -> Description:
        return description("subtract", f"Subtract {self.value} from each entry.", value=self.value)


@dataclass(frozen=True)
class ArgMax(Operation):
    """Decode the one-hot codes that lie end to end on the last axis. It raises `NotSymbols` if one is not one-hot."""

    sizes: tuple[int, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        codes = np.split(x, np.cumsum(self.sizes)[:-1], axis=-1)
        for code in codes:
            if (np.count_nonzero(code, axis=-1) != 1).any() or (code.sum(-1) != 1).any():
                raise NotSymbols("whose planes are not one-hot; pictures=unscaled reads them as they are")
        return np.stack([code.argmax(-1) for code in codes], axis=-1)

    def describe(self) -> Description:
        sizes = list(self.sizes)
        text = f"Split its last axis into one-hot codes of the sizes {sizes}, and replace each by the index of its 1."
        return description("arg_max", text, sizes=sizes)

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], len(self.sizes))


class AsSymbols(Operation):
    """Make a grid [channels, height, width] uint8. It raises `NotSymbols` for a value that is not one of the codes."""

    def __init__(self, symbols: tuple[int, ...]) -> None:
        """`symbols` is the number of codes in each channel."""
        self._limits = np.array(symbols, np.uint8).reshape(-1, 1, 1)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        codes = x.astype(np.uint8, copy=False)
        cast_changed_a_value = codes is not x and (codes != x).any()
        if cast_changed_a_value or (codes >= self._limits).any():
            raise NotSymbols("with codes that are not MiniGrid's; pictures=flat reads them as numbers")
        return codes

    def describe(self) -> None:
        return None


@dataclass(frozen=True)
class OneHot(Operation):
    """Encode each number of a `Discrete` or a `MultiDiscrete` space as a one-hot vector, and join the vectors."""

    space: spaces.Discrete | spaces.MultiDiscrete

    def __call__(self, x: Any) -> np.ndarray:
        if isinstance(self.space, spaces.Discrete):
            x = int(np.asarray(x).item())
        return np.asarray(spaces.flatten(self.space, x))

    def describe(self) -> Description:
        sizes = np.ravel(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec).tolist()
        starts = np.ravel(self.space.start).tolist()
        text = f"Make each number one-hot, and join the codes. Their sizes are {sizes}, and they count from {starts}."
        return description("one_hot", text, sizes=sizes, starts=starts)


@dataclass(frozen=True)
class GymnasiumFlatten(Operation):
    """Flatten a value of a rarer space, such as `Text`, in Gymnasium's way."""

    space: spaces.Space

    def __call__(self, x: Any) -> np.ndarray:
        return np.asarray(spaces.flatten(self.space, x))

    def describe(self) -> Description:
        return description("gymnasium_flatten", "Flatten it with gymnasium.spaces.flatten(its space, x).")


@dataclass(frozen=True)
class MaxPool(Operation):
    """Take the brighter of an Atari game's last two screens at each pixel, since some sprites flicker."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x[0], x[1])

    def describe(self) -> Description:
        text = "Take each pixel's maximum over the last 2 of those screens. After a reset, take its one screen."
        return description("max_pool", text, frames=2)


@dataclass(frozen=True)
class Grey(Operation):
    """Turn a picture [height, width, RGB] into a grey one [height, width]."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(np.ascontiguousarray(x, np.uint8), cv2.COLOR_RGB2GRAY)

    def describe(self) -> Description:
        return description("grey", "Make it grey, with cv2.cvtColor(x, cv2.COLOR_RGB2GRAY).")


@dataclass(frozen=True)
class Resize(Operation):
    """Resize a picture [height, width] or [height, width, RGB]."""

    height: int
    width: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return cv2.resize(np.ascontiguousarray(x, np.uint8), (self.width, self.height), interpolation=cv2.INTER_AREA)

    def describe(self) -> Description:
        call = f"cv2.resize(x, ({self.width}, {self.height}), interpolation=cv2.INTER_AREA)"
        text = f"Resize all of it, still as uint8, with {call}."
        return description("resize", text, height=self.height, width=self.width)


@dataclass(frozen=True)
class Divide(Operation):
    """Divide an array by a number, in float32."""

    divisor: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.divide(x, self.divisor, dtype=np.float32)

    def describe(self) -> Description:
        return description("divide", f"Divide it by {self.divisor}, in float32.", divisor=self.divisor)


@dataclass(frozen=True)
class Concatenate(Operation):
    """Join a list of vectors end to end."""

    parts: Sequence[Sequence[Operation]]  # For each vector, the steps that made it from the observation.

    def __call__(self, x: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(x)

    def describe(self) -> Description:
        parts = [describe_all(part) for part in self.parts]
        return description("concatenate", "Join these vectors end to end, in this order:", parts=parts)


@dataclass(frozen=True)
class Cast(Operation):
    """Copy a value into a new array of the frames' dtype."""

    dtype: str

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.array(x, self.dtype)

    def describe(self) -> Description:
        return description("cast", f"Make it {self.dtype}, with its values as they are.", dtype=self.dtype)


def rearrangement(
    shape: tuple[int, ...], axes: tuple[int, ...], result: tuple[int, ...], meaning: str
) -> list[Operation]:
    """Return the steps of `x.transpose(axes).reshape(result)` for an `x` of this shape, less any that change nothing.

    `meaning` says in words what the result's axes are.
    """
    transposed = tuple(shape[axis] for axis in axes)
    steps: list[Operation] = []
    if list(axes) != sorted(axes):
        steps.append(Transpose(axes, transposed, meaning if transposed == result else ""))
    if transposed != result:
        steps.append(Reshape(result, meaning))
    return steps


def _shape_in_words(shape: tuple[int, ...], meaning: str) -> str:
    return f"{list(shape)} ({meaning})" if meaning else str(list(shape))
