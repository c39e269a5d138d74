"""Finding and reading a Gymnasium environment's action masks, which it may give in any of three usual ways."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from oppo_actors.envs.action_masks import MASK_KEY, as_masks, has_legal_action, random_action
from oppo_actors.envs.actions import ActionSpace, action_space_of
from oppo_actors.envs.wrappers import layers_of
from oppo_actors.errors import BrokenRule

LATE_MASK_STEPS = 50
"""How long random play looks for a mask that `reset` did not give."""
TRIED_ACTIONS = 1000
"""How many random actions show whether a wrapper changes any."""
_WAY_OUT = "or set action_masks=false to play without masks"


class MaskSource(Enum):
    """Where an environment gives its masks. Each value names the place for messages and for exports."""

    METHOD = "action_masks()"
    OBSERVATION = f'observation["{MASK_KEY}"]'
    INFO = f'info["{MASK_KEY}"]'


def find_mask_source(env: gymnasium.Env) -> MaskSource | None:
    """Return the first `MaskSource` that the environment has, or None. To see its `info`, it may be reset."""
    actions = action_space_of(env.action_space)
    if not actions.choices:
        return None
    if _mask_method(env) is not None:
        return MaskSource.METHOD
    if _layer_with_mask_entry(env, actions) is not None:
        return MaskSource.OBSERVATION
    try:
        _, info = env.reset(seed=0)
    except Exception:  # The checks before a run explain what is wrong with `reset`.
        return None
    return MaskSource.INFO if _has_mask(info) else None


def check_no_late_masks(env: gymnasium.Env, name: str) -> None:
    """Refuse an environment with no `MaskSource` whose steps give masks, which a run would otherwise ignore."""
    info = None
    env.action_space.seed(0)
    with suppress(Exception):  # The check of Gymnasium's contract, which comes next, explains these.
        env.reset(seed=0)
        for _ in range(LATE_MASK_STEPS):
            _, _, terminated, truncated, info = env.step(env.action_space.sample())
            if _has_mask(info) or terminated or truncated:
                break
    if _has_mask(info):
        raise BrokenRule(
            f"{name} gives {MaskSource.INFO.value} after a step, but not after reset. Return it from reset too, "
            f"{_WAY_OUT}"
        )


def check_masks_fit_actions(env: gymnasium.Env, source: MaskSource, name: str) -> None:
    """Refuse an `ActionWrapper` that changes actions outside the layer which gives the masks, and leaves those alone.

    The masks would then forbid other actions than the ones that they are meant to.
    """
    for layer in layers_of(env):
        if _may_give_masks(layer, source):
            return
        if isinstance(layer, gymnasium.ActionWrapper) and _changes_actions(layer):
            raise BrokenRule(
                f"{type(layer).__name__} changes the actions of {name}, so {source.value} no longer fits them. "
                f"Give the wrapper an action_masks() method of its own, {_WAY_OUT}"
            )


def _may_give_masks(layer: gymnasium.Env, source: MaskSource) -> bool:
    """Return whether a layer may be the one that makes the masks, or that adapts those of the layers inside it."""
    if source is MaskSource.METHOD:
        return "action_masks" in dir(layer)
    methods = [type(layer).step]
    if source is MaskSource.OBSERVATION and isinstance(layer, gymnasium.ObservationWrapper):
        methods.append(type(layer).observation)  # type: ignore[arg-type]
    return not all(method.__module__.startswith("gymnasium.") for method in methods)


def _changes_actions(wrapper: gymnasium.ActionWrapper) -> bool:
    """Return whether the wrapper passes on another action than it gets, for any of some random ones."""
    wrapper.reset(seed=0)
    wrapper.action_space.seed(0)
    tried = (wrapper.action_space.sample() for _ in range(TRIED_ACTIONS))
    return not all(np.array_equal(wrapper.action(action), action) for action in tried)


def _has_mask(info: Any) -> bool:
    """Return whether an `info`, or an observation, holds a mask."""
    return isinstance(info, Mapping) and info.get(MASK_KEY) is not None


class MaskReader:
    """Reads and checks one environment's mask after each reset and step."""

    def __init__(self, env: gymnasium.Env, source: MaskSource, name: str) -> None:
        """`name` is the environment's, for messages."""
        self._source = source
        self._name = name
        self._actions = action_space_of(env.action_space)
        self._method = _mask_method(env)
        self._recorder = _recorder_behind_wrappers(env, self._actions) if source is MaskSource.OBSERVATION else None
        self._nothing_legal = np.zeros(sum(self._actions.choices), bool)

    def read(self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False) -> np.ndarray:
        """Return the mask of the state that the environment has just returned, or raise `BrokenRule`.

        Nobody acts in an episode's last state, so that state needs no mask. Without one, no action is legal there.
        """
        if terminated:
            return self._nothing_legal
        value = self._given_mask(observation, info)
        if value is None and truncated:
            return self._nothing_legal
        what = f"{self._name}'s {self._source.value}"
        if value is None:
            raise BrokenRule(f"{what} is missing in the middle of an episode. Give it for every state, {_WAY_OUT}")
        try:
            masks = as_masks(value, self._actions)
        except ValueError as error:
            raise BrokenRule(f"{what} {error}. Mend it, {_WAY_OUT}") from None
        if not (truncated or has_legal_action(masks, self._actions)[0]):
            raise BrokenRule(
                f"{what} leaves no legal action, and the episode has not ended. End it there with terminated=True, "
                f"keep an action such as a pass legal, {_WAY_OUT}"
            )
        return masks[0]

    def random_action(self, observation: Any, info: Any, rng: np.random.Generator) -> Any:
        """Return any action that is legal in that state, in the form that the environment takes."""
        return self._actions.to_env(random_action(self._actions, rng, self.read(observation, info)))

    def _given_mask(self, observation: Any, info: Any) -> Any:
        if self._source is MaskSource.METHOD:
            assert self._method is not None
            return self._method()
        if self._recorder is not None:
            observation = self._recorder.last_observation
        holder = info if self._source is MaskSource.INFO else observation
        return holder[MASK_KEY] if _has_mask(holder) else None


