"""The list of the families of environments, and the look-up of a name that a user typed."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs import minigrid, mujoco
from oppo_actors.envs.atari import MULTIPLAYER_ONLY, AtariFactory
from oppo_actors.envs.crafter import CrafterFactory
from oppo_actors.envs.deep_sea import DeepSeaFactory
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.envs.gymnasium_maker import find_spec
from oppo_actors.envs.minatar import MinAtarFactory
from oppo_actors.envs.tile import TileFactory
from oppo_actors.sources import NO_SOURCES, Sources, names_file
from oppo_actors.spelling import letters_and_digits, near_match

FAMILIES: tuple[type[EnvFactory], ...] = (
    AtariFactory,
    TileFactory,
    DeepSeaFactory,
    CrafterFactory,
    MinAtarFactory,
    GymnasiumFactory,
)
"""Gymnasium comes last, because it takes every name that the other families do not list."""

_ALE_ID = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:(?:noframeskip|deterministic)?-v[045])?", re.IGNORECASE | re.DOTALL)


def family_of(name: str) -> type[EnvFactory]:
    return next((family for family in FAMILIES if name in family.names()), FAMILIES[-1])


def open_envs(settings: Mapping[str, Any], sources: Sources = NO_SOURCES) -> EnvFactory:
    """Return the factory for nested settings, whose `env` is a canonical name."""
    return family_of(settings["env"])(settings["env"], settings, sources)


def canonical_name(name: str) -> str:
    """Return the name as a run stores it. An id such as `ALE/Pong-v5` names only the game, and never a protocol."""
    name = name.strip()
    if names_file(name):
        return name
    if name.lower().endswith(".py"):
        raise ValueError(f"unknown environment {name!r}; name its class or its function too, as FILE.py:Name")
    minigrid.register_for(name)
    if ":" not in name:
        mujoco.register_for(name)

    gymnasium_ids = {id_.lower(): id_ for id_, spec in gymnasium.registry.items() if not _is_ale(spec)}
    if name.lower() in gymnasium_ids:
        return gymnasium_ids[name.lower()]

    built_in = {letters_and_digits(member): member for family in FAMILIES for member in family.names()}
    built_in["montezumasrevenge"] = "montezuma_revenge"
    ale_id = _ALE_ID.fullmatch(name)
    typed = letters_and_digits(ale_id[1] if ale_id else name)
    if member := built_in.get(letters_and_digits(name)) or built_in.get(typed):
        return member
    if typed in map(letters_and_digits, MULTIPLAYER_ONLY):
        raise ValueError(f"{name} needs two players, and only single-player games are supported")
    if ":" in name:
        find_spec(name)
        return name
    if nearest := near_match(name, gymnasium_ids.values()) or near_match(typed, built_in.values()):
        raise ValueError(f"unknown environment {name!r}; the nearest is {nearest}")
    titles = ", ".join(family.title for family in FAMILIES[:-1])
    raise ValueError(
        f"unknown environment {name!r}; give {titles}, a Gymnasium id or FILE.py:Name. If a package registers the id, "
        "name its module too, as MODULE:ID"
    )


def _is_ale(spec: EnvSpec) -> bool:
    return "ale_py" in str(spec.entry_point)
