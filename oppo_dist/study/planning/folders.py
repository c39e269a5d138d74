"""Naming the folders of a study's runs: `TASK/METHOD/POINT/seed-N`. Stored studies depend on these names.

A name depends neither on the rest of the study nor on where the user's files lie, so that a study can grow and move.
Names reach trackers and reports, so they never spell out a value that `config/privacy.py` withholds.
"""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.config.keys import FILE_TEXTS
from oppo_dist.config.placement import RUN_LOCATIONS
from oppo_dist.config.privacy import shareable_setting
from oppo_dist.config.references import REFERENCE_KEYS, map_references
from oppo_dist.config.task import WRAPPERS, short_name
from oppo_dist.errors import InputError
from oppo_dist.store.study_index import INDEX, Condition, StudyIndex
from oppo_dist.store.study_progress import FAILURES, REACHED
from oppo_dist.study.planning.planned import Study

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.+=,-]{0,79}")
_WITHHELD = "withheld"


def name_condition_folder(task_label: str, method: str, point: Flat, taken: Collection[str]) -> str:
    """Return the folder that holds the seeds of one condition. It is none of the folders in `taken`.

    `point` has the settings that tell the condition from the others with the same task label and method.
    """
    value_texts = {key: _value_text(key, value) for key, value in sorted(point.items())}
    parts = [task_label.lower(), method.lower()]
    if point:
        parts.append(",".join(f"{key}={text}" for key, text in value_texts.items()))
    folder = "/".join(_safe_name(part) for part in parts)
    if top_folder_of(folder) in (INDEX, FAILURES, REACHED):
        raise InputError(f"a task cannot be called {task_label}, which is one of the study's own files")
    if folder in taken and _WITHHELD not in value_texts.values():
        raise InputError(f"two tasks or two files are called the same, and would share the folder {folder}; rename one")
    return _first_free(folder, taken)


def in_stored_folders(study: Study, stored: StudyIndex) -> Study:
    """Keep each condition in the folder that it has in the stored study, however the study file spells its task now.

    A new condition keeps its planned folder, with a number added if a stored condition stays in that folder.
    """
    stored_folders = _folders_by_condition(stored)
    planned_folders = _folders_by_condition(study.index)
    folders = {condition: stored_folders[condition] for condition in planned_folders if condition in stored_folders}
    kept = set(folders.values())
    taken = {*stored_folders.values(), *planned_folders.values()}
    for condition, folder in planned_folders.items():
        if condition not in folders:
            folders[condition] = _first_free(folder, taken) if folder in kept else folder
            taken.add(folders[condition])

    runs = []
    for run in study.runs:
        path = run_path(folders[study.condition_of(run)], run.entry.seed)
        runs.append(replace(run, entry=replace(run.entry, path=path)))
    index = replace(study.index, runs=[run.entry for run in runs])
    return replace(study, index=index, runs=runs)


def run_path(condition_folder: str, seed: int) -> str:
    return f"{condition_folder}/seed-{seed}"


def condition_folder_of(path: str) -> str:
    """Return a run's path without its seed."""
    return path.rpartition("/")[0]


def top_folder_of(path: str) -> str:
    """Return the first part of a run's path, which is named after its task."""
    return path.partition("/")[0]


def is_path(key: str, value: Any) -> bool:
    """Return whether a setting's value is the absolute path of a user's file or of another run."""
    path_keys = (*FILE_TEXTS, *REFERENCE_KEYS, *RUN_LOCATIONS)
    return key in path_keys and isinstance(value, str) and PurePath(value).is_absolute()


def _folders_by_condition(index: StudyIndex) -> dict[Condition, str]:
    return {index.condition_of(run): condition_folder_of(run.path) for run in index.runs}


def _value_text(key: str, value: Any) -> str:
    """Return a setting's value as a folder's name shows it."""
    if is_path(key, value):
        return PurePath(value).name
    if key == WRAPPERS:
        value = map_references({key: value}, lambda _, name: short_name(name))[key]
    if shareable_setting(key, value) != value:
        return _WITHHELD
    return value if isinstance(value, str) else json.dumps(value)


def _first_free(folder: str, taken: Collection[str]) -> str:
    """Return the first of `FOLDER`, `FOLDER-2`, `FOLDER-3` and so on that is not taken."""
    name = folder
    number = 1
    while name in taken:
        number += 1
        name = f"{folder}-{number}"
    return name


def _safe_name(text: str) -> str:
    """Return a name that any file system accepts. A text that has to be simplified gets a hash, to stay distinct."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    words = re.sub(r"[^a-z0-9_=,]+", "-", text.lower())[:48].strip("-_=,")
    checksum = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{words}-{checksum}" if words else checksum
