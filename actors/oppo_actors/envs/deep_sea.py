"""Deep Sea (Osband et al. 2020), a test of deep exploration.

A diver descends one row of a square at each step, to the left or to the right. Each move to the right costs a little,
and only the one path that always goes right finds the treasure, which pays 1.

In the stochastic version a move to the right fails once in `size` times, and rewards in the bottom corners are noisy.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.envs.measures import CELLS, MeasureValue
from oppo_actors.envs.score_ranges import keeps_rewards
from oppo_actors.fields import Flat

DEFAULT_SIZE = 10
MAX_SIZE = 128
TOTAL_COST = 0.01  # The cost of going right at every step.
_WATER_COLOUR = (190, 215, 235)
_ROCK_COLOUR = (60, 60, 60)
_TREASURE_COLOUR = (0, 140, 90)
_PATH_COLOUR = (240, 190, 140)
_DIVER_COLOUR = (213, 94, 0)


class DeepSea(gymnasium.Env):
    """The task as a Gymnasium environment. Observations are one-hot over the cells, and all zero at the end."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    action_space = spaces.Discrete(2)

    def __init__(self, size: int = DEFAULT_SIZE, mapping_seed: int = 42, deterministic: bool = True) -> None:
        if not (type(size) is int and 2 <= size <= MAX_SIZE):
            raise ValueError(f"env_kwargs.size should be a whole number from 2 to {MAX_SIZE}, and is {size!r}")
        self.observation_space = spaces.Box(0, 1, (size * size,), np.uint8)
        # Which action goes right differs from cell to cell. It is part of the task, so no episode's seed changes it.
        self._right_action = np.random.RandomState(mapping_seed).binomial(1, 0.5, (size, size))
        self._size = size
        self._is_stochastic = not deterministic
        self.row = 0
        self.column = 0
        self.path: list[int] = []  # The cells of this episode so far, numbered row by row.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        if self._is_stochastic:  # Seeding takes longer than a whole episode's steps.
            super().reset(seed=seed)
        self.row = 0
        self.column = 0
        self.path = [0]
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        last = self._size - 1
        is_noisy = self._is_stochastic and self.row == last and self.column in (0, last)
        reward = self.np_random.standard_normal() if is_noisy else 0.0
        if action == self._right_action[self.row, self.column]:
            treasure = 1 if self.column == last else 0
            reward += treasure - TOTAL_COST / self._size
            fails = self._is_stochastic and self.np_random.random() < 1 / self._size
            if not fails:
                self.column = min(self.column + 1, last)
        else:
            self.column = max(self.column - 1, 0)
        self.row += 1
        if self.row <= last:
            self.path.append(self.row * self._size + self.column)
        return self._observation(), reward, self.row > last, False, {}

    def render(self) -> Any:
        """Return a picture with a pixel for each cell: the water, the treasure, the diver's path and the diver."""
        is_reachable = np.tri(self._size, dtype=bool)[:, :, None]
        picture = np.where(is_reachable, _WATER_COLOUR, _ROCK_COLOUR).astype(np.uint8)
        picture[-1, -1] = _TREASURE_COLOUR
        cells = picture.reshape(-1, 3)
        cells[self.path] = _PATH_COLOUR
        cells[self.path[-1]] = _DIVER_COLOUR
        return picture

    def _observation(self) -> np.ndarray:
        observation = np.zeros(self._size**2, np.uint8)
        if self.row < self._size:
            observation[self.row * self._size + self.column] = 1
        return observation


class DeepSeaEnv(GymnasiumEnv):
    """Reports the diver's path as the episode's cells. A restore replays the episode, and so rebuilds the path."""

    measures = CELLS

    def final_measures(self) -> dict[str, MeasureValue]:
        sea: Any = self._env.unwrapped
        return {"cells": list(sea.path)}

    def map_place(self) -> int:
        sea: Any = self._env.unwrapped
        return sea.path[-1]

    def last_info(self) -> Mapping[str, Any]:
        sea: Any = self._env.unwrapped
        return {"position": (sea.row, sea.column), **super().last_info()}


class DeepSeaFactory(GymnasiumFactory):
    """The family whose only member is `deep_sea`. It takes `env_kwargs` and wrappers, as Gymnasium's does."""

    kind = "deep_sea"
    title = "deep_sea"
    summary = "Deep Sea (Osband et al. 2020), a test of deep exploration"
    is_one_hot = True
    pays_at_most_one = True
    recipe_note = (
        "It is bsuite's Deep Sea (by default size=10, mapping_seed=42), one-hot row by row. The action that goes right "
        "is RandomState(mapping_seed).binomial(1, 0.5, (size, size))[row, column]. With deterministic=False it is "
        "bsuite's stochastic version."
    )

    @classmethod
    def names(cls) -> list[str]:
        return ["deep_sea"]

    @classmethod
    def cell_map(cls, settings: Flat) -> list[str]:
        size = settings.get("env_kwargs.size", DEFAULT_SIZE)
        rows = ["." * (number + 1) for number in range(size)]  # The diver can reach only the lower left triangle.
        rows[0] = "S"
        rows[-1] = rows[-1][:-1] + "G"
        return [row.ljust(size) for row in rows]

    @classmethod
    def score_range(cls, name: str, settings: Flat) -> tuple[float, float] | None:
        """Going left scores 0. A path that wastes moves to the right is at most `TOTAL_COST` below that.

        In the stochastic version the range is of expected scores. The best diver goes right until a move fails.
        """
        if not keeps_rewards(settings):
            return None
        if settings.get("env_kwargs.deterministic", True):
            return 0.0, 1 - TOTAL_COST
        size = settings.get("env_kwargs.size", DEFAULT_SIZE)
        still_on_course = (1 - 1 / size) ** np.arange(size)  # The probability, in each row.
        return 0.0, float(still_on_course[-1] - TOTAL_COST * still_on_course.mean())

    @classmethod
    def scores_only_success(cls, name: str, settings: Flat) -> bool:
        """Only the treasure makes a score positive, unless the rewards have noise."""
        return keeps_rewards(settings) and settings.get("env_kwargs.deterministic", True)

    def _env_type_for(self, env: gymnasium.Env) -> type[GymnasiumEnv]:
        return DeepSeaEnv

    @classmethod
    def _find_spec(cls, name: str) -> EnvSpec:
        return EnvSpec(cls.kind, f"{__name__}:{DeepSea.__name__}")
