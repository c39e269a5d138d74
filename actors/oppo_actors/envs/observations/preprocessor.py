"""The preprocessor, which checks each observation of a Gymnasium environment and turns it into a frame."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oppo_actors.envs.env_info import FRAME_SIZE, MIN_IMAGE_SIDE, ObservationPart
from oppo_actors.envs.observations.leaves import Leaf, is_one_screen
from oppo_actors.envs.observations.operations import (
    AsArray,
    Cast,
    Concatenate,
    Description,
    Flatten,
    Grey,
    Operation,
    Resize,
    Unreadable,
    apply_all,
    describe_all,
    rearrangement,
)
from oppo_actors.envs.observations.space_check import problem_with
from oppo_actors.errors import BrokenRule
from oppo_actors.settings import Pictures

SCREEN_STACK = 4  # How many frames `pictures=grey` and `pictures=stacked` stack.
MAX_STACKED_SIDE = 128  # `pictures=stacked` shrinks a larger screen to this, and keeps its proportions.


class FrameFormat(NamedTuple):
    """The fields of `EnvInfo` that follow from the preprocessing."""

    frame_shape: tuple[int, ...]
    dtype: str
    layout: tuple[ObservationPart, ...]
    stack: int = 1
    has_atari_frames: bool = False


class _Pipeline(NamedTuple):
    """A leaf, and the steps from its value to its share of the frame."""

    leaf: Leaf
    operations: list[Operation]


class Preprocessor:
    """A function from an observation to a frame, which can also describe the steps that it takes."""

    def __init__(self, env_name: str, leaves: list[Leaf], pictures: Pictures, is_one_hot: bool = False) -> None:
        """`leaves` are what the agent is to see. `is_one_hot` says that they hold only 0 and 1, and so fit in uint8."""
        for leaf in leaves:
            if not leaf.space.is_np_flattenable:
                raise ValueError(f"{env_name} has observations {leaf.space}, which have no fixed size")
        if pictures in ("grey", "stacked") and not is_one_screen(leaves):
            raise ValueError(
                f"pictures cannot be {pictures}: that takes one uint8 picture in grey or RGB, with sides of at least "
                f"{MIN_IMAGE_SIDE}, which {env_name} does not give; use native or flat"
            )
        self._env_name = env_name
        self._pipelines, self.format = _plan(leaves, pictures, is_one_hot)
        self._concatenate = Concatenate([[leaf.select, *operations] for leaf, operations in self._pipelines])
        self._cast = Cast(self.format.dtype)

    def __call__(self, observation: Any, strict: bool = False) -> np.ndarray:
        """Return the observation's frame, or raise `BrokenRule` if the observation does not fit its space.

        `strict` takes longer, and also refuses what breaks the space's contract but would do no harm here.
        """
        values = [self._run(pipeline, observation, strict) for pipeline in self._pipelines]
        joined = self._concatenate(values) if len(values) > 1 else values[0]
        frame = self._cast(joined).reshape(self.format.frame_shape)  # OpenCV drops the axis of a single channel.
        if frame.dtype != np.uint8 and not np.isfinite(frame).all():
            for pipeline, value in zip(self._pipelines, values, strict=True):
                if not np.isfinite(self._cast(value)).all():
                    raise self._error(pipeline.leaf, "that holds NaN or infinity, as a float32")
        return frame

    def describe(self) -> list[Description]:
        """Describe the steps of a call, apart from the last `Cast`, which an export describes for every family."""
        if len(self._pipelines) > 1:
            return [self._concatenate.describe()]
        leaf, operations = self._pipelines[0]
        return describe_all([leaf.select, *operations])

    def summary(self) -> str:
        """Say in one line how the observations are read, for the start-up lines."""
        leaves = ", ".join(pipeline.leaf.summary() for pipeline in self._pipelines)
        frames = self.format
        if len(frames.layout) > 1:
            return f"{leaves}, joined as {frames.dtype} {list(frames.frame_shape)}"
        part = frames.layout[0]
        if frames.stack > 1:
            conversion = ", made grey and resized" if frames.has_atari_frames else ""
            return f"{leaves}{conversion}; the last {frames.stack} are stacked as {list(part.shape)}"
        verb = "read as" if part.is_picture else "flattened to"
        return f"{leaves}, {verb} {frames.dtype} {list(part.shape)}"

    def _run(self, pipeline: _Pipeline, observation: Any, strict: bool) -> np.ndarray:
        leaf = pipeline.leaf
        try:
            value = leaf.select(observation)
        except (LookupError, TypeError):
            message = f"{self._env_name} gave an observation that lacks {leaf.name}, which its space has"
            raise BrokenRule(message) from None
        if problem := problem_with(leaf.space, value, strict, leaf.is_picture):
            raise self._error(leaf, problem)
        try:
            return apply_all(pipeline.operations, value)
        except Unreadable as error:
            raise self._error(leaf, str(error)) from None

    def _error(self, leaf: Leaf, problem: str) -> BrokenRule:
        where = f" at {leaf.name}" if leaf.path else ""
        return BrokenRule(f"{self._env_name} gave an observation{where} {problem}")


def _plan(leaves: list[Leaf], pictures: Pictures, is_one_hot: bool) -> tuple[list[_Pipeline], FrameFormat]:
    """Return the steps for each leaf, and the format of the frames that they give."""
    if pictures == "grey":
        return _plan_atari_frames(leaves[0])
    if pictures == "stacked":
        return _plan_stacked_screen(leaves[0])
    if pictures == "flat":
        leaves = [leaf.as_vector() for leaf in leaves]
    elif pictures == "unscaled":
        leaves = [replace(leaf, is_scaled=False) for leaf in leaves]
    if len(leaves) == 1 and leaves[0].is_picture:
        return _plan_picture(leaves[0])
    is_captioned = any(leaf.is_text for leaf in leaves) and all(leaf.fits_in_bytes for leaf in leaves)
    return _plan_vector(leaves, "uint8" if is_one_hot or is_captioned else "float32")


def _plan_atari_frames(screen: Leaf) -> tuple[list[_Pipeline], FrameFormat]:
    """Make a screen grey and resize it, as an Atari game's is."""
    channels, height, width = screen.picture_shape
    frame_shape = (FRAME_SIZE, FRAME_SIZE)
    operations = _to_opencv_layout(screen)
    if channels == 3:
        operations.append(Grey())
    if (height, width) != frame_shape:
        operations.append(Resize(*frame_shape))
    part = screen.part()._replace(shape=(SCREEN_STACK, *frame_shape))
    frames = FrameFormat(frame_shape, "uint8", (part,), SCREEN_STACK, has_atari_frames=True)
    return [_Pipeline(screen, operations)], frames


