"""The two settings that can name a file: `bonus.name` and `tile.map`."""

import os
from pathlib import Path
from typing import Any

from oppo_actors.envs.tile_map import DEFAULT_MAP
from oppo_dist.config.keys import Flat
from oppo_dist.config.user_files import read_text
from oppo_dist.errors import InputError


def anchored(settings: Flat, folder: Path) -> Flat:
    """Make the paths among the settings absolute, taking them as relative to `folder`."""
    settings = dict(settings)
    if isinstance(name := settings.get("bonus.name"), str) and ":" in name:
        file, _, class_name = name.strip().rpartition(":")
        settings["bonus.name"] = f"{_absolute(file, folder)}:{class_name}"
    if _is_map_path(path := settings.get("tile.map")):
        settings["tile.map"] = _absolute(str(path).strip(), folder)
    return settings


def map_text(value: Any) -> Any:
    """From a map's text, its rows, its file or `default`."""
    rows = value if isinstance(value, list | tuple) else [value]
    if None in rows:
        raise InputError(
            "tile.map is empty, or a row of it is. In YAML a # begins a comment: "
            "write `map: |` and the rows under it, or quote each row"
        )
    if rows is value:
        return "\n".join(map(str, rows))
    return read_text(Path(value)) if _is_map_path(value) else DEFAULT_MAP if _is_default(value) else value


def _absolute(path: str, folder: Path) -> str:
    return str(folder.absolute() / os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user.


def _is_default(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "default"


def _is_map_path(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, Path)
    return not _is_default(value) and "\n" not in value and bool(set(value) - set(".#SGg "))
