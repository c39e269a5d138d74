"""Crafter (Hafner 2022), a survival game with 22 achievements: the family, and the game behind Gymnasium's interface.

This module loads without the package `crafter`, so that reports can read its runs. `crafter_game.py` needs it.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.envs.measures import Achievement, FinalNumber, Measures, MeasureValue
from oppo_actors.settings import Pictures

ACHIEVEMENTS = (
    *(f"collect_{thing}" for thing in ("coal", "diamond", "drink", "iron", "sapling", "stone", "wood")),
    *("defeat_skeleton", "defeat_zombie", "eat_cow", "eat_plant"),
    *(f"make_{material}_{tool}" for material in ("iron", "stone", "wood") for tool in ("pickaxe", "sword")),
    *(f"place_{thing}" for thing in ("furnace", "plant", "stone", "table")),
    "wake_up",
)
_COLUMNS = {name: f"achievement_{name}" for name in ACHIEVEMENTS}
MEASURES: Measures = {
    "achievements": FinalNumber(),  # How many different ones the episode unlocked.
    **{column: Achievement(name.replace("_", " ").capitalize()) for name, column in _COLUMNS.items()},
}
RENDERED_CELL = 32  # The side of a cell in pixels, in the pictures that `render` draws.


class Crafter(gymnasium.Env):
    """The game as a Gymnasium environment. The arguments are those of `crafter.Env`, for squares."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(
        self, area: int = 64, view: int = 9, size: int = 64, reward: bool = True, length: int = 10_000
    ) -> None:
        _check_at_least("area", area, 1)
        _check_at_least("view", view, 5)  # The inventory would cover a smaller view.
        _check_at_least("size", size, 2 * view)  # Its digits would be drawn with no pixel.
        _check_at_least("length", length, 1)
        try:
            from oppo_actors.envs.crafter_game import Game
        except ImportError as error:
            raise ValueError(f"it needs Crafter: pip install 'oppo-dist[crafter]' ({error})") from error
        self.game = Game(area, view, size, reward, length)
        self.observation_space = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.action_space = spaces.Discrete(len(self.game.action_names))
        self._rendered_side = RENDERED_CELL * view

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**32))
        return self.game.begin(seed), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, is_over, info = self.game.step(action)
        is_dead = info["discount"] == 0
        return observation, reward, is_dead, bool(is_over) and not is_dead, info

    def render(self) -> Any:
        return self.game.picture(self._rendered_side)

    def get_action_meanings(self) -> list[str]:
        return list(self.game.action_names)


class CrafterEnv(GymnasiumEnv):
    """Reports an episode's achievements. A restore replays the episode, and so counts them again."""

    measures: ClassVar[Measures] = MEASURES

    def final_measures(self) -> dict[str, MeasureValue]:
        counts = self._player().achievements
        unlocked = sum(counts[name] > 0 for name in ACHIEVEMENTS)
        return {"achievements": unlocked, **{column: counts[name] for name, column in _COLUMNS.items()}}

    def last_info(self) -> Mapping[str, Any]:
        return {"position": self._player().pos, **super().last_info()}

    def _player(self) -> Any:
        crafter: Any = self._env.unwrapped
        return crafter.game.player


class CrafterFactory(GymnasiumFactory):
    """The family whose only member is `crafter`. It takes `env_kwargs` and wrappers, as Gymnasium's does."""

    kind = "crafter"
    title = "crafter"
    summary = "Crafter (Hafner 2022), a survival game with 22 achievements. It needs the extra crafter"
    measures = MEASURES
    bytes_per_env = 2**20
    pays_at_most_one = True
    is_sample_limited = True
    recipe_note = "Without oppo-dist, play crafter.Env of the package crafter, which has the old Gym interface."

    @classmethod
    def names(cls) -> list[str]:
        return ["crafter"]

    def _usual_pictures(self, has_own_network: bool) -> Pictures | None:
        """The benchmark's agents see one frame, and no stack."""
        usual = super()._usual_pictures(has_own_network)
        return "native" if usual == "stacked" else usual

    def _env_type_for(self, env: gymnasium.Env) -> type[GymnasiumEnv]:
        return CrafterEnv

    @classmethod
    def _find_spec(cls, name: str) -> EnvSpec:
        return EnvSpec(cls.kind, f"{__name__}:{Crafter.__name__}")


def _check_at_least(name: str, value: int, least: int) -> None:
    if not (type(value) is int and value >= least):
        raise ValueError(f"env_kwargs.{name} should be a whole number of at least {least}, and is {value!r}")
