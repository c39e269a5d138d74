"""MinAtar (Young and Tian 2019), five small games after Atari's: the family, and a game behind Gymnasium's interface.

MinAtar's own Gymnasium class carries its sticky action from one episode into the next, and leaves `np_random` unseeded.
Neither would let an episode be replayed from its seed.
"""

from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.fields import Flat

_GAMES = "asterix", "breakout", "freeway", "seaquest", "space_invaders"
_ARGUMENTS_BY_ID = {
    f"MinAtar/{game.title().replace('_', '')}-v{version}": {"game": game, "use_minimal_action_set": version == 1}
    for game in _GAMES
    for version in (0, 1)
}
_ACTIONS = "noop", "left", "up", "right", "down", "fire"
MAX_EPISODE_STEPS = 27_000
"""Atari's limit. MinAtar has none, and in Seaquest an agent that stays at the surface would never get a score."""


class MinAtar(gymnasium.Env):
    """One game as a Gymnasium environment. An observation has a plane for each kind of object, [10, 10, kinds]."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(
        self,
        game: str,
        use_minimal_action_set: bool,
        sticky_action_prob: float = 0.1,
        difficulty_ramping: bool = True,
    ) -> None:
        if not 0 <= sticky_action_prob < 1:
            raise ValueError(f"env_kwargs.sticky_action_prob should be from 0 to below 1, and is {sticky_action_prob}")
        try:
            from minatar import Environment
        except ImportError as error:
            raise ValueError(f"it needs MinAtar: pip install 'oppo-dist[minatar]' ({error})") from error
        self.game = Environment(game, sticky_action_prob, difficulty_ramping)
        self._actions = self.game.minimal_action_set() if use_minimal_action_set else range(len(_ACTIONS))
        self.action_space = spaces.Discrete(len(self._actions))
        self.observation_space = spaces.Box(0, 1, self.game.state_shape(), bool)  # type: ignore[arg-type]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.game.seed(seed)
        self.game.last_action = 0
        self.game.reset()
        return self.game.state(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, is_over = self.game.act(self._actions[action])
        return self.game.state(), reward, is_over, False, {}

    def render(self) -> Any:
        """Give each kind of object a colour, on black. Where two share a cell, the later plane's shows."""
        planes = self.game.state()
        kinds = planes.shape[-1]
        shades = (planes * np.arange(1, kinds + 1)).max(-1) * 255 // kinds
        colours = cv2.applyColorMap(shades.astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
        return colours * planes.any(-1, keepdims=True)

    def get_action_meanings(self) -> list[str]:
        return [_ACTIONS[action] for action in self._actions]


class MinAtarFactory(GymnasiumFactory):
    """The family of MinAtar's own ids. It takes `env_kwargs` and wrappers, as Gymnasium's does."""

    kind = "minatar"
    title = "a MinAtar id"
    summary = "MinAtar (Young and Tian 2019), five small games after Atari's. It needs the extra minatar"
    recipe_note = "Without oppo-dist, call minatar.gym.register_envs(), and give gymnasium.make the run's env."

    @classmethod
    def names(cls) -> list[str]:
        return list(_ARGUMENTS_BY_ID)

    @classmethod
    def defaults(cls, given: Flat) -> Flat:
        return super().defaults(given) | {"frames": 5_000_000}  # The budget of MinAtar's paper.

    @classmethod
    def _find_spec(cls, name: str) -> EnvSpec:
        entry_point = f"{__name__}:{MinAtar.__name__}"
        return EnvSpec(name, entry_point, max_episode_steps=MAX_EPISODE_STEPS, kwargs=_ARGUMENTS_BY_ID[name])
