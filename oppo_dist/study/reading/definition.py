"""Reading a study file or a preset, together with the flags that override it.

Only the file's form is checked here. The settings in it are checked when `planning/` resolves them.
"""

import itertools
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.config.task import WRAPPERS
from oppo_dist.config.user_files import read_yaml
from oppo_dist.config.values import read_value
from oppo_dist.errors import InputError, suggestion
from oppo_dist.store.study_index import Method
from oppo_dist.study.reading.budgets import with_budgets
from oppo_dist.study.reading.task_entries import TaskEntry, read_entries, read_envs_flag
from oppo_dist.study.reading.tuned_on import TunedOn, read_tuned_on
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

PRESETS = Path(__file__).parents[1] / "presets"
MAX_RUNS = 50_000
_REQUIRED_KEYS = ("envs", "methods", "seeds")
_KEYS = (*_REQUIRED_KEYS, "frames", "name", "base", "grid", "baseline", "tuned_on")
_THOUSANDS_SEPARATOR = re.compile(r"\d,\d{3}(\D|$)")


@dataclass(frozen=True)
class StudyDefinition:
    """The content of a study file, with the command's flags applied. `docs/reference/study-files.md` has the keys."""

    name: str
    envs: list[TaskEntry]
    """The entries, in the file's order, each with its budget."""
    base: Flat
    grid: Grid
    methods: dict[str, Method]
    """The methods by label. Each holds only its own grid here, without the study's."""
    seeds: list[int]
    baseline: str | None
    tuned_on: list[TunedOn]

    def methods_that_set(self, key: str) -> set[str]:
        """Return the labels of the methods that set or sweep `key` themselves, and so override `base` and `grid`."""
        return {label for label, method in self.methods.items() if key in method.settings or key in method.grid}


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def preset_summary(name: str) -> str:
    """Return the comment with which a preset's file begins, as one line."""
    lines = (PRESETS / f"{name}.yaml").read_text(encoding="utf-8").splitlines()
    comment = itertools.takewhile(lambda line: line.startswith("#"), lines)
    return " ".join(line.removeprefix("#").strip() for line in comment)


def read_definition(source: str, flags: Flat | None = None, settings: Flat | None = None) -> StudyDefinition:
    """Read the study file or the preset that `source` names.

    `flags` holds any of `envs`, `seeds` and `frames`, which replace the file's. `settings` are those of `--set`: they
    hold for every run, whatever the file sets or sweeps.
    """
    path = _find_file(source)
    folder = path.parent
    flags = flags or {}
    settings = read_settings(settings, Path.cwd(), "--set")
    document = _read_document(path, flags)
    with_flags = document | flags

    base = read_settings(document.get("base"), folder, "base") | settings
    grid = without(read_grid(document.get("grid"), folder, "grid"), settings)
    overridden = settings.keys() - {WRAPPERS}  # Wrappers add up, so those of a task or a method stay.
    methods = {
        label: Method(without(method.settings, overridden), without(method.grid, settings))
        for label, method in _read_methods(document["methods"], folder).items()
    }

    with errors_at("envs"):
        file_entries = read_entries(document.get("envs") or [], folder)
        entries = read_envs_flag(flags["envs"], file_entries) if "envs" in flags else file_entries
    if not entries:
        raise InputError("envs names no environment")
    entries = [
        replace(entry, settings=without(entry.settings, overridden), grid=without(entry.grid, overridden))
        for entry in entries
    ]
    if "frames" in flags:
        entries = [replace(entry, frames=None) for entry in entries]
    entries = with_budgets(entries, with_flags.get("frames"), file_entries)

    with errors_at("tuned_on"):
        tuned_on = read_tuned_on(document.get("tuned_on"), folder, entries, file_entries, settings)
    with errors_at("seeds"):
        seeds = read_seeds(with_flags["seeds"])
    name = read_label(document.get("name") or path.stem, "name")
    baseline = _read_baseline(document.get("baseline"), methods)
    return StudyDefinition(name, entries, base, grid, methods, seeds, baseline, tuned_on)


