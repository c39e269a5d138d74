"""A tiny task for each kind of action space."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

FLOAT32_MAX = np.finfo(np.float32).max

# Each space, with the two actions that `Aim` asks for.
SPACES = {
    "box": (Box(-1, 1, (2,)), [0.5, -0.5], [-0.5, 0.25]),
    "unequal": (Box(np.float32([0, -3000]), np.float32([0.001, 1000])), [0.0008, -2500], [0.0002, 0]),
    "narrow": (Box(1e9, 1e9 + 1, (1, 2), np.float64), [[1e9 + 0.2, 1e9 + 0.9]], [[1e9 + 0.8, 1e9 + 0.3]]),
    "unbounded": (Box(np.float32([-np.inf, 5]), np.float32([FLOAT32_MAX, np.inf])), [0.7, 5.2], [-0.7, 6.8]),
    "scalar": (Box(2, 4, ()), 2.5, 3.5),
    "integers": (Box(-2, 1, (2,), np.int16), [-2, 1], [1, -1]),
    "choices": (MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [10, 7]]), [[1, -1], [13, 7]], [[0, 1], [11, 7]]),
    "bits": (MultiBinary((2, 2)), [[1, 0], [0, 1]], [[0, 1], [0, 1]]),
}


class Aim(gymnasium.Env):
    """A gauge far from 0 shows which of two actions is wanted. An episode of five steps scores 1,000 at best.

    It refuses an action that is not in its space, and then overwrites the action, as an untidy environment may.
    """

    observation_space = Box(0, 2000, (1,))

    def __init__(self, space: str = "box"):
        self.action_space, *wanted = SPACES[space]
        self.wanted = np.array(wanted, float)
        self.gap = np.abs(self.wanted[0] - self.wanted[1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.ask(), {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == self.action_space.dtype, action
        miss = np.abs(action - self.wanted[self.which]) / np.where(self.gap > 0, self.gap, 1)
        action[...] = 0
        self.steps += 1
        return self.ask(), 200 * (1 - miss.mean()), False, self.steps == 5, {}

    def ask(self):
        self.which = int(self.np_random.integers(2))
        return np.float32([900 + 200 * self.which])
