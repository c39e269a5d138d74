"""MiniGrid's missions: the sentences in which some tasks tell their target, such as "go to the red ball"."""

from typing import Any

import gymnasium

from oppo_actors.envs.minigrid_leaves import is_mission
from oppo_actors.envs.observations.leaves import Leaf, leaves_of
from oppo_actors.envs.observations.sentences import Sentence
from oppo_actors.settings import Pictures

EPISODES = 32  # How many episodes are begun, to see whether their missions differ.
_ONE_TARGET = "blockedunlockpickup", "keycorridor", "lockedroom", "obstructedmaze", "unlockpickup"
"""MiniGrid's modules whose missions vary with the colours, though each grid has only one possible target."""


def mission_leaves(env: gymnasium.Env) -> list[Leaf]:
    """Return the observation's missions as texts. There is one, unless a wrapper drops it or adds another."""
    return [Leaf(leaf.path, Sentence()) for leaf in leaves_of(env.observation_space) if is_mission(leaf)]


def needs_mission(env: gymnasium.Env, leaves: list[Leaf]) -> bool:
    """Return whether the mission, which `leaves` select, can differ between episodes. It may reset the task."""
    if not leaves or _has_one_target(env.unwrapped):
        return False
    missions = set()
    for seed in range(EPISODES):
        observation, _ = env.reset(seed=seed)
        missions.add(tuple(leaf.select(observation) for leaf in leaves))
        if len(missions) > 1:
            return True
    return False


def has_room_for_mission(pictures: Pictures | None) -> bool:
    """Return whether a mission can stand beside pictures that are read in this way. Stacks and vectors have no room."""
    return pictures in ("native", "unscaled", "symbols")


def no_room_message(name: str, pictures: Pictures | None) -> str:
    return (
        f"the agent cannot read the mission of {name} with pictures={pictures or 'flat'}. Leave pictures and network "
        "at their defaults, or set missions=false to play without the mission. For a network that reads vectors, add "
        "minigrid.wrappers:FlatObsWrapper to env_wrappers, which gives the mission's letters"
    )


def _has_one_target(task: Any) -> bool:
    """Return whether MiniGrid's own code lays out the task, with one possible mission or one possible target."""
    package, _, module = type(task)._gen_grid.__module__.rpartition(".")
    if package != "minigrid.envs":
        return False
    space = task.observation_space.spaces.get("mission")
    return module.startswith(_ONE_TARGET) or not getattr(space, "ordered_placeholders", None)
