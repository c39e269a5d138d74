"""A MiniGrid task may tell its target only in its mission, a sentence that no network here reads."""

from typing import Any

import gymnasium
import numpy as np

from oppo_actors.envs.minigrid_leaves import is_mission
from oppo_actors.envs.observations import Leaf, leaves_of, value_at
from oppo_actors.errors import BrokenRule

EPISODES = 32  # So many episodes are begun, to see whether their missions differ.
_ONE_TARGET = "blockedunlockpickup", "keycorridor", "lockedroom", "obstructedmaze", "unlockpickup"
"""These modules' missions vary with the colours, but each grid has only one thing that could be the target."""
_MINIGRIDS_ENTRIES = "image", "direction", "goal_direction"
_FLAT_LETTERS = 96  # `FlatObsWrapper` has room for so many by default.


def check_mission(env: gymnasium.Env, name: str) -> None:
    """Refuse a task whose mission differs between episodes and is left out, unless another entry may stand for it."""
    task: Any = env.unwrapped
    leaves = list(leaves_of(env.observation_space))
    if not any(map(is_mission, leaves)) or _is_known_to_need_none(task):
        return
    missions, observations = set(), []
    for seed in range(EPISODES):
        observations.append(env.reset(seed=seed)[0])
        missions.add(task.mission)
    added = [leaf for leaf in leaves if not is_mission(leaf) and leaf.name.split(".")[0] not in _MINIGRIDS_ENTRIES]
    if len(missions) > 1 and not any(_varies(leaf, observations) for leaf in added):
        first, second, *_ = sorted(missions)
        raise BrokenRule(
            f"{name} tells its target in its mission, such as {first!r} or {second!r}, and the agent cannot read text. "
            f"Add {_wrapper_for(missions)} as the last of env_wrappers, and the agent sees the mission's letters. To "
            "play without the mission, add minigrid.wrappers:ImgObsWrapper. If your own wrapper already shows the "
            "target, have it remove the key mission"
        )


def _is_known_to_need_none(task: Any) -> bool:
    """Return whether MiniGrid's own code lays out the task, with one possible mission or one possible target."""
    package, _, module = type(task)._gen_grid.__module__.rpartition(".")
    if package != "minigrid.envs":
        return False
    space = task.observation_space.spaces.get("mission")
    return module.startswith(_ONE_TARGET) or not getattr(space, "ordered_placeholders", None)


def _varies(leaf: Leaf, observations: list[Any]) -> bool:
    first, *others = (value_at(leaf.path, observation) for observation in observations)
    return not all(np.array_equal(first, other) for other in others)


def _wrapper_for(missions: set[str]) -> str:
    """Name the wrapper that shows the letters. The one that shows words does not know all of BabyAI's."""
    room = 2 * max(map(len, missions))  # Longer ones than were seen are likely.
    if room <= _FLAT_LETTERS:
        return "minigrid.wrappers:FlatObsWrapper"
    return f"{{minigrid.wrappers:FlatObsWrapper: {{maxStrLen: {room}}}}}"
