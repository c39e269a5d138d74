"""A study's own files: the runs that it plans, how far they came, and why some failed."""

from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter

from oppo_dist.config.keys import refusals
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.documents import sealed, unsealed
from oppo_dist.store.folder import Folder
from oppo_dist.store.record import FORMAT, refuse_later_format

INDEX, FAILURES, REACHED = "study.json", "failures.json", "reached.json"
INDEX_ADVICE = "Restore it, or delete it, and the same study command writes it anew"
_SAFE_TO_DELETE = "If it is the study's own, it is safe to delete"

T = TypeVar("T")


@dataclass(frozen=True)
class Method:
    settings: dict[str, Any]
    """Dotted keys, laid over the study's `base`. Paths are absolute, and `preset` may be among them."""
    grid: dict[str, list[Any]] = field(default_factory=dict)
    """Every key that this method sweeps, those of the study's own `grid` included."""


@dataclass(frozen=True)
class StudyRun:
    path: str
    """Relative to the study folder, and safe whatever the label."""
    env: str
    method: str
    seed: int
    grid: dict[str, Any]
    """This run's point of its method's grid, each value read by its setting's type."""
    frames: int


@dataclass(frozen=True)
class StudyIndex:
    """A study file's content, and its runs, which are listed whether or not they have begun."""

    name: str
    envs: list[str]
    base: dict[str, Any]
    methods: dict[str, Method]
    seeds: list[int]
    frames: int
    baseline: str | None
    runs: list[StudyRun]
    env_frames: dict[str, int] = field(default_factory=dict)
    """The budgets of those environments that do not take `frames`."""
    tuned_on: list[str] = field(default_factory=list)
    """The games on which the methods' constants were chosen, which a report marks."""
    revision: int = field(default=0, compare=False)
    """It rises whenever the study is started with another definition."""


@dataclass(frozen=True)
class Reached:
    """How far the runs are known to have come, so that a lost or older copy of one, or of the index, is found out."""

    revision: int = 0
    """That of the index."""
    saved_frames: dict[str, int] = field(default_factory=dict)
    """By path, the frames of a checkpoint that the run saved. It may have gone further since."""


@dataclass(frozen=True)
class _Failures:
    runs: dict[str, str]


def is_study(folder: Folder) -> bool:
    """Also if it has lost its index."""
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
    """A study of format 1 has none."""
    return _read(folder, REACHED, Reached, _SAFE_TO_DELETE) or Reached()


def write_reached(folder: Folder, reached: Reached) -> None:
    _write(folder, REACHED, reached)


def study_yaml(index: StudyIndex) -> str:
    """The text of a study file that defines this study."""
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
    """By path, why runs failed in the study's last start. Some failed too early to leave a summary of their own."""
    return (_read(folder, FAILURES, _Failures, _SAFE_TO_DELETE) or _Failures({})).runs


def write_failures(folder: Folder, failures: dict[str, str]) -> None:
    if failures:
        _write(folder, FAILURES, _Failures(failures))
    else:
        folder.delete(FAILURES)


def _read(folder: Folder, name: str, kind: type[T], advice: str) -> T | None:
    if (data := folder.read_if_there(name)) is None:
        return None
    refuse_later_format(data, f"{name} in {folder}")
    try:
        if "format" not in (document := unsealed(data)):
            raise ValueError("it names no format")
        with refusals():
            return TypeAdapter(kind).validate_python(document)
    except ValueError as error:
        raise Damaged(f"{name} in {folder} is damaged: {error}. {advice}") from None


def _write(folder: Folder, name: str, content: Any) -> None:
    folder.write(name, sealed({"format": FORMAT} | asdict(content)))
