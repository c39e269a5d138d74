"""The Gymnasium wrappers that ship with oppo-dist. In `env_wrappers`, each may be given by its bare name."""

import zlib
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from oppo_actors.envs.minigrid import is_minigrid
from oppo_actors.envs.minigrid_leaves import decoded_leaves
from oppo_actors.envs.observations.leaves import Leaf, leaves_of

__all__ = ["NoisyTV"]


class NoisyTV(gymnasium.Wrapper):
    """A noisy television (Burda et al. 2018): fresh noise in the top left corner of each picture that the agent sees.

    Nothing can predict the noise, so a bonus that pays for surprise never tires of it. Pixels get uniform noise, and
    MiniGrid's symbols get balls of random colours. The world and its rewards stay as they are.

    `size` is the share of each side that the screen covers. With `action`, that action is the remote control: the
    screen shows only right after it, so that the agent can choose to watch. Without one, it is always on.
    `info["tv_share"]` is the share of the episode's steps on which it was on.
    """

    paints_observations = True  # So a wrapper outside it must not make the observations anew.

    def __init__(self, env: gymnasium.Env, size: float = 0.3, action: int | None = None) -> None:
        super().__init__(env)
        if isinstance(size, bool) or not 0 < size <= 1:
            raise ValueError(f"NoisyTV's size is a share of the picture's side, above 0 and at most 1, and not {size}")
        if action is not None and not (isinstance(env.action_space, spaces.Discrete) and action in env.action_space):
            raise ValueError(f"NoisyTV's action must be one of the discrete actions, and those are {env.action_space}")
        self._size = size
        self._remote = action
        self._pictures = _pictures_of(env)
        # The noise follows from a checksum of the seed and the actions so far. Drawing it from the environment's
        # generator would change the world, and the seed alone would give the same noise whenever a level comes again.
        self._history = 0
        self._steps = 0
        self._steps_watched = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._history = zlib.crc32(str(seed).encode())
        self._steps = 0
        self._steps_watched = 0
        return self._with_noise(observation) if self._remote is None else observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._history = zlib.crc32(np.asarray(action, np.float64).tobytes(), self._history)
        self._steps += 1
        if self._remote is None or action == self._remote:
            self._steps_watched += 1
            observation = self._with_noise(observation)
        return observation, reward, terminated, truncated, {**info, "tv_share": self._steps_watched / self._steps}

    def _with_noise(self, observation: Any) -> Any:
        rng = np.random.default_rng(self._history)
        for leaf in self._pictures:
            picture = np.array(leaf.select(observation))
            screen = self._screen_in(picture, leaf)
            if leaf.symbols:
                _draw_balls(screen, rng)
            else:
                low = self._screen_in(leaf.space.low, leaf)
                high = self._screen_in(leaf.space.high, leaf)
                screen[...] = _static(low, high, rng)
            observation = _with_entry(observation, leaf.path, picture)
        return observation

    def _screen_in(self, picture: np.ndarray, leaf: Leaf) -> np.ndarray:
        """Return a view of the picture's corner, with the rows and the columns as its last two axes."""
        rows, columns = (max(round(self._size * side), 1) for side in leaf.picture_shape[1:])
        return picture.transpose(leaf.axes)[..., :rows, :columns]


def _pictures_of(env: gymnasium.Env) -> list[Leaf]:
    """Return the pictures and the grids among an environment's observations, or raise `ValueError` if it has none."""
    leaves = decoded_leaves(env) if is_minigrid(env) else leaves_of(env.observation_space)
    pictures = [leaf for leaf in leaves if leaf.is_picture]
    if not pictures:
        raise ValueError(f"NoisyTV needs a picture or a grid to draw on, and gets only {env.observation_space}")
    if any(leaf.decoding for leaf in pictures):
        raise ValueError("NoisyTV draws on MiniGrid's plain symbols; put it before the wrapper that encodes them")
    return pictures


def _draw_balls(screen: np.ndarray, rng: np.random.Generator) -> None:
    """Fill MiniGrid's cells [..., channels, x, y], whose channels repeat object, colour and state."""
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

    colours = screen[..., 1::3, :, :]
    screen[..., 0::3, :, :] = OBJECT_TO_IDX["ball"]
    colours[...] = rng.integers(len(COLOR_TO_IDX), size=colours.shape)
    screen[..., 2::3, :, :] = 0


def _static(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return values that are uniform between the bounds. Where a bound is infinite, they span a range of 1."""
    if low.dtype.kind != "f":
        return rng.integers(low, high, endpoint=True, dtype=low.dtype)
    low = np.where(np.isfinite(low), low, np.minimum(high - 1, 0))
    high = np.where(np.isfinite(high), high, low + 1)
    return rng.uniform(low, high)


def _with_entry(observation: Any, path: tuple[Any, ...], value: np.ndarray) -> Any:
    """Return a copy of an observation's dicts and tuples, with another value at the end of `path`."""
    if not path:
        return value
    key = path[0]
    entry = _with_entry(observation[key], path[1:], value)
    if isinstance(observation, Mapping):
        return {**observation, key: entry}
    return (*observation[:key], entry, *observation[key + 1 :])
