"""Any of the product's environments behind Gymnasium's interface, as `make_env` returns it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from oppo_actors.envs.action_masks import MASK_KEY
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.frame_stacks import FrameStacks
from oppo_actors.envs.measures import episode_places_among

_noted_factories: ContextVar[list[EnvFactory] | None] = ContextVar("noted_factories", default=None)


@contextmanager
def noting_factories() -> Iterator[list[EnvFactory]]:
    """Yield a list that gets the factory of each `AsGymnasium` made meanwhile, such as by a user's constructor."""
    factories: list[EnvFactory] = []
    token = _noted_factories.set(factories)
    try:
        yield factories
    finally:
        _noted_factories.reset(token)


class AsGymnasium(gymnasium.Env):
    """One environment that gives the observations that an agent sees in training, and raw rewards.

    If it has action masks, they are in `info["action_mask"]`, and `action_masks()` returns the present one.
    """

    def __init__(self, factory: EnvFactory) -> None:
        if (noted := _noted_factories.get()) is not None:
            noted.append(factory)
        info = factory.info
        self._factory = factory
        self._batch = factory.make_batch([0])
        self._stacks = FrameStacks(info, size=1)
        self._is_playing = False
        self._has_played = False
        low, high = (0, 255) if info.dtype == "uint8" else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, info.observation_shape, np.dtype(info.dtype).type)
        self.action_space = info.actions.as_gymnasium()
        if info.has_action_masks:  # Libraries take the mere presence of this method to mean that there are masks.
            self.action_masks = self._action_mask

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None and self._has_played and not self._factory.resets_fully:
            # Only a fresh copy makes the episode follow from the seed alone.
            self._batch.close()
            self._batch = self._factory.make_batch([0])
        self._is_playing = True
        self._has_played = True
        (first_frame,) = self._batch.begin([0], self.np_random)
        self._stacks.restart(0, first_frame)
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._is_playing:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and after each episode")
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        actions = self._batch.info.actions
        outcome = self._batch.advance(np.array([actions.from_env(action)], actions.dtype), self.np_random)
        self._stacks.push(outcome.frames)
        terminated = bool(outcome.terminated[0])
        truncated = bool(outcome.truncated[0])
        self._is_playing = not (terminated or truncated)
        return self._observation(), float(outcome.rewards[0]), terminated, truncated, self._info()

    def close(self) -> None:
        self._batch.close()

    def _observation(self) -> np.ndarray:
        return self._stacks.observations()[0].copy()

    def _action_mask(self) -> np.ndarray:
        """Return the mask as int8, which is what Gymnasium's `Discrete.sample` takes."""
        masks = self._batch.action_mask()
        if masks is None or not self._has_played:
            raise gymnasium.error.ResetNeeded("call reset() before action_masks()")
        return masks[0].astype(np.int8)

    def _info(self) -> dict[str, Any]:
        """Return where the agent is, such as `{"room": 1}`, in the episode table's places, and any action mask."""
        places = self._batch.places()
        listed = episode_places_among(self._factory.measures)
        info: dict[str, Any] = {measure.singular: int(places[name][0]) for name, measure in listed.items()}
        if self._factory.info.has_action_masks:
            info[MASK_KEY] = self._action_mask()
        return info
