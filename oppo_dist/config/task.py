"""The task within a run's settings: what is played, as opposed to the method that plays it.

Scores are compared only within a task. Nothing here makes an environment or executes a user's file.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from oppo_actors.envs.registry import FAMILIES, family_of
from oppo_actors.envs.wrappers import Wrapper, name_and_arguments
from oppo_actors.fields import Flat
from oppo_actors.levels import levels_in_words
from oppo_actors.sources import names_file, split_reference
from oppo_dist.config.keys import FILE_TEXTS, setting_fields
from oppo_dist.config.privacy import shareable_setting
from oppo_dist.config.references import ENV_FILE, checksum_key, is_file, map_references, stored_files

WRAPPERS = "env_wrappers"
LEVELS = "levels"
_SECTIONS = ("env_kwargs", *(family.kind for family in FAMILIES))
_CHECKSUM_PREFIXES = (checksum_key(ENV_FILE), checksum_key("wrapper"))
_MAX_PREFIX_LENGTH = 200  # MLflow refuses the name of a metric with more than 250 characters.
_UNKNOWN = object()  # The default of an argument that only a user's code could tell.


def is_task_key(key: str) -> bool:
    """Return whether a setting belongs to the task. The checksums of its environment and wrapper files do too."""
    return (
        key in ("env", "action_masks", LEVELS, WRAPPERS)
        or key.partition(".")[0] in _SECTIONS
        or key.startswith(_CHECKSUM_PREFIXES)
    )


@dataclass(frozen=True, eq=False)
class Task:
    """An environment with its arguments, its wrappers and its family's protocol.

    Two tasks are equal if they play alike, whether or not a default is spelled out, and wherever their files lie.
    """

    settings: Flat
    """The task's resolved keys. They may hold paths and secrets, so show `description` instead."""
    file_names: Mapping[str, str] = field(default_factory=dict)
    """The file that a text such as `tile.map` was read from, by key, where it is known. Only titles use it."""

    @property
    def env(self) -> str:
        """The environment's name. A user's own is `FILE.py:Name`, without the file's folder."""
        return short_name(self.settings["env"])

    @property
    def wrappers(self) -> list[Wrapper]:
        return self.settings.get(WRAPPERS) or []

    @property
    def wrappers_by_content(self) -> list[Wrapper]:
        """The wrappers, with each file named by its checksum, so that they can be compared with another task's."""
        return map_references({WRAPPERS: self.wrappers}, self._name_by_content)[WRAPPERS]

    @cached_property
    def changed(self) -> Flat:
        """The settings in which the task differs from its plain environment."""
        changed = {}
        for key, value in sorted(self.settings.items()):
            if key == "env" or key.startswith(_CHECKSUM_PREFIXES):
                continue
            default = self._default(key)
            if default is _UNKNOWN or _canonical(value) != _canonical(default):
                changed[key] = value
        return changed

    @property
    def description(self) -> str:
        """The environment and all that the task changes in it, as a text that may leave the run folder."""
        return self.describe()

    def describe(self, share: Collection[str] = ()) -> str:
        """Return `description` with the values of the arguments in `share`, which would otherwise be withheld."""
        return " ".join([self.env, *(self._phrase(key, share) for key in _in_title_order(self.changed))])

    def __eq__(self, other: object) -> bool:
        return self._identity == other._identity if isinstance(other, Task) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> str:
        """A text that is equal for equal tasks. A file counts by its checksum, and not by its path."""
        return _canonical(map_references({"env": self.settings["env"]} | self.changed, self._name_by_content))

    def _name_by_content(self, stored_as: str, name: Any) -> Any:
        checksum = self.settings.get(checksum_key(stored_as))
        return f"{checksum}:{split_reference(name)[1]}" if checksum and is_file(stored_as, name) else name

    def _default(self, key: str) -> Any:
        family = family_of(self.settings["env"])
        if key in setting_fields():
            return family.defaults(self.settings).get(key, setting_fields()[key].default)
        return family.default_arguments(self.settings["env"]).get(key, _UNKNOWN)

    def _phrase(self, key: str, share: Collection[str]) -> str:
        """Return how a title shows one setting, such as `size=10`, or nothing if its value is unknown."""
        if key == WRAPPERS:
            return " ".join(f"+ {_wrapper_phrase(each)}" for each in shareable_setting(key, self.wrappers, share))
        value = self.settings.get(key, self._default(key))
        if value is _UNKNOWN:
            return ""
        if key == LEVELS:
            value = levels_in_words(value)
        elif value is None and key in setting_fields():
            value = "default"
        elif key in FILE_TEXTS:
            unnamed = _short_hash(value) if key in self.changed else "default"
            value = self.file_names.get(key) or unnamed
        return f"{key.rpartition('.')[2]}={_value_text(shareable_setting(key, value, share))}"


