import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, size):
        self.size = size

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position += int(action)
        is_over = self.position == self.size
        return np.float32([self.position / self.size]), float(is_over), is_over, False, {}
