"""This module puts any of the product's environments behind Gymnasium's interface."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from oppo_actors.envs.factory import EnvFactory


class AsGymnasium(gymnasium.Env):
    """This environment gives the observations that an agent sees in training, and raw rewards."""

    def __init__(self, factory: EnvFactory) -> None:
        info = factory.info
        self._factory, self._env, self._info = factory, factory.make(), info
        low, high = (0, 255) if info.dtype == "uint8" else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, info.observation_shape, np.dtype(info.dtype).type)
        self.action_space = spaces.Discrete(info.num_actions)
        self._stack = np.zeros((info.stack, *info.frame_shape), info.dtype)
        self._playing = self._used = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None and self._used and not self._factory.resets_fully:
            self._env = self._factory.make()
        self._stack[:] = 0
        self._playing = self._used = True
        return self._push(self._env.reset(self.np_random)), self._details()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._playing:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and after each episode")
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        frame, reward, terminated, truncated = self._env.step(int(action), self.np_random)
        self._playing = not (terminated or truncated)
        return self._push(frame), float(reward), terminated, truncated, self._details()

    def close(self) -> None:
        self._env.close()

    def _push(self, frame: np.ndarray) -> np.ndarray:
        self._stack[:-1], self._stack[-1] = self._stack[1:], frame
        return self._stack.reshape(self._info.observation_shape).copy()

    def _details(self) -> dict[str, int]:
        return {"room": self._env.room()} if self._info.has_rooms else {}
