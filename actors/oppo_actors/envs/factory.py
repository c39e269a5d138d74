"""From an environment's name to its instances."""

import copy
import importlib
import re
from dataclasses import replace

import cv2
import gymnasium

from oppo_actors.envs.atari import MULTIPLAYER_ONLY, Atari, atari_info, games
from oppo_actors.envs.base import Env, EnvInfo
from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.tile import Tile, tile_info
from oppo_actors.settings import AtariSettings, TileSettings
from oppo_actors.spelling import letters, near_match

TILE = "bandit_tile"
INDEX_ARGUMENT = "oppo_env_index"
"""A Gymnasium spec that has this among its `kwargs` is given, in it, the environment's index in the run."""
_ALE_ID = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:(?:noframeskip|deterministic)?-v[045])?", re.IGNORECASE | re.DOTALL)


def canonical_name(name: str) -> str:
    """A game's ROM name, `bandit_tile`, or a Gymnasium id. A game's id names the game only, never a protocol."""
    name = name.strip()
    own = {letters(game): game for game in [*games(), TILE]} | {"montezumasrevenge": "montezuma_revenge"}
    ale_id = _ALE_ID.fullmatch(name)
    typed = letters(ale_id[1] if ale_id else name)
    others = {id_.lower(): id_ for id_, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)}
    if name.lower() in others:
        return others[name.lower()]
    if typed in own:
        return own[typed]
    if typed in map(letters, MULTIPLAYER_ONLY):
        raise ValueError(f"{name} needs two players, and only single-player games are supported")
    if ":" in name:
        _spec(name)
        return name
    if match := near_match(name, others.values()) or near_match(typed, own.values()):
        raise ValueError(f"unknown environment {name!r}; the nearest is {match}")
    raise ValueError(
        f"unknown environment {name!r}; give an Atari game, {TILE} or a Gymnasium id. "
        "If a package registers the id, name its module too, as MODULE:ID"
    )


class EnvFactory:
    """Travels to the actors, and so carries an environment that only the driver has registered."""

    info: EnvInfo
    is_numbered = False
    """Whether the run's environments may differ by their index."""

    def __init__(self, name: str, atari: AtariSettings, tile: TileSettings) -> None:
        self._name, self._atari, self._tile = name, atari, tile
        if name == TILE:
            self.info = tile_info(tile)
        elif name in games():
            self.info = atari_info(name, atari)
        else:
            self._spec = _spec(name)
            self.is_numbered = INDEX_ARGUMENT in self._spec.kwargs
            try:
                probe = GymnasiumEnv(self._spec)
            except (gymnasium.error.Error, ImportError) as error:
                raise ValueError(f"cannot make {name}: {error}") from error
            self.info = probe.info
            probe.close()

    def unnumbered(self) -> "EnvFactory":
        """A factory that tells every environment that it is the first."""
        factory = copy.copy(self)
        factory.is_numbered = False
        return factory

    def make(self, index: int = 0) -> Env:
        cv2.setNumThreads(0)  # Actors already take a core each.
        if self.info.kind == "atari":
            return Atari(self._name, self._atari)
        if self.info.kind == "tile":
            return Tile(self._tile)
        return GymnasiumEnv(replace(self._spec, kwargs={INDEX_ARGUMENT: index}) if self.is_numbered else self._spec)


def _spec(name: str) -> gymnasium.envs.registration.EnvSpec:
    module, _, id_ = name.rpartition(":")
    if module and (module.endswith(".py") or not all(part.isidentifier() for part in module.split("."))):
        raise ValueError(f"cannot find {name}: give an importable module and not a file, as in my_env:{id_}")
    try:
        if module:
            importlib.import_module(module)
        return gymnasium.spec(id_)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"cannot find {name}: {error}") from error
