"""A study's `tuned_on`: the tasks on which its methods' constants were chosen, which a report marks.

The key is read with the file, and matched to tasks once the study has been expanded and its tasks are known.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from oppo_actors.arguments import infer_types
from oppo_actors.fields import Flat, listed_names
from oppo_dist.config.task import WRAPPERS, Task, is_task_key, short_name, task_titles
from oppo_dist.errors import InputError
from oppo_dist.study.reading.task_entries import TaskEntry, read_entry, suggesting_task_names
from oppo_dist.study.reading.values import as_list, grid_points

TunedOn = TaskEntry | str
"""One item of `tuned_on`: an entry as in `envs`, or a task's name or title."""


def read_tuned_on(
    value: Any, folder: Path, entries: list[TaskEntry], file_entries: list[TaskEntry], overrides: Flat
) -> list[TunedOn]:
    """Read `tuned_on`, without the names and titles of the file's tasks that the command leaves out.

    `entries` are those of `file_entries` that `--envs` has kept, and `overrides` are the settings of `--set`.
    """
    kept_labels = {entry.label.lower() for entry in entries}
    tuned_on: list[TunedOn] = []
    for item in as_list(value or []):
        titled_entries = [entry for entry in file_entries if _may_be_title(item, entry)]
        if not titled_entries:
            with suggesting_task_names(file_entries):
                tuned_on += [replace(entry, frames=None) for entry in read_entry(item, folder)]
        elif any(entry.label.lower() in kept_labels for entry in titled_entries):
            title = _title_under(overrides, str(item).strip())
            tuned_on += [] if title is None else [title]
    return tuned_on


def tuned_tasks(tuned_on: Sequence[TunedOn], spellings: dict[Task, list[Flat]], names: dict[Task, str]) -> set[Task]:
    """Return the tasks that `tuned_on` names.

    `spellings` has all the study's tasks, each with the ways in which the study file writes its settings. `names` has
    the names that the user gave to some of them.
    """
    titles = task_titles(list(spellings), names)
    tuned: set[Task] = set()
    for item in tuned_on:
        if isinstance(item, TaskEntry):
            tuned |= {task for task in spellings if _matches_entry(task, spellings[task], item)}
        else:
            tuned |= _tasks_called(item, titles, names)
    return tuned


def _may_be_title(item: Any, entry: TaskEntry) -> bool:
    """Return whether `item` is the entry's name, or its label followed by settings, as in `deep_sea size=20`."""
    if not isinstance(item, str):
        return False
    text = item.strip().lower()
    label = entry.label.lower()
    return text.startswith(f"{label} ") or (text == label and entry.name is not None)


def _title_under(overrides: Flat, title: str) -> str | None:
    """Return a task's title in a study whose tasks all have the `overrides`, or None if that task is not among them.

    A title shows only what tells tasks apart, so `deep_sea size=20` becomes `deep_sea` if every task has that size.
    """
    for key in filter(is_task_key, overrides):
        name = key.rpartition(".")[2]
        phrase = re.search(rf" {re.escape(name)}=(\S+)", title, re.IGNORECASE)
        if phrase is None:
            continue
        if _comparable(key, phrase[1]) != _comparable(key, overrides[key]):
            return None
        title = title[: phrase.start()] + title[phrase.end() :]
    return title


def _tasks_called(text: str, titles: dict[Task, str], names: dict[Task, str]) -> set[Task]:
    """Return the tasks that have this title or name, in any letter case. There must be at least one."""
    by_title = {task for task, title in titles.items() if title.lower() == text.lower()}
    by_name = {task for task, name in names.items() if name.lower() == text.lower()}
    if not by_title and not by_name:
        raise InputError(f"no task is called {text}; they are {', '.join(titles.values())}")
    return by_title | by_name


def _matches_entry(task: Task, spellings: list[Flat], entry: TaskEntry) -> bool:
    """Return whether the task, as resolved or as written, has the entry's settings at some point of its grid."""
    if task.env != short_name(entry.env):
        return False
    for point in grid_points(entry.grid):
        wanted = entry.settings | point
        for settings in (task.settings, *spellings):
            if all(_comparable(key, settings.get(key)) == _comparable(key, value) for key, value in wanted.items()):
                return True
    return False


def _comparable(key: str, value: Any) -> Any:
    """Return a setting's value in a form that does not depend on how the file spells it."""
    return infer_types(listed_names(value) if key == WRAPPERS else value)
