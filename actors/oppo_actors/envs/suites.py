"""Every environment that can be named on this machine, in the groups that `oppo-dist list` shows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium

from oppo_actors.envs import mazes, minigrid, mujoco
from oppo_actors.envs.registry import FAMILIES


class Suite(NamedTuple):
    """Environments that belong together."""

    summary: str
    names: Sequence[str]
    missing: str = ""
    """Why there are no names, with the command that installs them."""


def suites() -> list[Suite]:
    """Return a suite for each family. That of Gymnasium is split by the extra that its ids need."""
    *named_families, gymnasium_family = FAMILIES
    return [
        *(Suite(family.summary, family.names()) for family in named_families),
        _of_extra("MiniGrid and BabyAI", minigrid.register_for, "MiniGrid-Empty-5x5-v0", minigrid.is_minigrid_id),
        _of_extra("MuJoCo, for continuous control", mujoco.register_for, "Hopper-v5", mujoco.is_mujoco_id),
        _of_extra("Mazes in MuJoCo", mujoco.register_for, "PointMaze_UMaze-v3", mazes.is_maze_id),
        Suite(gymnasium_family.summary, _registered(_is_gymnasiums_own)),
    ]


def _of_extra(
    summary: str, register_for: Callable[[str], None], example: str, is_member: Callable[[str], bool]
) -> Suite:
    """Return the ids that an extra provides. Asking for the `example` registers them all, or says what to install."""
    try:
        register_for(example)
    except ValueError as error:
        return Suite(summary, (), missing=str(error))
    return Suite(summary, _registered(is_member))


def _registered(is_member: Callable[[str], bool]) -> list[str]:
    """Return the newest version of each id that `is_member`. Many older ones are registered only to be refused."""
    specs = sorted(gymnasium.registry.values(), key=lambda spec: (spec.name, spec.version or 0))
    newest = {(spec.namespace, spec.name): spec.id for spec in specs}
    return [id_ for id_ in newest.values() if is_member(id_)]


def _is_gymnasiums_own(id_: str) -> bool:
    return str(gymnasium.registry[id_].entry_point).startswith("gymnasium.envs.") and not mujoco.is_mujoco_id(id_)
