"""Reads the settings that a user gave: each value by its type, each path from the right folder, and named files."""

import os
from pathlib import Path
from typing import Any

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.envs.wrappers import SHIPPED_MODULE
from oppo_actors.fields import Flat
from oppo_actors.sources import names_file, split_reference
from oppo_dist.config.keys import FILE_TEXTS, is_bonus_argument, setting_fields
from oppo_dist.config.objects import as_reference
from oppo_dist.config.placement import RUN_LOCATIONS, URI
from oppo_dist.config.privacy import WITHHELD
from oppo_dist.config.references import (
    ALGO_FILE,
    BONUS_FILE,
    EVAL_ENVS,
    Inline,
    held_out_entries,
    is_file,
    map_references,
)
from oppo_dist.config.user_files import read_text
from oppo_dist.config.values import read_value
from oppo_dist.errors import InputError
from oppo_learners.registry import algorithms


def parse(user: Flat) -> Flat:
    """Return typed values, without `preset`. A bonus's arguments stay as they are until its class is known."""
    for key, value in user.items():
        if WITHHELD in repr(value):
            raise InputError(f"{key} holds the mark of a value that a report or a tracker withheld; give the value")
    settings = {key: value for key, value in user.items() if key != "preset"}
    settings |= {key: _file_text(key, value) for key, value in settings.items() if key in FILE_TEXTS}
    settings |= {key: read_value(key, value) for key, value in settings.items() if not is_bonus_argument(key)}
    for key in ("bonus.name", "cells", "network"):
        if key in settings and not names_file(settings[key]):  # A built-in name may have any letter case.
            settings[key] = settings[key].lower()
    return settings


def with_absolute_paths(settings: Flat, folder: Path) -> Flat:
    """Take the paths among the settings as relative to `folder`. A Python class or function becomes a reference."""
    paths: Flat = {key: _absolute(str(text).strip(), folder) for key, text in settings.items() if _is_path(key, text)}
    for key in RUN_LOCATIONS:
        if isinstance(settings.get(key), str | os.PathLike):
            location = str(settings[key]).strip()
            if URI.match(location):
                paths[key] = location
            elif location.lower() not in ("", "none", "null"):
                paths[key] = os.path.normpath(_absolute(location, folder))
    if settings.get(EVAL_ENVS):
        paths[EVAL_ENVS] = [with_absolute_paths(entry, folder) for entry in held_out_entries(settings[EVAL_ENVS])]
    return map_references(settings | paths, lambda stored_as, name: _absolute_reference(stored_as, name, folder))


def _absolute_reference(stored_as: str, name: Any, folder: Path) -> Any:
    if stored_as == BONUS_FILE and (built_in := _built_in_bonus_name(name)):
        return built_in
    if stored_as == ALGO_FILE and (built_in := _built_in_learner_name(name)):
        return built_in
    if isinstance(name, type) and name.__module__ == SHIPPED_MODULE:
        return f"{SHIPPED_MODULE}:{name.__name__}"
    if isinstance(name, Inline) or not is_file(stored_as, name):
        return as_reference(name)
    file, attribute = split_reference(name.strip())
    return f"{_absolute(file, folder)}:{attribute}"


def _built_in_bonus_name(value: Any) -> str | None:
    """Return the name of a built-in bonus that was given as its class, such as `rnd` for `RND`."""
    if not getattr(value, "__module__", "").startswith("oppo_actors.bonuses."):
        return None
    names = {class_name: name for name, class_name in BUILT_IN_BONUSES.items()}
    return names.get(value.__name__)


def _built_in_learner_name(value: Any) -> str | None:
    """Return the name of a built-in learner that was given as its class, such as `oppo` for `OPPO`."""
    if not isinstance(value, type):
        return None
    names = {algorithm.class_path: name for name, algorithm in algorithms().items()}
    return names.get(f"{value.__module__}:{value.__qualname__}")


def _file_text(key: str, value: Any) -> Any:
    """Return the text of a `FileText` setting, which may be given as the text, its rows, its file or `default`."""
    is_rows = isinstance(value, list | tuple)
    if value is None or (is_rows and None in value):
        raise InputError(
            f"{key} is empty, or a row of it is. In YAML a # begins a comment: "
            f"write `{key.rpartition('.')[2]}: |` and the rows under it, or quote each row"
        )
    if is_rows:
        return "\n".join(map(str, value))
    if _is_path(key, value):
        return read_text(Path(value))
    return setting_fields()[key].default if _is_default(value) else value


def _absolute(path: str, folder: Path) -> str:
    return str(folder.absolute() / os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user.


def _is_default(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "default"


def _is_path(key: str, value: Any) -> bool:
    """Return whether the value of a `FileText` setting names a file, and is not the text itself."""
    if key not in FILE_TEXTS:
        return False
    if not isinstance(value, str):
        return isinstance(value, Path)
    could_be_text = "\n" in value or set(value) <= set(FILE_TEXTS[key].alphabet)
    return not could_be_text and not _is_default(value)
