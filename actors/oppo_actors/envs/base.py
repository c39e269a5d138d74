"""This module defines the interface that every environment implements, and the record of its shapes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import cv2
import numpy as np

from oppo_actors.errors import BrokenRule

FRAME_SIZE = 84
IMAGE_STACK = 4
MAX_REWARD = float(np.finfo(np.float32).max)

Step = tuple[np.ndarray, float, bool, bool]
"""A step gives the frame, the raw reward, terminated and truncated. The next call may overwrite the frame."""


@dataclass(frozen=True)
class EnvInfo:
    """This describes an environment. `observation_shape`, `frame_shape`, `num_actions` and `has_images` are public."""

    kind: str
    frame_shape: tuple[int, ...]
    dtype: str
    num_actions: int
    frames_per_step: int = 1
    has_rooms: bool = False
    is_one_hot: bool = False
    """It is true if each observation is a state's one-hot code, so that states are few and can be counted exactly."""
    wrap_reward: float = -math.inf
    """A reward this low means that the game's score counter rolled over."""

    @property
    def has_images(self) -> bool:
        return len(self.frame_shape) == 2

    @property
    def stack(self) -> int:
        return IMAGE_STACK if self.has_images else 1

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.stack, *self.frame_shape) if self.has_images else self.frame_shape

    @property
    def frame_bytes(self) -> int:
        return int(np.prod(self.frame_shape)) * np.dtype(self.dtype).itemsize


class Env(ABC):
    """This is one environment. It owns no random generator: all its randomness comes from the one that it is handed."""

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def step(self, action: int, rng: np.random.Generator) -> Step: ...

    @abstractmethod
    def snapshot(self) -> bytes: ...

    @abstractmethod
    def restore(self, snapshot: bytes) -> None:
        """Continue exactly as the environment that gave the snapshot would."""

    def room(self) -> int:
        """Return the number of the room that the player is in. This is called only if `EnvInfo.has_rooms`."""
        raise NotImplementedError

    def position(self) -> int:
        """Return a number for the room and the player's square in it. This is called only if `EnvInfo.has_rooms`."""
        raise NotImplementedError

    def goal(self) -> float | None:
        """Return the mean reward of the cell that the agent stands on in the bandit tile, and None elsewhere."""
        return None

    def picture(self, frame: np.ndarray) -> np.ndarray:
        """Return an RGB picture with square pixels for a video, given the frame that the agent has just seen."""
        return cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB)

    def close(self) -> None:  # noqa: B027
        """Release the environment's resources. Only a Gymnasium environment has any."""


def checked_reward(reward: float, env: str) -> float:
    if not abs(reward) <= MAX_REWARD:
        raise BrokenRule(f"{env} gave a reward of {reward}; a reward must be finite, and fit in a float32")
    return reward


def shrink(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, (FRAME_SIZE, FRAME_SIZE), interpolation=cv2.INTER_AREA)
