"""An Atari game inside the Gymnasium wrappers of `env_wrappers`.

The wrappers get the game as the agent would, one frame at a time: with sticky actions, the frame skip and the shrunk
screen, but before the stack. Nothing can save a wrapper's state, so an episode is restored by replaying it through
them, from the emulator's snapshot before its reset.
"""

import struct
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from ale_py import ALEInterface
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs.action_masks import random_action
from oppo_actors.envs.atari_game import FRAME_SKIP, Atari, AtariSettings
from oppo_actors.envs.emulator import RAM_BYTES
from oppo_actors.envs.env_info import FRAME_SIZE
from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.envs.single_env import Step
from oppo_actors.errors import BrokenRule, Irreproducible
from oppo_actors.fields import Flat
from oppo_actors.slices import Work
from oppo_actors.sources import Sources

CHECKED_STEPS = 100
"""The check before a run plays two episodes for up to this many steps each, and replays the second."""
_SIZES = struct.Struct("<II")  # A snapshot begins with the sizes of the emulator's part and of `GymnasiumEnv`'s.


class GameForWrappers(gymnasium.Env):
    """The innermost layer. As ALE's own Gymnasium environment does, it has `ale` and `get_action_meanings`."""

    def __init__(self, game: str, **settings: Any) -> None:
        protocol = AtariSettings(**settings)
        self.game = Atari(game, protocol)
        self.action_space = spaces.Discrete(len(self.game.action_names))
        if protocol.shows_ram:
            self.observation_space = spaces.Box(0, 1, (RAM_BYTES,), np.float32)
        else:
            self.observation_space = spaces.Box(0, 255, (FRAME_SIZE, FRAME_SIZE), np.uint8)
        self.steps = 0
        """How many steps the wrappers have taken in all."""
        self.delay: int | None = None
        """The sticky delay of the agent's step. A wrapper's own steps, such as no-ops at a reset, draw theirs."""

    @property
    def ale(self) -> ALEInterface:
        return self.game.ale

    def get_action_meanings(self) -> list[str]:
        return self.game.action_names

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.game.reset(self.np_random), dict(self.game.last_info())

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self.action_space.contains(action):
            raise BrokenRule(f"a wrapper gave the game the action {action!r}, which is not in {self.action_space}")
        self.steps += 1
        delay = self.game.draw_delay(self.np_random) if self.delay is None else self.delay
        return *self.game.step_with_delay(int(action), delay), dict(self.game.last_info())


