"""Environments that show random observations, for each way in which the product reads a space."""

import gymnasium
import numpy as np
from gymnasium import spaces


def picture(*shape, high=255, dtype=np.uint8):
    return spaces.Box(0, high, shape, dtype)


SPACES = {
    "vector": lambda: spaces.Box(-50, 90, (5,), np.float64),
    "table": lambda: spaces.Box(-1, 1, (3, 2)),
    "number": lambda: spaces.Discrete(5, start=-2),
    "numbers": lambda: spaces.MultiDiscrete([[3, 2], [4, 5]], start=[[1, 0], [-1, 2]]),
    "text": lambda: spaces.Text(4),
    "rgb": lambda: picture(40, 50, 3),
    "rgb_first": lambda: picture(3, 40, 50),
    "large_rgb": lambda: picture(150, 200, 3),
    "large_rgb_first": lambda: picture(3, 150, 200),
    "grey": lambda: picture(100, 60),
    "large_grey": lambda: picture(150, 200, 1),
    "grey_first": lambda: picture(1, 100, 60),
    "floats": lambda: picture(6, 7, 2, high=4, dtype=np.float32),
    "frames": lambda: picture(2, 8, 9, 3),
    "one_entry": lambda: spaces.Dict({"screen": picture(40, 50, 3)}),
    "nested": lambda: spaces.Dict(
        [  # A list keeps this order, which is not the alphabet's.
            ("view", picture(6, 7, 3)),
            ("bag", spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary([2, 2])])),
            ("angle", spaces.Box(-30, 50, ())),
            ("speed", spaces.Box(-30, 50, (2,))),
        ]
    ),
}


class Showing(gymnasium.Env):
    """Its actions count from -1. The last pays, and the first ends the episode after its 20th step."""

    def __init__(self, space: str = "vector", **_ignored):
        self.observation_space, self.action_space = SPACES[space](), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observation_space.sample(), float(action == 1), self.steps > 20 and action == -1, False, {}


class Mirrored(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(self.action_space.n - 1 - action)


gymnasium.register("Showing-v0", f"{__name__}:Showing", max_episode_steps=30)
SHOWING = f"{__name__}:Showing-v0"
