"""A study's own files: the runs that it plans, how far they came, and why some failed."""

import json
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import TypeAdapter

from oppo_actors.fields import Flat
from oppo_dist.config.task import Task, titles
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.documents import reading, sealed
from oppo_dist.store.folder import Folder
from oppo_dist.store.migrations.studies import upgraded_index
from oppo_dist.store.record import FORMAT
from oppo_dist.store.run_files import read_settings

INDEX, FAILURES, REACHED = "study.json", "failures.json", "reached.json"
INDEX_ADVICE = "Restore it, or delete it, and the same study command writes it anew"
_SAFE_TO_DELETE = "If it is the study's own, it is safe to delete"

T = TypeVar("T")


@dataclass(frozen=True)
class Method:
    settings: dict[str, Any]
    """Dotted keys that override the study's `base`. Paths are absolute, and `preset` may be among them."""
    grid: dict[str, list[Any]] = field(default_factory=dict)
    """The method's own grid, and the keys of the study's that are no task's and that have an effect on it."""


@dataclass(frozen=True)
class StudyTask:
    """One of a study's tasks. Its title is not stored, since that depends on the other tasks and on the reader."""

    settings: dict[str, Any]
    name: str | None = None
    file_names: dict[str, str] = field(default_factory=dict)
    is_tuned_on: bool = False
    """Whether the methods' constants were chosen on this task, which a report then marks."""

    @cached_property
    def task(self) -> Task:
        return Task(self.settings, self.file_names)


@dataclass(frozen=True)
class StudyRun:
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


class Cell(NamedTuple):
    """A task, a method and a point of its grid. The runs of one cell differ only in their seeds."""

    task: Task
    method: str
    point: str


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
    """It rises whenever the study is started with another definition."""

    def task_of(self, run: StudyRun) -> Task:
        return self.tasks[run.task].task

    def title(self, run: StudyRun) -> str:
        """Return the title that tells the run's task from the study's others."""
        return self.titles[self.task_of(run)]

    def cell_of(self, run: StudyRun) -> Cell:
        return Cell(self.task_of(run), run.method, json.dumps(sorted(run.grid.items())))

    @cached_property
    def task_names(self) -> dict[Task, str]:
        return {each.task: each.name for each in self.tasks if each.name}

    @cached_property
    def titles(self) -> dict[Task, str]:
        return titles([each.task for each in self.tasks], self.task_names)


@dataclass(frozen=True)
class Reached:
    """The content of `reached.json`: how far the runs have come, so that a lost or older run or index is noticed."""

    revision: int = 0
    """This is the revision of the index that was last written."""
    saved_frames: dict[str, int] = field(default_factory=dict)
    """This maps a run's path to the frames of a checkpoint that it saved. It may have gone further since."""
    stalled: list[str] = field(default_factory=list)
    """The paths of the runs under way that have been silent for much longer than their rounds take."""


@dataclass(frozen=True)
class _Failures:
    runs: dict[str, str]


def is_study(folder: Folder) -> bool:
    """Return whether the folder holds a study, even one that has lost its index."""
    return folder.exists(INDEX) or b'"saved_frames"' in (folder.read_if_there(REACHED) or b"")


def command_that_continues(folder: Folder) -> str:
    return f"oppo-dist study {shlex.quote(str(folder))}"


def read_index(folder: Folder) -> StudyIndex:
    upgrade = partial(upgraded_index, stored_settings=partial(_settings_of_run, folder))
    if (index := _read(folder, INDEX, StudyIndex, INDEX_ADVICE, upgrade)) is None:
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
    _write(folder, INDEX, index)


def read_reached(folder: Folder) -> Reached:
    """Return the content of `reached.json`, or an empty record if it is absent."""
    return _read(folder, REACHED, Reached, _SAFE_TO_DELETE) or Reached()


def write_reached(folder: Folder, reached: Reached) -> None:
    _write(folder, REACHED, reached)


def study_yaml(index: StudyIndex) -> str:
    """Return the text of a study file that defines this study."""
    document = {
        "name": index.name,
        "envs": index.envs,
        "seeds": index.seeds,
        "frames": index.frames,
        "baseline": index.baseline,
        "tuned_on": index.tuned_on,
        "base": index.base,
        "grid": index.grid,
        "methods": {
            label: method.settings | ({"grid": method.grid} if method.grid else {})
            for label, method in index.methods.items()
        },
    }
    return yaml.safe_dump({key: value for key, value in document.items() if value}, sort_keys=False, allow_unicode=True)


def read_failures(folder: Folder) -> dict[str, str]:
    """Return, by path, why runs failed in the study's last start. Some fail too early to write their own summary."""
    return (_read(folder, FAILURES, _Failures, _SAFE_TO_DELETE) or _Failures({})).runs


def write_failures(folder: Folder, failures: dict[str, str]) -> None:
    if failures:
        _write(folder, FAILURES, _Failures(failures))
    else:
        folder.delete(FAILURES)


def _leads_out(path: str) -> bool:
    return bool({"", ".", ".."} & set(path.split("/")))


def _settings_of_run(study: Folder, path: str) -> Flat | None:
    with suppress(Damaged):  # Whoever reads the run itself reports that.
        return None if _leads_out(path) else read_settings(study.child(path))
    return None


def _read(folder: Folder, name: str, kind: type[T], advice: str, upgrade: Callable[[Flat], Flat] = dict) -> T | None:
    if (data := folder.read_if_there(name)) is None:
        return None
    with reading(data, f"{name} in {folder}", advice) as document:
        if "format" not in document:
            raise ValueError("it names no format")
        return TypeAdapter(kind).validate_python(upgrade(document))


def _write(folder: Folder, name: str, content: Any) -> None:
    folder.write(name, sealed({"format": FORMAT} | asdict(content)))
