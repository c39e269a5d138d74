"""The names of a Gymnasium environment's actions, which exports list and branched runs compare."""

from enum import EnumMeta
from typing import Any

import gymnasium
from gymnasium import spaces

from oppo_actors.envs.minigrid import is_minigrid
from oppo_actors.envs.wrappers import SHIPPED_MODULE, layers_of


def action_meanings(env: gymnasium.Env) -> tuple[str, ...]:
    """Return the actions' names, if the environment has them as ALE or MiniGrid does, and no wrapper may remap them."""
    *wrappers, _ = layers_of(env)
    if any(map(_may_remap_actions, wrappers)):
        return ()
    task: Any = env.unwrapped
    if hasattr(task, "get_action_meanings"):
        names = [str(name) for name in task.get_action_meanings()]
    elif is_minigrid(env) and isinstance(task.actions, EnumMeta):
        members: Any = task.actions
        names = [action.name for action in sorted(members)][: task.action_space.n]  # Some tasks allow only the first.
    else:
        return ()
    return tuple(names) if env.action_space == spaces.Discrete(len(names)) else ()


def _may_remap_actions(wrapper: gymnasium.Env) -> bool:
    """Gymnasium and MiniGrid remap actions only in an `ActionWrapper`. Any other package's `step` may do so too."""
    has_known_step = type(wrapper).step.__module__.startswith(("gymnasium.", "minigrid.", SHIPPED_MODULE))
    return isinstance(wrapper, gymnasium.ActionWrapper) or not has_known_step
