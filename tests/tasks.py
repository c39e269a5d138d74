"""Tiny tasks, each of which needs one ability. Configs take these classes as they are."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

AIM = f"{Path(__file__).parent}/action_tasks.py:Aim"
SCALED_TASKS = Path(__file__).parents[1] / "benchmarks/learning/scaled_tasks.py"


class Recall(gymnasium.Env):
    """The first observation shows a cue. After 2 to 5 blank steps, naming it pays. Without memory, chance is 0.5."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def __init__(self, pay: float = 1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = int(self.np_random.integers(2)), int(self.np_random.integers(3, 7))
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.left -= 1
        over = self.left == 0
        return np.float32([0, self.left == 1]), self.pay * (over and action == self.cue), over, False, {}


class Guess(gymnasium.Env):
    """Each episode is one step: saying which of two observations is shown pays 1."""

    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.which = int(self.np_random.integers(2))
        return self.show(self.which), {}

    def step(self, action):
        return self.show(self.which), float(action == self.which), True, False, {}


class Gauge(Guess):
    observation_space = Box(0, 2000, (1,))

    def show(self, which):
        return np.float32([900 + 200 * which])


class Colours(Guess):
    """Red or green, which OpenCV turns into the same grey."""

    observation_space = Box(0, 255, (40, 36, 3), np.uint8)

    def show(self, which):
        return np.full((40, 36, 3), [(255, 0, 0), (0, 130, 0)][which], np.uint8)


class Mixed(Guess):
    """The answer is in the picture or in the vector."""

    def __init__(self, told_by: str, side: int = 6):
        self.told_by, self.side = told_by, side
        parts = {"view": Box(0, 255, (side, side, 3), np.uint8), "gauge": Box(0, 2000, (1,)), "mode": Discrete(3)}
        self.observation_space = gymnasium.spaces.Dict(parts)

    def show(self, which):
        view = np.zeros((self.side, self.side, 3), np.uint8)
        view[-1, -1, 2] = 255 * which * (self.told_by == "view")
        return {"view": view, "gauge": np.float32([900 + 200 * which * (self.told_by == "gauge")]), "mode": 1}
