"""Environments with action masks. Each raises on an illegal action, so a run that ends has taken none."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

CELLS = 7


class IllegalAction(Exception):
    pass


class Ring(gymnasium.Env):
    """A walk on a ring of cells, with a random mask at each step that the observation does not show.

    `way` says where it gives the masks. Cell 0 ends an episode, and the sixth step truncates it.
    """

    action_space = spaces.Discrete(5)
    choices: ClassVar = [5]

    def __init__(self, way: str = "info"):
        self.way = way
        self.observation_space = spaces.Discrete(CELLS)
        if way == "observation":
            mask_space = spaces.MultiBinary(sum(self.choices))
            self.observation_space = spaces.Dict(action_mask=mask_space, observation=self.observation_space)
        if way == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = 1, 0
        return self._state()

    def step(self, action):
        first_entries = np.cumsum([0, *self.choices[:-1]])
        if not self.mask[first_entries + np.ravel(action)].all():
            raise IllegalAction(action)
        self.cell = (self.cell + int(np.sum(action))) % CELLS
        self.steps += 1
        observation, info = self._state()
        return observation, float(self.cell == 0), self.cell == 0, self.steps == 6, info

    def _state(self):
        legal_counts = [self.np_random.integers(1, min(count, 3) + 1) for count in self.choices]
        parts = [self.np_random.permutation(n) < legal for n, legal in zip(self.choices, legal_counts, strict=True)]
        self.mask = np.concatenate(parts).astype(np.int8)
        if self.way == "observation":
            return {"action_mask": self.mask, "observation": self.cell}, {}
        return self.cell, {"action_mask": self.mask} if self.way == "info" else {}


class MultiDiscreteRing(Ring):
    action_space = spaces.MultiDiscrete([4, 2, 3])
    choices: ClassVar = [4, 2, 3]


class MultiBinaryRing(Ring):
    action_space = spaces.MultiBinary(3)
    choices: ClassVar = [2, 2, 2]


class OneMove(gymnasium.Env):
    """One move out of six, of which two are legal. It gives its mask in all three ways, but none in its last info."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(6), observation=spaces.Discrete(2))
    action_space = spaces.Discrete(6)

    def action_masks(self):
        return self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = (self.np_random.permutation(6) < 2).astype(np.int8)
        return {"action_mask": self.mask, "observation": 0}, {"action_mask": self.mask}

    def step(self, action):
        if not self.mask[action]:
            raise IllegalAction(action)
        return {"action_mask": self.mask, "observation": 1}, 0.0, True, False, {}


class StrictTaxi(gymnasium.Wrapper):
    """Raises where Taxi would only ignore or punish an illegal action."""

    def step(self, action):
        taxi = self.unwrapped
        if not taxi.action_mask(taxi.s)[action]:
            raise IllegalAction(action)
        return self.env.step(action)
