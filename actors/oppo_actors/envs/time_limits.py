"""Of several time limits only the shortest applies. A longer one that the user asks for is refused, not ignored."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
from gymnasium.wrappers import TimeLimit

from oppo_actors.envs.gymnasium_env import layers_of
from oppo_actors.envs.minigrid import is_minigrid
from oppo_actors.errors import BrokenRule

TIME_LIMIT = "max_episode_steps"
"""Gymnasium applies this argument, unless the environment has its own of that name."""
MAX_STEPS, MAX_SECONDS = 4000, 1.0
"""The search for a limit in the environment's own code stops at either of these."""
MINIGRID_EPISODES = 8  # BabyAI sets its limit anew for each mission.


class _Limit(NamedTuple):
    steps: float
    asked_by: str | None  # The setting that gave it, or None if the environment came with it.
    remedy: str  # How to raise it.


def check_time_limits(
    env: gymnasium.Env, made: gymnasium.Env, name: str, kwargs: Mapping[str, Any], is_own_argument: bool
) -> None:
    """Raise `BrokenRule` if a limit that the user set is hidden by a shorter one. They may shorten their own.

    `made` is `env` without `env_wrappers`. `is_own_argument` is whether its constructor takes `max_episode_steps`.
    """
    limits = [*_limits_of(made, kwargs, is_own_argument), *_limits_of_wrappers(env, made)]
    if not any(limit.asked_by for limit in limits):
        return
    limits = [*_inner_limit(made, kwargs, limits), *limits]
    for place, asked in enumerate(limits):
        others = limits[:place] + [outer for outer in limits[place + 1 :] if not outer.asked_by]
        shortest = min(others, key=lambda limit: limit.steps, default=asked)
        if asked.asked_by and shortest.steps < asked.steps:
            raise BrokenRule(
                f"{asked.asked_by} would have no effect, because {name} ends its episodes after {shortest.steps:,} "
                f"steps; {shortest.remedy}"
            )


def _limits_of(made: gymnasium.Env, kwargs: Mapping[str, Any], is_own_argument: bool) -> Iterator[_Limit]:
    """Yield the limits of the constructor's arguments and of the `TimeLimit` layers, the innermost first."""
    key = f"env_kwargs.{TIME_LIMIT}"
    if is_minigrid(made) and isinstance(kwargs.get("max_steps"), int):
        yield _Limit(kwargs["max_steps"], "env_kwargs.max_steps", "set env_kwargs.max_steps")
    if is_own_argument and isinstance(kwargs.get(TIME_LIMIT), int):
        yield _Limit(kwargs[TIME_LIMIT], key, f"set {key}")
    for layer in reversed(list(layers_of(made))):
        if isinstance(layer, TimeLimit) and layer is made and not is_own_argument:
            yield _Limit(layer._max_episode_steps, key if TIME_LIMIT in kwargs else None, f"set {key}")
        elif isinstance(layer, TimeLimit):
            yield _Limit(
                layer._max_episode_steps, None, "change that limit where the environment is made or registered"
            )
    if not is_own_argument and kwargs.get(TIME_LIMIT, 0) is None:
        yield _Limit(math.inf, key, f"set {key}")


def _limits_of_wrappers(env: gymnasium.Env, made: gymnasium.Env) -> Iterator[_Limit]:
    inner = list(layers_of(made))
    for layer in reversed(list(layers_of(env))):
        if isinstance(layer, TimeLimit) and layer not in inner:
            yield _Limit(layer._max_episode_steps, "the TimeLimit of env_wrappers", "raise the inner TimeLimit")


def _inner_limit(made: gymnasium.Env, kwargs: Mapping[str, Any], outer: list[_Limit]) -> Iterator[_Limit]:
    """Yield the limit that the environment's own code has, if one shows."""
    task: Any = made.unwrapped
    if not is_minigrid(made):
        if steps := _truncation_in_play(made, min(limit.steps for limit in outer)):
            yield _Limit(steps, None, "that limit is in the environment's own code, so change it there")
    elif not isinstance(kwargs.get("max_steps"), int):
        longest = 0
        for seed in range(MINIGRID_EPISODES):
            made.reset(seed=seed)
            longest = max(longest, task.max_steps)
        yield _Limit(longest, None, "set env_kwargs.max_steps, which also enters MiniGrid's reward")


def _truncation_in_play(env: gymnasium.Env, below: float) -> int | None:
    """Return the length at which random play is truncated twice, with no longer episode, if that is `below` a limit."""
    deadline = time.monotonic() + MAX_SECONDS
    truncations: list[int] = []
    length = longest = 0
    env.action_space.seed(0)
    with suppress(TypeError, ValueError):  # The check of Gymnasium's contract, which comes next, explains these.
        env.reset(seed=0)
        for step in range(MAX_STEPS):
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            length += 1
            longest = max(longest, length)
            if length >= below or time.monotonic() > deadline:
                return None
            if truncated and not terminated:
                truncations.append(length)
            if len(truncations) == 2:
                return longest if truncations == [longest, longest] else None
            if terminated or truncated:
                env.reset(seed=step + 1)
                length = 0
    return None
