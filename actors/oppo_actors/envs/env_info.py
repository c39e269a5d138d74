"""`EnvInfo`, the facts about an environment's observations and actions from which networks and bonuses are built."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from oppo_actors.envs.actions import ActionSpace, DiscreteActions

FRAME_SIZE = 84  # The side of an Atari frame.
MIN_IMAGE_SIDE = 36  # The smallest side that the Nature convolutions can read. A smaller picture counts as a grid.
NUM_TOKENS = 256  # A text's tokens are bytes.


class ObservationPart(NamedTuple):
    """One part of an observation: a vector [size], a picture [channels, height, width], or a text's tokens [size]."""

    name: str
    shape: tuple[int, ...]
    scale: float = 1.0  # The factor that brings a picture's values into [-1, 1].
    symbols: tuple[int, ...] = ()  # For a picture of codes and not of pixels, the number of codes in each channel.
    is_text: bool = False  # Whether it is a sentence's tokens, with zeros after the last.

    @property
    def is_vector(self) -> bool:
        return not (self.is_picture or self.is_text)

    @property
    def is_picture(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_image(self) -> bool:
        """Whether it is a large picture of pixels. Any other picture is a grid."""
        return self.is_picture and min(self.shape[1:]) >= MIN_IMAGE_SIDE and not self.symbols


@dataclass(frozen=True)
class EnvInfo:
    """What a network or a bonus is told about an environment. The environment's family states each field.

    An environment gives one frame at each step. An observation is the last `stack` frames, the oldest first.

    Public: `observation_shape`, `frame_shape`, `actions`, `num_actions`, `has_images`, `pixel_scale`, `symbols` and
    `split`.
    """

    kind: str  # The family's name.
    frame_shape: tuple[int, ...]
    """The shape of one frame of a stack: (84, 84) on Atari."""
    dtype: str
    actions: ActionSpace
    """The action space."""
    layout: tuple[ObservationPart, ...] = ()
    """The parts of an observation, after stacking. Several lie end to end in one vector.

    It may be left out if an observation is a single vector.
    """
    stack: int = 1
    has_atari_frames: bool = False
    """Whether a frame is a grey uint8 picture [84, 84], for which the papers' networks and the CPU kernels are made."""
    is_one_hot: bool = False
    """Whether each observation is a state's one-hot code, so that states are few and can be counted exactly."""
    frames_per_step: int = 1  # How many frames of the budget one step uses up.
    wrap_reward: float = -math.inf
    """A reward this low or lower is no penalty, but means that the game's score counter rolled over."""
    has_action_masks: bool = False
    """Whether the environment says at each step which actions are legal, and the run keeps to that."""

    def __post_init__(self) -> None:
        size = self.stack * math.prod(self.frame_shape)
        if not self.layout:
            if len(self.frame_shape) != 1:
                raise ValueError(f"frames of the shape {self.frame_shape} are no vectors, and so need a layout")
            object.__setattr__(self, "layout", (ObservationPart("observation", (size,)),))
        if sum(math.prod(part.shape) for part in self.layout) != size:
            raise ValueError(f"the layout {self.layout} does not hold {self.stack} frames of {self.frame_shape}")

    @property
    def num_actions(self) -> int:
        """How many actions there are to choose from. Only discrete actions have a number."""
        if not isinstance(self.actions, DiscreteActions):
            raise ValueError(f"num_actions is for discrete actions, and the environment has {self.actions}")
        return self.actions.count

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of an observation: (4, 84, 84) on Atari."""
        if len(self.layout) == 1:
            return self.layout[0].shape
        return (sum(math.prod(part.shape) for part in self.layout),)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize

    @property
    def mask_size(self) -> int:
        """How many entries an action mask has. It is 0 without masks."""
        return sum(self.actions.choices) if self.has_action_masks else 0

    @property
    def has_images(self) -> bool:
        """Whether an observation is one picture of pixels, [channels, height, width], of any size."""
        return len(self.layout) == 1 and self.layout[0].is_picture and not self.symbols

    @property
    def pixel_scale(self) -> float:
        """The factor that brings the pixels into [-1, 1] if the environment `has_images`, and otherwise 1."""
        return self.layout[0].scale if self.has_images else 1.0

    @property
    def symbols(self) -> tuple[int, ...]:
        """If an observation is one grid of codes, as MiniGrid's is, the number of codes in each channel."""
        return self.layout[0].symbols if len(self.layout) == 1 else ()

    @property
    def modality(self) -> Literal["images", "grids", "vectors"]:
        """The kind of observation, from which most defaults follow. Grids are symbols, or small pictures."""
        is_stacked_screen = self.has_images and self.stack > 1  # Shrinking a long one may have left a short side.
        if is_stacked_screen or any(part.is_image for part in self.layout):
            return "images"
        return "grids" if any(part.is_picture for part in self.layout) else "vectors"

    def without_text(self, frames: Any) -> Any:
        """Return frames [N, *frame_shape] with zeros for any text, so that a state is the same under every mission."""
        texts = [part.name for part in self.layout if part.is_text]
        if not texts:
            return frames
        blanked = frames * 1  # It copies an array and a tensor alike.
        entries = self.split(blanked)
        for name in texts:
            entries[name][:] = 0
        return blanked

    def split(self, observations: Any) -> dict[str, Any]:
        """Return the entries of a batch of `Dict` or `Tuple` observations, by their keys. Pictures are [N, C, H, W]."""
        flat = observations.reshape(len(observations), -1)
        entries = {}
        start = 0
        for part in self.layout:
            stop = start + math.prod(part.shape)
            entries[part.name] = flat[:, start:stop].reshape(-1, *part.shape)
            start = stop
        return entries
