"""Reading the entries of a study's `envs`. Each entry makes one task, or one for each point of its grid."""

import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oppo_actors.envs.registry import canonical_name
from oppo_actors.fields import Flat
from oppo_actors.sources import names_file
from oppo_actors.spelling import near_match
from oppo_dist.config.keys import flatten, in_open_section, setting_fields
from oppo_dist.config.parsing import with_absolute_paths
from oppo_dist.config.references import EVAL_ENVS
from oppo_dist.config.task import is_task_key, short_name
from oppo_dist.config.values import as_input_error, read_value
from oppo_dist.errors import InputError, suggestion
from oppo_dist.study.game_sets import GAME_SETS
from oppo_dist.study.reading.values import (
    Grid,
    as_list,
    errors_at,
    normalized_name,
    read_grid,
    read_label,
    read_settings,
    without,
)

_ENTRY_KEYS = ("env", "name", "grid", "frames")
"""The keys that an entry may have besides the settings of its task."""


@dataclass(frozen=True)
class TaskEntry:
    """An entry of `envs`, for one environment. An entry that names a set of games becomes one of these per game."""

    env: str
    """The environment's canonical name. A user's own environment is named by its file's absolute path."""
    name: str | None = None
    """The title that the user gave the task."""
    settings: Flat = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)
    frames: int | None = None

    @property
    def label(self) -> str:
        """What messages and folder names call the entry."""
        return self.name or short_name(self.env)

    def as_written(self) -> str | Flat:
        """Return the entry as a study file would give it: a mapping, or just the environment if it has nothing else."""
        fields = {"name": self.name, "env": self.env, "grid": self.grid, "frames": self.frames}
        written = {key: value for key, value in fields.items() if value} | self.settings
        return written if len(written) > 1 else self.env


def read_entries(value: Any, folder: Path) -> list[TaskEntry]:
    """Read `envs`, whose paths are relative to `folder`. An entry that is given twice counts once."""
    entries: list[TaskEntry] = []
    for item in as_list(value):
        entries += [entry for entry in read_entry(item, folder) if entry not in entries]
    _check_names_differ(entries)
    return entries


def read_entry(item: Any, folder: Path) -> list[TaskEntry]:
    """Read one item of `envs`: the name of an environment or of a set, or a mapping."""
    if not isinstance(item, Mapping):
        return [TaskEntry(env) for env in envs_named(item, folder)]

    given = flatten(item)
    env_names = given.pop("env", None)
    name = given.pop("name", None)
    grid = given.pop("grid", None)
    frames = given.pop("frames", None)
    if not env_names:
        keys = reprlib.repr(list(item))
        raise InputError(
            f"an entry with the keys {keys} has no env; write it as {{env: deep_sea, env_kwargs.size: 20}}"
        )
    envs = [env for env_name in as_list(env_names) for env in envs_named(env_name, folder)]
    if name is not None:
        name = read_label(name, "a task's name")
        if len(envs) > 1:
            raise InputError(f"the name {name} is given to {len(envs)} environments; give each an entry of its own")

    place = name or short_name(envs[0])
    settings = read_settings(given, folder, place)
    grid = read_grid(grid, folder, f"{place}, grid", settings)
    with errors_at(place):
        for key in (*without(settings, [EVAL_ENVS]), *grid):
            _check_is_task_key(key)
        if frames is not None:
            frames = read_value("frames", frames)
    return [TaskEntry(env, name, settings, grid, frames) for env in envs]


def read_envs_flag(names: Any, file_entries: list[TaskEntry]) -> list[TaskEntry]:
    """Read `--envs`. A task or an environment that the study file lists keeps the file's entry, with its settings."""
    chosen: list[TaskEntry] = []
    for name in as_list(names):
        entries = entries_named(name, file_entries) or _entries_of_envs(name, file_entries)
        chosen += [entry for entry in entries if entry not in chosen]
    return chosen


def entries_named(name: Any, entries: list[TaskEntry]) -> list[TaskEntry]:
    """Return the entries to which the user gave this name, in any letter case."""
    wanted = str(name).strip().lower()
    return [entry for entry in entries if entry.name and entry.name.lower() == wanted]


def envs_named(name: Any, folder: Path) -> tuple[str, ...]:
    """Return the environment of this name, or the members of this set. A file is relative to `folder`."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"expected the name of an environment or of a set, and got {reprlib.repr(name)}")
    if names_file(name):
        return (with_absolute_paths({"env": name}, folder)["env"],)
    if normalized_name(name) in GAME_SETS:
        return GAME_SETS[normalized_name(name)]
    try:
        with as_input_error():
            return (canonical_name(str(name)),)
    except InputError as error:
        nearest_set = near_match(name, GAME_SETS)
        hint = f". The nearest named set is {nearest_set}" if nearest_set else ""
        raise InputError(f"{error}{hint}") from None


@contextmanager
def suggesting_task_names(entries: list[TaskEntry]) -> Iterator[None]:
    """Add the study's task names to the error for an unknown environment, since the user may have meant a task."""
    try:
        yield
    except InputError as error:
        names = ", ".join(entry.name for entry in entries if entry.name)
        hint = f". The study's named tasks are {names}" if names else ""
        raise InputError(f"{error}{hint}") from None


def _entries_of_envs(name: Any, file_entries: list[TaskEntry]) -> list[TaskEntry]:
    """Return, for each environment that `name` stands for, the file's unnamed entries, or else a plain new one."""
    entries = []
    with suggesting_task_names(file_entries):
        for plain in read_entry(name, Path.cwd()):
            in_file = [entry for entry in file_entries if entry.env == plain.env and not entry.name]
            entries += in_file or [plain]
    return entries


def _check_names_differ(entries: list[TaskEntry]) -> None:
    """Refuse two tasks, or two files of environments, that would get the same title and folder."""
    env_by_short_name: dict[str, str] = {}
    task_names = [entry.name.lower() for entry in entries if entry.name]
    for entry in entries:
        first_env = env_by_short_name.setdefault(short_name(entry.env), entry.env)
        if first_env != entry.env:
            raise InputError(f"two files are called the same, as in {entry.env}; rename one")
        if entry.name and task_names.count(entry.name.lower()) > 1:
            raise InputError(f"the name {entry.name} is given twice; names must differ in more than letter case")


def _check_is_task_key(key: str) -> None:
    if is_task_key(key):
        return
    is_method_key = key in setting_fields() or in_open_section(key) or key.startswith("bonus.") or key == "preset"
    if is_method_key:
        raise InputError(f"{key} is no key of a task; give it under base or a method")
    known = [*_ENTRY_KEYS, EVAL_ENVS, "env_kwargs", *filter(is_task_key, setting_fields())]
    hint = suggestion(key, known, f"an environment's argument is written env_kwargs.{key}")
    raise InputError(f"an entry has no key {reprlib.repr(key)}{hint}")