def task_of(settings: Flat, own_wrappers: int = 0) -> Task:
    """Return the task in resolved settings, such as a stored run's.

    The last `own_wrappers` wrappers are left out. They are those that a study's method adds, such as a frame stack.
    """
    keys = [key for key in settings if is_task_key(key) and not key.startswith(_CHECKSUM_PREFIXES)]
    kept = {key: settings[key] for key in keys}
    wrappers = kept.pop(WRAPPERS, None) or []
    if len(wrappers) > own_wrappers:
        kept[WRAPPERS] = wrappers[: len(wrappers) - own_wrappers]
    checksums = [checksum_key(file) for file in stored_files(kept)]
    return Task(kept | {key: settings[key] for key in checksums if key in settings})


def task_titles(
    tasks: Sequence[Task], names: Mapping[Task, str] | None = None, share: Collection[str] = ()
) -> dict[Task, str]:
    """Give each task a title of its own: its name in `names`, or else its environment's name.

    Tasks that share a name also get the settings in which they differ. So Pong alone is `pong`, and two sizes of Deep
    Sea are `deep_sea size=10` and `deep_sea size=20`. Titles may leave the run folder: a value that `privacy.py`
    withholds stands as its mark, unless `share` names it.
    """
    tasks_by_name: defaultdict[str, list[Task]] = defaultdict(list)
    for task in dict.fromkeys(tasks):
        tasks_by_name[(names or {}).get(task, task.env)].append(task)
    titles = {}
    for name, group in tasks_by_name.items():
        keys = _in_title_order(_differing_keys(group))
        for task in group:
            phrases = [task._phrase(key, share) for key in keys]
            titles[task] = " ".join(filter(None, [name, *phrases]))
    return _numbered_if_equal({task: titles[task] for task in tasks})


def held_out_title(task: Task, training_task: Task) -> str:
    """Return a title that says how a held-out task differs from the one that a run trains on, such as `mode=4`."""
    if task.env != training_task.env:
        return task.description
    keys = _in_title_order(_differing_keys([task, training_task]))
    phrases = [task._phrase(key, ()) or ("no wrappers" if key == WRAPPERS else f"default {key}") for key in keys]
    return " ".join(phrases) or f"another version of {task.description}"


def held_out_prefix(title: str) -> str:
    """Return how the metrics of a task of `eval_envs` begin, such as `held_out_mode_4` for the title `mode=4`."""
    words = re.findall(r"\w+", title.lower())
    return "_".join(["held_out", *words])[:_MAX_PREFIX_LENGTH]


def short_name(name: str) -> str:
    """Return the name of an environment or a wrapper without the folder of its file."""
    return PurePath(name).name if names_file(name) else name


def _differing_keys(tasks: list[Task]) -> set[str]:
    """Return the keys that not all of the tasks change in the same way."""
    differing = set()
    for key in {key for task in tasks for key in task.changed}:
        values = {_canonical(task.changed[key]) if key in task.changed else None for task in tasks}
        if len(values) > 1:
            differing.add(key)
    return differing


def _in_title_order(keys: Collection[str]) -> list[str]:
    """Sort keys by name, with the wrappers last."""
    return sorted(keys, key=lambda key: (key == WRAPPERS, key))


def _numbered_if_equal(titles: dict[Task, str]) -> dict[Task, str]:
    """Number the tasks whose titles are still equal, as those of two versions of one file are."""
    counts = Counter(titles.values())
    seen: Counter[str] = Counter()
    distinct = {}
    for task, title in titles.items():
        seen[title] += 1
        distinct[task] = f"{title} (version {seen[title]})" if counts[title] > 1 else title
    return distinct


def _wrapper_phrase(wrapper: Wrapper) -> str:
    name, arguments = name_and_arguments(wrapper)
    listed = ", ".join(f"{key}={_value_text(value)}" for key, value in arguments.items())
    _, class_name = split_reference(name)
    return f"{class_name}({listed})" if listed else class_name


def _value_text(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def _canonical(value: Any) -> str:
    """Return a text that is equal for equal values. 1.0 is 1, but true is not, and the order of a mapping counts."""
    parsed = json.loads(json.dumps(value, default=repr), parse_float=_whole_if_possible)
    return json.dumps(parsed)


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
