"""Environments with the kinds of observations that no built-in one has."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Colour(gymnasium.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 255, (40, 48, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.observe(), {}

    def step(self, action):
        self.place += int(action)
        return self.observe(), 0.0, self.place == 5, False, {}

    def observe(self):
        picture = np.zeros((40, 48, 3), np.uint8)
        picture[:, 8 * self.place : 8 * self.place + 8, self.place % 3] = 255
        return picture


class Mixed(Colour):
    observation_space = spaces.Dict(
        picture=Colour.observation_space, place=spaces.Discrete(6), speed=spaces.Box(0, 1, (2,), np.float32)
    )

    def observe(self):
        return {"picture": super().observe(), "place": self.place, "speed": np.float32([self.place / 7, 0.5])}
