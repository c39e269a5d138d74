"""References to a user's code, which settings give as `FILE.py:Name`.

A run stores each such file under a fixed name, such as `bonus.py`, and has its checksum among the settings. So the
file's text is part of the experiment, and the path that the user typed is not. The modules beside a file that it
imports are stored in a folder such as `bonus.modules`, and the checksum covers them too.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from oppo_actors.fields import Flat, listed_names
from oppo_actors.sources import Source, Sources, names_file, split_reference
from oppo_dist.config.keys import flatten
from oppo_dist.config.source_files import read_source
from oppo_dist.errors import InputError

ALGO_FILE = "algo.py"
BONUS_FILE = "bonus.py"
CELLS_FILE = "cells.py"
ENV_FILE = "env.py"
NETWORK_FILE = "network.py"
EVAL_ENVS = "eval_envs"
FILE_NAMES = r"(algo|bonus|cells|network|(eval\d+_)?(env|wrapper\d+))\.py"
"""A pattern for each name under which a run stores a user's file."""
MODULE_PATHS = FILE_NAMES.removesuffix(r"\.py") + r"\.modules(/\w+)+\.py"
"""A pattern for the path of each module that is stored with such a file."""

_FILE_OF_KEY = {
    "algo": ALGO_FILE,
    "bonus.name": BONUS_FILE,
    "cells": CELLS_FILE,
    "env": ENV_FILE,
    "network": NETWORK_FILE,
}
REFERENCE_KEYS = (*_FILE_OF_KEY, "env_wrappers", EVAL_ENVS)
"""The settings that can name a user's code."""
_FILE_PREFIX_OF_KEY = {"env_wrappers": "wrapper", EVAL_ENVS: "eval"}  # These keys name several files, by number.

_Change = Callable[[str, Any], Any]


class Inline(str):
    """A `FILE.py:Name` that carries its file's text and its modules, so that no such file need exist."""

    text: str
    modules: Mapping[str, str]

    def __new__(cls, reference: str, text: str = "", modules: Mapping[str, str] | None = None) -> Self:
        inline = super().__new__(cls, reference)
        inline.text = text
        inline.modules = modules or {}
        return inline


def map_references(settings: Flat, change: _Change) -> Flat:
    """Return the settings with `change(stored_as, name)` in place of each name that could be a user's code.

    `stored_as` is the name under which a run would store that file, such as `env.py` or `wrapper2.py`. For the
    third entry of `eval_envs`, those would be `eval3_env.py` and `eval3_wrapper2.py`.
    """
    changed = {key: change(file, settings[key]) for key, file in _FILE_OF_KEY.items() if key in settings}
    if settings.get("env_wrappers") is not None:
        changed["env_wrappers"] = _map_wrappers(settings["env_wrappers"], change)
    if settings.get(EVAL_ENVS) is not None:
        entries = enumerate(held_out_entries(settings[EVAL_ENVS]), 1)
        changed[EVAL_ENVS] = [_map_entry(entry, f"eval{number}_", change) for number, entry in entries]
    return settings | changed


def held_out_entries(value: Any) -> list[Flat]:
    """Return each entry of `eval_envs` as flat settings. An entry may be just the name of an environment."""
    entries = listed_names(value) if not isinstance(value, Inline) else [value]
    if not isinstance(entries, list | tuple):
        entries = [entries]
    return [flatten(entry) if isinstance(entry, Mapping) else {"env": entry} for entry in entries]


def is_file(stored_as: str, name: Any) -> bool:
    """Return whether `name` is in a file. An environment or a wrapper may instead be in a module, as `MODULE:Name`."""
    if not isinstance(name, str):
        return False
    return ":" in name if stored_as in (ALGO_FILE, BONUS_FILE, CELLS_FILE, NETWORK_FILE) else names_file(name)


def with_stored_names(settings: Flat) -> tuple[Flat, Sources]:
    """Read the files that the settings name. Return the settings as a run stores them, and the files' texts."""
    sources: dict[str, Source] = {}

    def read_file(stored_as: str, name: Any) -> Any:
        if not is_file(stored_as, name):
            return name
        path, attribute = split_reference(name.strip())
        source = Source(name.text, path, name.modules) if isinstance(name, Inline) else read_source(path)
        sources[stored_as] = _checked(source, checksum_key(stored_as), settings)
        return f"{stored_as}:{attribute}"

    stored = map_references(settings, read_file)
    checksums = {checksum_key(file): source.checksum for file, source in sources.items()}
    return stored | checksums, sources


