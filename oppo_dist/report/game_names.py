"""A game that a file or a flag names is matched to ours here, without importing or running anything."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

from oppo_actors.envs.minigrid import is_minigrid_id
from oppo_actors.envs.registry import canonical_name
from oppo_actors.spelling import letters


def game_named(text: str, known: Iterable[str]) -> str:
    """Return the name under which a run stores this game. One that is neither `known` nor built in stays as typed."""
    name = unicodedata.normalize("NFKC", text).strip().removeprefix("ale_py:")
    if ":" not in name and not is_minigrid_id(name):  # Looking up either of these would import a module.
        with suppress(ValueError):
            name = canonical_name(name)
    alike = [game for game in known if _key(game) == _key(name)]
    return alike[0] if alike and name not in alike else name


def _key(name: str) -> tuple[str, list[str]]:
    """Case and punctuation do not tell games apart, except between digits, as in `chain-1.0` and `chain-10`."""
    return letters(name), re.findall(r"\d+", name)