def _plan_stacked_screen(screen: Leaf) -> tuple[list[_Pipeline], FrameFormat]:
    """Keep a screen's colours, and shrink it only if it is large."""
    channels, *sides = screen.picture_shape
    zoom = min(MAX_STACKED_SIDE / max(sides), 1)
    height, width = (max(round(side * zoom), 1) for side in sides)
    frame_shape = (channels, height, width)
    if frame_shape == screen.picture_shape:
        operations = screen.operations
    else:
        operations = [*_to_opencv_layout(screen), Resize(height, width)]
        if channels == 3:
            operations += rearrangement((height, width, 3), (2, 0, 1), frame_shape, "RGB, rows, columns")
    part = screen.part()._replace(shape=(SCREEN_STACK * channels, height, width))
    return [_Pipeline(screen, operations)], FrameFormat(frame_shape, "uint8", (part,), SCREEN_STACK)


def _plan_picture(picture: Leaf) -> tuple[list[_Pipeline], FrameFormat]:
    """Keep one picture as it is, with its channels first."""
    frames = FrameFormat(picture.picture_shape, "uint8" if picture.fits_in_bytes else "float32", (picture.part(),))
    return [_Pipeline(picture, picture.operations)], frames


def _plan_vector(leaves: list[Leaf], dtype: str) -> tuple[list[_Pipeline], FrameFormat]:
    """Put all leaves end to end in one vector. `EnvInfo.split` gives the pictures among them their shapes again."""
    pipelines = []
    for leaf in leaves:
        operations = [*leaf.operations, Flatten()] if leaf.is_picture else leaf.operations
        pipelines.append(_Pipeline(leaf, operations))
    layout = tuple(leaf.part() for leaf in leaves)
    size = sum(math.prod(part.shape) for part in layout)
    return pipelines, FrameFormat((size,), dtype, layout)


def _to_opencv_layout(screen: Leaf) -> list[Operation]:
    """Return the steps from a screen's value to [height, width, RGB], or to [height, width] if it is grey."""
    assert screen.axes is not None
    channels, height, width = screen.picture_shape
    channels_last = (*screen.axes[-2:], *screen.axes[:-2])
    if channels == 3:
        steps = rearrangement(screen.shape, channels_last, (height, width, 3), "rows, columns, RGB")
    else:
        steps = rearrangement(screen.shape, channels_last, (height, width), "rows, columns")
    return [AsArray(screen.shape), *steps]
