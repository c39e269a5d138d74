"""A study's index, `study.json`: the study's definition, its tasks, and the runs that it plans."""

import json
import shlex
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import yaml

from oppo_actors.fields import Flat
from oppo_dist.config.task import Task, task_titles
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.config_file import read_settings
from oppo_dist.store.dataclass_files import read_dataclass, write_dataclass
from oppo_dist.store.folder import Folder
from oppo_dist.store.migrations.studies import upgraded_index
from oppo_dist.store.study_progress import REACHED

INDEX = "study.json"
INDEX_ADVICE = "Restore it, or delete it, and the same study command writes it anew"


@dataclass(frozen=True)
class Method:
    """One of the ways of training that a study compares."""

    settings: dict[str, Any]
    """Dotted keys that override the study's `base`. Paths are absolute, and `preset` may be among them."""
    grid: dict[str, list[Any]] = field(default_factory=dict)
    """The method's own grid, plus those keys of the study's grid that affect the method and do not make tasks."""


@dataclass(frozen=True)
class StudyTask:
    """One of a study's tasks. Its title is not stored, since that depends on the other tasks and on the reader."""

    settings: dict[str, Any]
    name: str | None = None
    """The name that the study file gave the task, if any."""
    file_names: dict[str, str] = field(default_factory=dict)
    """For each setting that was read from a file, such as a tile map, the name of that file."""
    is_tuned_on: bool = False
    """Whether the methods' constants were chosen on this task, which a report then marks."""
    eval_envs: list[dict[str, Any]] | None = None
    """The held-out tasks of its entry in `envs`, if that gives any in place of those in `base`."""

    @cached_property
    def task(self) -> Task:
        return Task(self.settings, self.file_names)


@dataclass(frozen=True)
class StudyRun:
    """One run that a study plans, whether or not it has begun."""

    path: str
    """The run's folder, relative to the study's. It is safe whatever characters the method's label has."""
    env: str
    method: str
    seed: int
    grid: dict[str, Any]
    """The run's point in its method's grid, with each value as its setting's type. It holds no key of a task."""
    frames: int
    task: int = 0
    """The position of the run's task in the index's `tasks`."""
    own_wrappers: int = 0
    """How many of the run's last `env_wrappers` belong to its method, and not to its task."""


class Condition(NamedTuple):
    """A task, a method and a point of its grid. The runs of one condition differ only in their seeds."""

    task: Task
    method: str
    point: str
    """The point in the grid as JSON, so that a condition can be hashed."""


@dataclass(frozen=True)
class StudyIndex:
    """The content of `study.json`: the study's definition, its tasks, and all of its runs, begun or not."""

    name: str
    envs: list[str | dict[str, Any]]
    """The entries as a study file gives them. To know what is played, read `tasks`."""
    base: dict[str, Any]
    methods: dict[str, Method]
    seeds: list[int]
    frames: int
    """The budget of each entry of `envs` that has none of its own."""
    baseline: str | None
    runs: list[StudyRun]
    _: KW_ONLY
    tasks: list[StudyTask]
    grid: dict[str, list[Any]] = field(default_factory=dict)
    """The keys of the study's own grid that make tasks. Its other keys are in each method's."""
    tuned_on: list[str | dict[str, Any]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """The text of each file of the user's code, by its path, so that the study can go on without the originals."""
    revision: int = field(default=0, compare=False)
    """A counter that rises whenever the study is started with another definition."""

    def task_of(self, run: StudyRun) -> Task:
        return self.tasks[run.task].task

    def title(self, run: StudyRun) -> str:
        """Return the title that tells the run's task from the study's others."""
        return self.titles[self.task_of(run)]

    def condition_of(self, run: StudyRun) -> Condition:
        return Condition(self.task_of(run), run.method, json.dumps(sorted(run.grid.items())))

    @cached_property
    def task_names(self) -> dict[Task, str]:
        return {each.task: each.name for each in self.tasks if each.name}

    @cached_property
    def titles(self) -> dict[Task, str]:
        return task_titles([each.task for each in self.tasks], self.task_names)


def is_study(folder: Folder) -> bool:
    """Return whether the folder holds a study, even one that has lost its index."""
    if folder.exists(INDEX):
        return True
    reached = folder.read_if_there(REACHED) or b""
    return b'"saved_frames"' in reached  # The key tells it from another program's file of that name.


def command_that_continues(folder: Folder) -> str:
    return f"oppo-dist study {shlex.quote(str(folder))}"


def read_index(folder: Folder) -> StudyIndex:
    """Read and check `study.json`. Raise `InputError` if the folder is no study."""
    upgrade = partial(upgraded_index, stored_settings=partial(_settings_of_run, folder))
    index = read_dataclass(folder, INDEX, StudyIndex, INDEX_ADVICE, upgrade)
    if index is None:
        if is_study(folder):
            raise Damaged(f"{INDEX} in {folder} is missing. Restore it, or repeat the study command, which writes it")
        raise InputError(f"{folder} is not a study: it has no {INDEX}")
    for run in index.runs:
        if _leads_out(run.path):
            raise Damaged(f"{INDEX} in {folder} is damaged: the path {run.path} leads out of the study. {INDEX_ADVICE}")
        if not 0 <= run.task < len(index.tasks) or run.method not in index.methods:
            raise Damaged(f"{INDEX} in {folder} is damaged: it lacks the task or method of {run.path}. {INDEX_ADVICE}")
    return index


def write_index(folder: Folder, index: StudyIndex) -> None:
    write_dataclass(folder, INDEX, index)


def study_yaml(index: StudyIndex) -> str:
    """Return the text of a study file that defines this study."""
    methods = {}
    for label, method in index.methods.items():
        grid = {"grid": method.grid} if method.grid else {}
        methods[label] = method.settings | grid
    document = {
        "name": index.name,
        "envs": index.envs,
        "seeds": index.seeds,
        "frames": index.frames,
        "baseline": index.baseline,
        "tuned_on": index.tuned_on,
        "base": index.base,
        "grid": index.grid,
        "methods": methods,
    }
    return yaml.safe_dump({key: value for key, value in document.items() if value}, sort_keys=False, allow_unicode=True)


def _leads_out(path: str) -> bool:
    """Return whether a run's path could name something that is not strictly inside the study's folder."""
    return any(part in ("", ".", "..") for part in path.split("/"))


def _settings_of_run(study: Folder, path: str) -> Flat | None:
    """Return the settings in a run's `config.yaml`, or None if they cannot be read."""
    if _leads_out(path):
        return None
    try:
        return read_settings(study.child(path))
    except Damaged:  # The damage is reported when the run itself is read.
        return None
