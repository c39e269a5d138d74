"""`study.json`: what a study folder holds, or will. Reading it loads neither torch nor Ray."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import yaml

from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder

FORMAT = 1
INDEX, FAILURES = "study.json", "failures.json"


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


def is_study(folder: Folder) -> bool:
    return folder.exists(INDEX)


def read_index(folder: Folder) -> StudyIndex:
    if not is_study(folder):
        raise InputError(f"{folder} is not a study: it has no {INDEX}")
    try:
        stored = json.loads(folder.read(INDEX))
        index = _parse(stored) if (version := stored.pop("format")) <= FORMAT else None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{INDEX} in {folder} is damaged: {error!r}. Delete it, and the same study command writes it anew"
        ) from error
    if index is None:
        raise InputError(f"{folder} has format {version}, and this release reads up to {FORMAT}; upgrade it")
    return index


def write_index(folder: Folder, index: StudyIndex) -> None:
    folder.write(INDEX, json.dumps({"format": FORMAT} | asdict(index), indent=1).encode() + b"\n")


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
    try:
        return json.loads(folder.read(FAILURES))["runs"] if folder.exists(FAILURES) else {}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{FAILURES} in {folder} is damaged: {error!r}. It is safe to delete") from error


def write_failures(folder: Folder, failures: dict[str, str]) -> None:
    if failures:
        folder.write(FAILURES, json.dumps({"format": FORMAT, "runs": failures}, indent=1).encode() + b"\n")
    else:
        folder.delete(FAILURES)


def _parse(stored: dict[str, Any]) -> StudyIndex:
    methods = {label: Method(**method) for label, method in stored["methods"].items()}
    runs = [StudyRun(**run) for run in stored["runs"]]
    for run in runs:
        if {"", ".", ".."} & set(run.path.split("/")):
            raise ValueError(f"the path {run.path} leads out of the study")
    return replace(StudyIndex(**stored), methods=methods, runs=runs)
