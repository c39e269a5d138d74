"""This module runs any Gymnasium environment that has discrete actions.

Each episode is seeded anew, so its seed and its actions are a snapshot.
"""

import importlib
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs.base import FRAME_SIZE, Env, EnvInfo, Step, checked_reward, shrink
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.errors import Irreproducible

MIN_IMAGE_SIDE = 36
INDEX_ARGUMENT = "oppo_env_index"
"""A Gymnasium spec that has this among its `kwargs` is given, in it, the environment's index in the run."""


class GymnasiumFactory(EnvFactory):
    """This holds the environment's spec, so that actors can make one that only the driver has registered."""

    kind, title = "gymnasium", "a Gymnasium id"
    has_small_rewards = False
    max_evaluation_steps = 27_000  # Atari's limit. Some environments have none, and an agent could stay for ever.

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self._spec = find_spec(name)
        self.is_numbered = INDEX_ARGUMENT in self._spec.kwargs
        try:
            probe = GymnasiumEnv(self._spec)
        except (gymnasium.error.Error, ImportError) as error:
            raise ValueError(f"cannot make {name}: {error}") from error
        self.info = probe.info
        probe.close()

    def _make(self, index: int) -> Env:
        return GymnasiumEnv(replace(self._spec, kwargs={INDEX_ARGUMENT: index}) if self.is_numbered else self._spec)


class GymnasiumEnv(Env):
    """Pictures become grey 84x84 frames, as on Atari. Every other observation is flattened."""

    def __init__(self, spec: EnvSpec) -> None:
        self._env = gymnasium.make(spec, disable_env_checker=True)
        self._id, self._space, actions = spec.id, self._env.observation_space, self._env.action_space
        if not isinstance(actions, spaces.Discrete):
            raise ValueError(f"{spec.id} has actions {actions}, and only discrete actions are supported")
        self._first_action = int(actions.start)
        self._is_picture = _is_picture(self._space)
        if self._is_picture:
            self.info = EnvInfo("gymnasium", (FRAME_SIZE, FRAME_SIZE), "uint8", int(actions.n))
        elif self._space.is_np_flattenable:
            self.info = EnvInfo("gymnasium", (int(spaces.flatdim(self._space)),), "float32", int(actions.n))
        else:
            raise ValueError(f"{spec.id} has observations {self._space}, which have no fixed size")
        self._seed = 0
        self._actions: list[int] = []
        self._frame = np.zeros(self.info.frame_shape, self.info.dtype)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        return self._begin(int(rng.integers(2**32)))

    def step(self, action: int, rng: np.random.Generator | None = None) -> Step:
        self._actions.append(action)
        observation, reward, terminated, truncated, _ = self._env.step(self._first_action + action)
        return self._observe(observation), checked_reward(float(reward), self._id), bool(terminated), bool(truncated)

    def snapshot(self) -> bytes:
        return np.array([self._seed, zlib.crc32(self._frame.tobytes()), *self._actions], "<u4").tobytes()

    def restore(self, snapshot: bytes) -> None:
        seed, checksum, *actions = np.frombuffer(snapshot, "<u4").tolist()
        self._begin(seed)
        for action in actions:
            self.step(action)
        if zlib.crc32(self._frame.tobytes()) != checksum:
            raise Irreproducible(
                f"{self._id} cannot be resumed: the same seed and actions led to another observation. "
                "It must draw all its randomness from `self.np_random`, and keep no state across resets."
            )

    def close(self) -> None:
        self._env.close()

    def _begin(self, seed: int) -> np.ndarray:
        self._seed, self._actions = seed, []
        return self._observe(self._env.reset(seed=seed)[0])

    def _observe(self, observation: Any) -> np.ndarray:
        if self._is_picture:
            is_colour = observation.shape[2:] == (3,)
            self._frame = shrink(cv2.cvtColor(observation, cv2.COLOR_RGB2GRAY) if is_colour else observation)
        else:
            self._frame = np.asarray(spaces.flatten(self._space, observation), np.float32)
        return self._frame


def find_spec(name: str) -> EnvSpec:
    module, _, id_ = name.rpartition(":")
    if module and (module.endswith(".py") or not all(part.isidentifier() for part in module.split("."))):
        raise ValueError(f"cannot find {name}: give an importable module and not a file, as in my_env:{id_}")
    try:
        if module:
            importlib.import_module(module)
        return gymnasium.spec(id_)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"cannot find {name}: {error}") from error


def _is_picture(space: spaces.Space) -> bool:
    return (
        isinstance(space, spaces.Box)
        and space.dtype == np.uint8
        and len(space.shape) >= 2
        and space.shape[2:] in ((), (1,), (3,))
        and min(space.shape[:2]) >= MIN_IMAGE_SIDE
    )