class WrappedGame(GymnasiumEnv):
    """Steps the wrappers, and draws from the run's generator exactly what an unwrapped game does.

    So a wrapper that changes nothing leaves a run's weights as they are. The action log has each step's sticky delay
    before its action, since a replay cannot draw them again.
    """

    _start = b""  # The game's snapshot from before the episode's reset, which depends on it in many games.

    @property
    def _innermost(self) -> GameForWrappers:
        layer = self._env.unwrapped
        assert isinstance(layer, GameForWrappers)
        return layer

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self._start = self._innermost.game.snapshot()
        (for_wrappers,) = rng.spawn(1)  # Spawning draws nothing from `rng`.
        return super().reset(for_wrappers)

    def step(self, action: Any, rng: np.random.Generator | None = None) -> Step:
        """Take a step. Without `rng`, it is the next step of a replay."""
        innermost = self._innermost
        delay = self._delays_to_replay.popleft() if rng is None else innermost.game.draw_delay(rng)
        self._log_with_delays.append(delay)
        self._log_with_delays += np.asarray(action, self._actions.dtype).tobytes()
        steps_before = innermost.steps
        innermost.delay = delay
        result = super().step(action)
        innermost.delay = None
        if innermost.steps > steps_before + 1:
            raise BrokenRule(
                f"a wrapper takes {innermost.steps - steps_before} steps of {self._name} for one of the agent's, so "
                f"the run's frames would be undercounted. Remove it: each step already lasts {FRAME_SKIP} frames"
            )
        return result

    def split_snapshot(self) -> tuple[bytes, bytearray]:
        head, _ = super().split_snapshot()
        return _SIZES.pack(len(self._start), len(head)) + self._start + head, self._log_with_delays

    def places(self) -> dict[str, int]:
        return self._innermost.game.places()

    def map_place(self) -> int | None:
        return self._innermost.game.map_place()

    def last_info(self) -> Mapping[str, Any]:
        """Add the game's own keys, in case a wrapper has dropped them."""
        return {**self._innermost.game.last_info(), **super().last_info()}

    def picture(self, frame: np.ndarray) -> np.ndarray:
        return self._innermost.game.picture(frame)

    def _begin(self, seed: int) -> np.ndarray:
        self._log_with_delays = bytearray()
        return super()._begin(seed)

    def _replaying(self, snapshot: bytes, *, has_ended: bool) -> Work[None]:
        start_size, head_size = _SIZES.unpack_from(snapshot)
        head_at = _SIZES.size + start_size
        log_at = head_at + head_size
        entry = np.dtype([("delay", np.uint8), ("action", self._actions.dtype, self._actions.shape)])
        log = np.frombuffer(snapshot, entry, offset=log_at)
        self._start = snapshot[_SIZES.size : head_at]
        self._delays_to_replay = deque(log["delay"].tolist())
        yield from self._innermost.game.restoring(self._start)
        yield from super()._replaying(snapshot[head_at:log_at] + log["action"].tobytes(), has_ended=has_ended)


class WrappedGameFactory(GymnasiumFactory):
    """Reads the spaces of a game's wrappers, and makes copies of them. It serves `AtariFactory`, and is no family."""

    def __init__(self, name: str, settings: Mapping[str, Any], sources: Sources) -> None:
        of_wrappers = {key: settings[key] for key in ("env_wrappers", "action_masks") if key in settings}
        super().__init__(name, of_wrappers | {"env_kwargs": settings.get("atari", {})}, sources)

    def stored_settings(self) -> Flat:
        masks = {"action_masks": self.info.has_action_masks} if self.offers_masks else {}
        return {"env_wrappers": self._maker.wrappers} | masks

    def check(self) -> str | None:
        """Restore one copy's episode on another. Two episodes of one seed cannot be compared, as resets differ."""
        from oppo_actors.determinism import seeded  # It loads torch.

        rng = np.random.default_rng(0)
        with seeded(rng), closing(self._make(0)) as env, closing(self._make(0)) as twin:
            env.is_strict = True
            self._play_at_random(env, rng)
            snapshot = self._play_at_random(env, rng)
            try:
                twin.restore(snapshot)
            except Irreproducible:
                return (
                    f"the wrappers of {self.label} did not repeat an episode from its seed and its actions. So one "
                    "seed may give different results, and a resumed run begins new episodes. Draw only from "
                    "self.np_random, pass the seed on in reset, and keep no state across episodes"
                )
        return None

    def _play_at_random(self, env: GymnasiumEnv, rng: np.random.Generator) -> bytes:
        """Play the start of an episode, and return its last snapshot before any end."""
        env.reset(rng)
        for _ in range(CHECKED_STEPS):
            snapshot = env.snapshot()
            _, _, terminated, truncated = env.step(random_action(self.info.actions, rng, env.action_mask()), rng)
            if terminated or truncated:
                break
        return snapshot

    @classmethod
    def _find_spec(cls, name: str) -> EnvSpec:
        return EnvSpec(name, f"{__name__}:{GameForWrappers.__name__}", kwargs={"game": name})

    def _env_type_for(self, env: gymnasium.Env) -> type[GymnasiumEnv]:
        if not isinstance(env.unwrapped, GameForWrappers):
            raise ValueError(f"a wrapper of {self.label} returned another environment, and no gymnasium.Wrapper of it")
        return WrappedGame
