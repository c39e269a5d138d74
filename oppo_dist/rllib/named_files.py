"""A config may name files, such as a bonus or a map. A checkpoint keeps their text, so it loads without them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oppo_actors.fields import Flat
from oppo_actors.sources import split
from oppo_dist.api.config import Config
from oppo_dist.config.keys import FILE_TEXTS, flatten
from oppo_dist.config.objects import name_of
from oppo_dist.config.parsing import anchored
from oppo_dist.config.references import BONUS_FILE, Inline, mapped

SavedFiles = dict[str, list[str]]
"""This maps a setting's key, or a file's stored name, to a pair: the value as it was given, and the file's text."""


def saved_files(chosen: Mapping[str, Any], config: Config) -> SavedFiles:
    resolved = config.resolved
    given = flatten(chosen.get("settings", {})) | {"env": chosen.get("env")}
    given |= flatten({"bonus": chosen["bonus"]}) if "bonus" in chosen else {}
    if resolved.settings.keys() & FILE_TEXTS:
        given |= flatten({resolved.envs.kind: chosen.get("env_config")})
    saved = {key: [str(given[key]), resolved.settings[key]] for key in FILE_TEXTS if key in given}

    def save(stored_as: str, name: Any) -> None:
        if stored_as in resolved.sources:
            saved[_key(stored_as)] = [_as_given(name), resolved.sources[stored_as].text]

    mapped(given, save)
    return saved


def located(settings: Flat, saved: SavedFiles, home: Path) -> Flat:
    """Return the settings pointed at the saved texts, or else at files under `home`."""

    def from_checkpoint(stored_as: str, name: Any) -> Any:
        given, text = saved.get(_key(stored_as), (None, ""))
        return Inline(f"{stored_as}:{split(given)[1]}", text) if given == _as_given(name) else name

    texts = {key: saved[key][1] for key in FILE_TEXTS if key in saved and str(settings.get(key)) == saved[key][0]}
    return anchored(mapped(settings, from_checkpoint) | {key: text.splitlines() for key, text in texts.items()}, home)


def _key(stored_as: str) -> str:
    return "bonus.name" if stored_as == BONUS_FILE else stored_as


def _as_given(name: Any) -> str:
    """Describe a name or an object. An object's source may be gone where the checkpoint is loaded."""
    return str(name) if isinstance(name, str) or not callable(name) else f":{name_of(name)}"
