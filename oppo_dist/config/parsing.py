"""The first step of `resolve`: reading each value that the user gave by its type, and the files that some name."""

import os
from pathlib import Path
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.config.keys import FIELDS, FILE_TEXTS, read_value
from oppo_dist.config.user_files import read_text
from oppo_dist.errors import InputError


def parse(user: Flat) -> Flat:
    """Return typed values. A bonus's own settings stay as they are until its class is known."""
    user = {
        key: _file_text(key, value) if key in FILE_TEXTS else value for key, value in user.items() if key != "preset"
    }
    if isinstance(cls := user.get("bonus.name"), type):
        raise InputError(f"a bonus is given by its file, which is stored with the run: bonus='FILE.py:{cls.__name__}'")
    user |= {key: read_value(key, value) for key, value in user.items() if key in FIELDS or key[:6] != "bonus."}
    if "bonus.name" in user and ":" not in user["bonus.name"]:
        user["bonus.name"] = user["bonus.name"].lower()
    return user


def anchored(settings: Flat, folder: Path) -> Flat:
    """Make the paths among the settings absolute, taking them as relative to `folder`."""
    paths = {key: _absolute(str(value).strip(), folder) for key, value in settings.items() if _is_path(key, value)}
    if isinstance(name := settings.get("bonus.name"), str) and ":" in name:
        file, _, class_name = name.strip().rpartition(":")
        paths["bonus.name"] = f"{_absolute(file, folder)}:{class_name}"
    return settings | paths


def _file_text(key: str, value: Any) -> Any:
    """Return the text of a `FileText` setting, which may be given as the text, its rows, its file or `default`."""
    rows = value if isinstance(value, list | tuple) else [value]
    if None in rows:
        raise InputError(
            f"{key} is empty, or a row of it is. In YAML a # begins a comment: "
            f"write `{key.rpartition('.')[2]}: |` and the rows under it, or quote each row"
        )
    if rows is value:
        return "\n".join(map(str, rows))
    return read_text(Path(value)) if _is_path(key, value) else FIELDS[key].default if _is_default(value) else value


def _absolute(path: str, folder: Path) -> str:
    return str(folder.absolute() / os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user.


def _is_default(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "default"


def _is_path(key: str, value: Any) -> bool:
    if key not in FILE_TEXTS or not isinstance(value, str):
        return key in FILE_TEXTS and isinstance(value, Path)
    return not _is_default(value) and "\n" not in value and bool(set(value) - set(FILE_TEXTS[key].alphabet))