def read_seeds(value: Any) -> list[int]:
    """Read `seeds`. One number is a count, and a list or a text with commas gives the seeds themselves."""
    if isinstance(value, str) and _THOUSANDS_SEPARATOR.search(value):
        raise InputError(f"{value} may be one number or several; write a list, such as [1, 2]")
    if isinstance(value, list) or "," in str(value):
        seeds = [read_value("seed", seed) for seed in as_list(value)]
        if not seeds or len(set(seeds)) < len(seeds):
            raise InputError(f"{reprlib.repr(seeds)} should name some seeds, each once")
        return seeds
    count = read_value("seed", value)
    if not 1 <= count <= MAX_RUNS:
        raise InputError(f"one number is a count, from 1 to {MAX_RUNS:,}; for that very seed write [{count}]")
    return list(range(count))


def check_run_count(count: int) -> None:
    if count > MAX_RUNS:
        raise InputError(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")


def _find_file(source: str) -> Path:
    """Return the file that `source` names. A user's file comes before a preset of the same name."""
    path = Path(source).expanduser()
    preset = normalized_name(source)
    if not path.is_file() and preset in preset_names():
        return PRESETS / f"{preset}.yaml"
    is_bare_word = not path.suffix and len(path.parts) == 1
    if is_bare_word and not path.exists():
        hint = suggestion(preset, preset_names(), "`oppo-dist study` lists the presets")
        raise InputError(f"{source} is neither a file nor a study preset{hint}")
    return path


def _read_document(path: Path, flags: Flat) -> Flat:
    """Return the file's top-level keys in their standard spelling. A required key may be in `flags` instead."""
    document: Flat = {}
    for written_key, value in read_yaml(path).items():
        key = normalized_name(written_key).replace("-", "_")
        if key not in _KEYS:
            hint = suggestion(key, _KEYS, f"its keys are {', '.join(_KEYS)}")
            raise InputError(
                f"a study has no key {reprlib.repr(written_key)}{hint}, and a run's settings go under base or a method"
            )
        if key in document:
            raise InputError(f"{key} is given twice")
        document[key] = value
    for key in _REQUIRED_KEYS:
        if not (document | flags).get(key):
            raise InputError(f"the study gives no {key}; it needs {', '.join(_REQUIRED_KEYS)} and frames")
    return document


def _read_methods(value: Any, folder: Path) -> dict[str, Method]:
    """Read `methods`. A preset's name may stand for a method's settings, and a list of names for the whole mapping."""
    items = value.items() if isinstance(value, Mapping) else [(name, name) for name in as_list(value)]
    methods: dict[str, Method] = {}
    for name, given in items:
        if not isinstance(name, str):
            raise InputError(f"methods should map labels to settings, as `rnd: {{bonus: rnd}}`, and got {name!r:.60}")
        label = read_label(name, "a method's label")
        if any(label.lower() == other.lower() for other in methods):
            raise InputError(f"the method {label} is given twice; labels must differ in more than letter case")
        if isinstance(given, str):
            given = {"preset": given}
        place = f"method {label}"
        settings = read_settings(given, folder, place)
        written_grid = settings.pop("grid", None)
        methods[label] = Method(settings, read_grid(written_grid, folder, f"{place}, grid", settings))
    if not methods:
        raise InputError("methods names no method")
    return methods


def _read_baseline(value: Any, methods: dict[str, Method]) -> str | None:
    """Return the label of the method that `baseline` names, in any letter case."""
    if value is None:
        return None
    wanted = str(value).strip().lower()
    for label in methods:
        if label.lower() == wanted:
            return label
    hint = suggestion(wanted, methods, f"the methods are {', '.join(methods)}")
    raise InputError(f"the baseline {reprlib.repr(value)} is no method{hint}")