class _ObservationRecorder(gymnasium.ObservationWrapper):
    """Keeps the last observation on its way to a wrapper that will flatten, stack or drop its mask."""

    last_observation: Any = None

    def observation(self, observation: Any) -> Any:
        self.last_observation = observation
        return observation

    def __getattr__(self, name: str) -> Any:
        """Let the wrapper outside still reach the attributes of the layer that it was built on."""
        if name == "env":  # A copy that is being made has none yet.
            raise AttributeError(name)
        return getattr(self.env, name)


def _mask_method(env: gymnasium.Env) -> Callable[[], Any] | None:
    """Return the outermost `action_masks` method. Gymnasium's wrappers do not pass methods on."""
    methods = (getattr(layer, "action_masks", None) for layer in layers_of(env))
    return next(filter(callable, methods), None)


def _layer_with_mask_entry(env: gymnasium.Env, actions: ActionSpace) -> gymnasium.Env | None:
    """Return the outermost layer whose observations hold a mask, and if possible one that is not stacked."""
    holders = [layer for layer in layers_of(env) if _mask_entry(layer) is not None]
    fitting = [layer for layer in holders if _flat_size(_mask_entry(layer)) == sum(actions.choices)]
    return next(iter(fitting or holders), None)


def _mask_entry(layer: gymnasium.Env) -> Any:
    """Return the space of the mask in a layer's observations, or None if they hold no mask."""
    space = getattr(layer, "observation_space", None)
    return space.spaces.get(MASK_KEY) if isinstance(space, spaces.Dict) else None


def _flat_size(space: spaces.Space) -> int:
    """Return how many numbers a space's values hold. Gymnasium's `flatdim` would count a code as its one-hot vector."""
    if isinstance(space, spaces.Tuple):
        return sum(map(_flat_size, space.spaces))
    return int(np.prod(space.shape or ()))


def _recorder_behind_wrappers(env: gymnasium.Env, actions: ActionSpace) -> _ObservationRecorder | None:
    """Put a recorder around the layer whose observations hold the mask, unless that layer is the outermost."""
    holder = _layer_with_mask_entry(env, actions)
    for layer in layers_of(env):
        if isinstance(layer, gymnasium.Wrapper) and layer.env is holder:
            recorder = _ObservationRecorder(layer.env)
            layer.env = recorder
            return recorder
    return None
