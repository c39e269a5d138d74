"""From an environment's name to its instances."""

import difflib
import importlib
import re

import cv2
import gymnasium

from oppo_actors.envs.atari import MULTIPLAYER_ONLY, Atari, atari_info, games
from oppo_actors.envs.base import Env, EnvInfo
from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.tile import Tile, tile_info
from oppo_actors.settings import AtariSettings, TileSettings

TILE = "bandit_tile"
_ALE_ID = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:(?:noframeskip|deterministic)?-v[045])?", re.IGNORECASE | re.DOTALL)


def canonical_name(name: str) -> str:
    """A game's ROM name, `bandit_tile`, or a Gymnasium id. A game's id names the game only, never a protocol."""
    name = name.strip()
    own = {_letters(game): game for game in [*games(), TILE]} | {"montezumasrevenge": "montezuma_revenge"}
    ale_id = _ALE_ID.fullmatch(name)
    letters = _letters(ale_id[1] if ale_id else name)
    others = {id_.lower(): id_ for id_, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)}
    if name.lower() in others:
        return others[name.lower()]
    if letters in own:
        return own[letters]
    if letters in map(_letters, MULTIPLAYER_ONLY):
        raise ValueError(f"{name} needs two players, and only single-player games are supported")
    if ":" in name:
        _spec(name)
        return name
    known = own | {_letters(id_): id_ for id_ in others.values()}
    nearest = difflib.get_close_matches(letters, known, n=1, cutoff=0)[0]
    raise ValueError(f"unknown environment {name!r}; the nearest is {known[nearest]}")


class EnvFactory:
    """Travels to the actors, and so carries an environment that only the driver has registered."""

    info: EnvInfo

    def __init__(self, name: str, atari: AtariSettings, tile: TileSettings) -> None:
        self._name, self._atari, self._tile = name, atari, tile
        if name == TILE:
            self.info = tile_info(tile)
        elif name in games():
            self.info = atari_info(name, atari)
        else:
            self._spec = _spec(name)
            try:
                probe = GymnasiumEnv(self._spec)
            except (gymnasium.error.Error, ImportError) as error:
                raise ValueError(f"cannot make {name}: {error}") from error
            self.info = probe.info
            probe.close()

    def make(self) -> Env:
        cv2.setNumThreads(0)  # Actors already take a core each.
        if self.info.kind == "atari":
            return Atari(self._name, self._atari)
        return Tile(self._tile) if self.info.kind == "tile" else GymnasiumEnv(self._spec)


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


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
