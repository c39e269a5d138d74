"""A study's own files: the runs that it plans, how far they came, and why some failed."""

from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter

from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.documents import reading, sealed
from oppo_dist.store.folder import Folder
from oppo_dist.store.record import FORMAT

INDEX, FAILURES, REACHED = "study.json", "failures.json", "reached.json"
INDEX_ADVICE = "Restore it, or delete it, and the same study command writes it anew"
_SAFE_TO_DELETE = "If it is the study's own, it is safe to delete"

T = TypeVar("T")


@dataclass(frozen=True)
class Method:
    settings: dict[str, Any]
    """These dotted keys override the study's `base`. Paths are absolute, and `preset` may be among them."""
    grid: dict[str, list[Any]] = field(default_factory=dict)
    """This holds every key that the method sweeps, those of the study's own `grid` included."""


@dataclass(frozen=True)
class StudyRun:
    path: str
    """The path is relative to the study's folder, and is safe whatever characters the method's label has."""
    env: str
    method: str
    seed: int
    grid: dict[str, Any]
    """This is the run's point in its method's grid, with each value parsed as its setting's type."""
    frames: int


@dataclass(frozen=True)
class StudyIndex:
    """The content of `study.json`: the study's definition, and all of its runs, whether or not they have begun."""

    name: str
    envs: list[str]
    base: dict[str, Any]
    methods: dict[str, Method]
    seeds: list[int]
    frames: int
    baseline: str | None
    runs: list[StudyRun]
    env_frames: dict[str, int] = field(default_factory=dict)
    """These are the budgets of the environments that do not take `frames`."""
    tuned_on: list[str] = field(default_factory=list)
    """The methods' constants were chosen on these games, which a report therefore marks."""
    revision: int = field(default=0, compare=False)
    """It rises whenever the study is started with another definition."""


@dataclass(frozen=True)
class Reached:
    """The content of `reached.json`: how far the runs have come, so that a lost or older run or index is noticed."""

    revision: int = 0
    """This is the revision of the index that was last written."""
    saved_frames: dict[str, int] = field(default_factory=dict)
    """This maps a run's path to the frames of a checkpoint that it saved. It may have gone further since."""


@dataclass(frozen=True)
class _Failures:
    runs: dict[str, str]


def is_study(folder: Folder) -> bool:
    """Return whether the folder holds a study, even one that has lost its index."""
    return folder.exists(INDEX) or b'"saved_frames"' in (folder.read_if_there(REACHED) or b"")


def read_index(folder: Folder) -> StudyIndex:
    if (index := _read(folder, INDEX, StudyIndex, INDEX_ADVICE)) is None:
        if is_study(folder):
            raise Damaged(f"{INDEX} in {folder} is missing. Restore it, or repeat the study command, which writes it")
        raise InputError(f"{folder} is not a study: it has no {INDEX}")
    for run in index.runs:
        if {"", ".", ".."} & set(run.path.split("/")):
            raise Damaged(f"{INDEX} in {folder} is damaged: the path {run.path} leads out of the study. {INDEX_ADVICE}")
    return index


def write_index(folder: Folder, index: StudyIndex) -> None:
    _write(folder, INDEX, index)


def read_reached(folder: Folder) -> Reached:
    """Return the content of `reached.json`, or an empty record if it is absent, as it is in format 1."""
    return _read(folder, REACHED, Reached, _SAFE_TO_DELETE) or Reached()


def write_reached(folder: Folder, reached: Reached) -> None:
    _write(folder, REACHED, reached)


def study_yaml(index: StudyIndex) -> str:
    """Return the text of a study file that defines this study."""
    document = {
        "name": index.name,
        "envs": index.envs,
        "seeds": index.seeds,
        "frames": {"default": index.frames} | index.env_frames if index.env_frames else index.frames,
        "baseline": index.baseline,
        "tuned_on": index.tuned_on,
        "base": index.base,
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


def _read(folder: Folder, name: str, kind: type[T], advice: str) -> T | None:
    if (data := folder.read_if_there(name)) is None:
        return None
    with reading(data, f"{name} in {folder}", advice) as document:
        if "format" not in document:
            raise ValueError("it names no format")
        return TypeAdapter(kind).validate_python(document)


def _write(folder: Folder, name: str, content: Any) -> None:
    folder.write(name, sealed({"format": FORMAT} | asdict(content)))