def with_origins(settings: Flat, sources: Sources) -> Flat:
    """Undo `with_stored_names`, so that the settings name the user's own files again. The checksums stay."""

    def origin(stored_as: str, name: Any) -> Any:
        if stored_as not in sources:
            return name
        source = sources[stored_as]
        reference = f"{source.origin}:{split_reference(name)[1]}"
        is_on_disk = Path(source.origin).is_absolute()  # The file that was written for a Python object is not.
        return reference if is_on_disk else Inline(reference, source.text, source.modules)

    return map_references(settings, origin)


def with_texts(settings: Flat, sources: Sources) -> Flat:
    """Return the settings with each stored file's text in its name, so that no file is read again."""

    def inline(stored_as: str, name: Any) -> Any:
        if not is_file(stored_as, name):
            return name
        source = sources[stored_as]
        return Inline(f"{source.origin}:{split_reference(name)[1]}", source.text, source.modules)

    return map_references(settings, inline)


def reference_label(name: str, sources: Sources) -> str:
    """Return a stored name as messages show it, with the name of the user's own file."""
    file, attribute = split_reference(name)
    return f"{sources[file].file_name}:{attribute}" if file in sources else name


def stored_env_name(name: str) -> str:
    """Return the name that a run stores for an environment, such as `env.py:Maze` for `~/maze.py:Maze`."""
    return f"{ENV_FILE}:{split_reference(name)[1]}" if names_file(name) else name


def stored_files(settings: Flat) -> dict[str, str]:
    """Return the name and the checksum of each user's file that a run with these stored settings holds."""
    files: dict[str, str] = {}

    def collect(stored_as: str, name: Any) -> None:
        if is_file(stored_as, name):
            files[stored_as] = settings.get(checksum_key(stored_as), "")

    map_references(settings, collect)
    return files


def checksum_key(stored_as: str) -> str:
    """Return the setting that holds a stored file's checksum."""
    return "bonus.sha256" if stored_as == BONUS_FILE else f"sha256.{stored_as.removesuffix('.py')}"


def checksum_prefix(key: str) -> str:
    """Return the common start of the `checksum_key`s of the files that `key`, one of `REFERENCE_KEYS`, names."""
    return checksum_key((_FILE_OF_KEY | _FILE_PREFIX_OF_KEY)[key])


def _checked(source: Source, key: str, settings: Flat) -> Source:
    """Return the source, which must match any checksum that the settings have under `key`.

    If that is the checksum of the file alone, then the run imported no module from beside it, whatever lies there now.
    """
    if settings.get(key) is None:
        return source
    for candidate in source, replace(source, modules={}):
        if candidate.checksum == str(settings[key]).strip():
            return candidate
    edited = f"{source.origin}, or a module that it imports," if source.modules else source.origin
    raise InputError(f"{edited} was edited: it does not match {key}. Remove that key to use it as it is")


def _map_entry(entry: Flat, file_prefix: str, change: _Change) -> Flat:
    """Apply `change` to the environment and the wrappers of an entry of `eval_envs`."""
    of_task: Flat = {key: entry[key] for key in ("env", "env_wrappers") if key in entry}
    return entry | map_references(of_task, lambda stored_as, name: change(file_prefix + stored_as, name))


def _map_wrappers(wrappers: Any, change: _Change) -> Any:
    """Apply `change` to one wrapper, to a list of them, or to their names with commas between them."""
    if isinstance(wrappers, str) and not isinstance(wrappers, Inline) and "," in wrappers:
        wrappers = [name.strip() for name in wrappers.split(",")]
    if isinstance(wrappers, list | tuple):
        return [_map_wrapper(entry, f"wrapper{number}.py", change) for number, entry in enumerate(wrappers, 1)]
    return _map_wrapper(wrappers, "wrapper1.py", change)


def _map_wrapper(entry: Any, stored_as: str, change: _Change) -> Any:
    """Apply `change` to a wrapper's name. A `partial` or a pair of a class and its arguments becomes a mapping."""
    if isinstance(entry, partial) and not entry.args:
        entry = {entry.func: entry.keywords}
    is_pair = isinstance(entry, tuple | list) and len(entry) == 2
    if is_pair and callable(entry[0]) and isinstance(entry[1], Mapping):
        entry = {entry[0]: entry[1]}
    if isinstance(entry, Mapping):
        return {change(stored_as, name): arguments or {} for name, arguments in entry.items()}
    return change(stored_as, entry)
