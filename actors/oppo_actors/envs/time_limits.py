"""Refusing a time limit that would have no effect.

An environment's own code, its registration, `env_kwargs` and `env_wrappers` can each limit an episode's length, and
only the shortest limit applies. A user who asks for a longer one is told which limit hides it.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from oppo_actors.envs.gymnasium_masks import MaskReader, find_mask_source
from oppo_actors.envs.minigrid import is_minigrid
from oppo_actors.envs.wrappers import layers_of
from oppo_actors.errors import BrokenRule

TIME_LIMIT = "max_episode_steps"
"""The argument that `gymnasium.make` turns into a `TimeLimit`, unless the environment has its own of that name."""
MAX_STEPS = 4000
MAX_SECONDS = 1.0
"""Random play looks for a limit in the environment's own code for at most `MAX_STEPS` steps, and this long."""
MINIGRID_EPISODES = 8  # How many episodes' limits are read, since BabyAI sets one for each mission.


class _Limit(NamedTuple):
    """One limit on the length of an episode."""

    steps: float
    asked_by: str | None  # The user's setting that gave it, or None if the environment came with it.
    remedy: str  # Advice on how to raise it.


def check_time_limits(
    env: gymnasium.Env,
    made: gymnasium.Env,
    name: str,
    kwargs: Mapping[str, Any],
    is_own_argument: bool,
    has_masks: bool,
) -> None:
    """Raise `BrokenRule` if a limit that the user set is hidden by a shorter one.

    The user may shorten a limit of their own with another one further out. `made` is `env` without `env_wrappers`, and
    `is_own_argument` is whether its constructor takes `max_episode_steps`. `has_masks` is whether the run has masks.
    """
    limits = [*_limits_as_made(made, kwargs, is_own_argument), *_limits_of_wrappers(env, made)]
    if not any(limit.asked_by for limit in limits):
        return
    limits = [*_limit_in_own_code(made, name, kwargs, limits, has_masks), *limits]  # The innermost comes first.
    for position, asked in enumerate(limits):
        if not asked.asked_by:
            continue
        inner = limits[:position]
        outer = [limit for limit in limits[position + 1 :] if not limit.asked_by]
        shortest = min(inner + outer, key=lambda limit: limit.steps, default=asked)
        if shortest.steps < asked.steps:
            raise BrokenRule(
                f"{asked.asked_by} would have no effect, because {name} ends its episodes after {shortest.steps:,} "
                f"steps; {shortest.remedy}"
            )


def _limits_as_made(made: gymnasium.Env, kwargs: Mapping[str, Any], is_own_argument: bool) -> Iterator[_Limit]:
    """Yield the limits of the constructor's arguments and of the `TimeLimit` layers, the innermost first."""
    key = f"env_kwargs.{TIME_LIMIT}"
    if is_minigrid(made) and isinstance(kwargs.get("max_steps"), int):
        yield _Limit(kwargs["max_steps"], "env_kwargs.max_steps", "set env_kwargs.max_steps")
    if is_own_argument and isinstance(kwargs.get(TIME_LIMIT), int):
        yield _Limit(kwargs[TIME_LIMIT], key, f"set {key}")
    for layer in reversed(list(layers_of(made))):
        if not isinstance(layer, TimeLimit):
            continue
        steps = layer._max_episode_steps
        if layer is made and not is_own_argument:  # `gymnasium.make` added it.
            yield _Limit(steps, key if TIME_LIMIT in kwargs else None, f"set {key}")
        else:
            yield _Limit(steps, None, "change that limit where the environment is made or registered")
    if not is_own_argument and TIME_LIMIT in kwargs and kwargs[TIME_LIMIT] is None:  # The user asked for no limit.
        yield _Limit(math.inf, key, f"set {key}")


def _limits_of_wrappers(env: gymnasium.Env, made: gymnasium.Env) -> Iterator[_Limit]:
    """Yield the limits that `env_wrappers` added, the innermost first."""
    layers_as_made = list(layers_of(made))
    for layer in reversed(list(layers_of(env))):
        if isinstance(layer, TimeLimit) and layer not in layers_as_made:
            yield _Limit(layer._max_episode_steps, "the TimeLimit of env_wrappers", "raise the inner TimeLimit")


def _limit_in_own_code(
    made: gymnasium.Env, name: str, kwargs: Mapping[str, Any], outer: list[_Limit], has_masks: bool
) -> Iterator[_Limit]:
    """Yield the limit that the environment's own code applies, if one can be found."""
    task: Any = made.unwrapped
    if not is_minigrid(made):
        masks = _own_masks(made, name) if has_masks else None
        if has_masks and masks is None:  # Only a wrapper knows the legal actions.
            return
        if steps := _truncation_in_random_play(made, masks, below=min(limit.steps for limit in outer)):
            yield _Limit(steps, None, "that limit is in the environment's own code, so change it there")
    elif not isinstance(kwargs.get("max_steps"), int):
        longest = 0
        for seed in range(MINIGRID_EPISODES):
            made.reset(seed=seed)
            longest = max(longest, task.max_steps)
        yield _Limit(longest, None, "set env_kwargs.max_steps, which also enters MiniGrid's reward")


def _own_masks(made: gymnasium.Env, name: str) -> MaskReader | None:
    """Return a reader of the masks that the environment gives without `env_wrappers`, if it gives any."""
    try:
        source = find_mask_source(made)
    except ValueError:  # Only a wrapper makes its actions playable.
        return None
    return None if source is None else MaskReader(made, source, name)


def _truncation_in_random_play(env: gymnasium.Env, masks: MaskReader | None, below: float) -> int | None:
    """Return the length at which the environment truncates its episodes, if that is less than `below`.

    A length counts as a limit if the first two truncations both come at it, and no episode was longer.
    """
    deadline = time.monotonic() + MAX_SECONDS
    truncations: list[int] = []
    length = 0
    longest = 0
    env.action_space.seed(0)
    rng = np.random.default_rng(0)
    with suppress(TypeError, ValueError):  # The check of Gymnasium's contract, which comes next, explains these.
        observation, info = env.reset(seed=0)
        for step in range(MAX_STEPS):
            action = env.action_space.sample() if masks is None else masks.random_action(observation, info, rng)
            observation, _, terminated, truncated, info = env.step(action)
            length += 1
            longest = max(longest, length)
            if length >= below or time.monotonic() > deadline:
                return None
            if truncated and not terminated:
                truncations.append(length)
            if len(truncations) == 2:
                return longest if truncations == [longest, longest] else None
            if terminated or truncated:
                observation, info = env.reset(seed=step + 1)
                length = 0
    return None
