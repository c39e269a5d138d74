"""Gymnasium environments as users write them."""

import sys

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Lottery(gymnasium.Env):
    """Whatever the actions, an episode pays 1 after 2 to 6 steps with probability `CHANCE`, or times out with 0."""

    CHANCE, LIMIT = 0.3, 50
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wins = self.np_random.random() < self.CHANCE
        self.left = self.np_random.integers(2, 7) if self.wins else self.LIMIT
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        over = self.left == 0
        return np.zeros(1, np.float32), float(over and self.wins), over and self.wins, over and not self.wins, {}


class Level(Lottery):
    """Each episode is one step, which shows and pays the level."""

    observation_space = Box(0, 99, (1,))

    def __init__(self, level=0.0):
        self.level = level

    def reset(self, *, seed=None, options=None):
        return np.float32([self.level]), {}

    def step(self, action):
        return np.float32([self.level]), self.level, True, False, {}


class Paying(Lottery):
    """It pays `reward` late in an episode, where the check at the start does not look."""

    def __init__(self, reward, after=201):
        self.reward, self.after = reward, after

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), self.reward if self.steps > self.after else 0.0, False, False, {}


class Quitting(Lottery):
    def step(self, action):
        sys.exit(0)


class Faulty(Lottery):
    def step(self, action):
        return {}["reward"]


for kind in Lottery, Quitting, Faulty:
    gymnasium.register(f"{kind.__name__}-v0", kind)
for name, reward in {"Infinite": np.inf, "NaN": np.nan, "Huge": -1e39}.items():
    gymnasium.register(f"{name}-v0", Paying, kwargs={"reward": reward})
