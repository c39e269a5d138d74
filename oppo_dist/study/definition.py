"""Reading a study file. Its settings are checked later, when `runs.py` resolves them."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.config.keys import flatten
from oppo_dist.config.parsing import anchored
from oppo_dist.config.placement import NOT_STORED
from oppo_dist.config.user_files import read_yaml
from oppo_dist.errors import InputError, suggestion
from oppo_dist.store.study_index import Method
from oppo_dist.study.axes import listed, plain, read_budgets, read_envs, read_seeds, within

PRESETS = Path(__file__).with_name("presets")
MAX_LABEL = 80
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_REQUIRED, _OPTIONAL = ("envs", "methods", "seeds", "frames"), ("name", "base", "grid", "baseline", "tuned_on")
_AT_THE_TOP = {"env": "envs", "seed": "seeds"} | {key: key for key in _REQUIRED}


@dataclass(frozen=True)
class Definition:
    name: str
    budgets: dict[str, int]
    """The frames of each environment, in the file's order."""
    base: Flat
    grid: dict[str, list[Any]]
    methods: dict[str, Method]
    """Each with its own grid alone."""
    seeds: list[int]
    baseline: str | None
    tuned_on: list[str]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def read_definition(source: str, top: Flat | None = None, settings: Flat | None = None) -> Definition:
    """From a file or a preset's name. `top` replaces keys of the file, and `settings` hold for every method."""
    path, settings = _find(source), _settings(settings, Path.cwd(), "--set")
    document = _document(read_yaml(path), top or {})
    base = _settings(document.get("base"), path.parent, "base") | settings
    grid = _without(_grid(document.get("grid"), path.parent, "grid"), settings)
    methods = {
        label: Method(_without(method.settings, settings), _without(method.grid, settings))
        for label, method in _methods(document["methods"], path.parent).items()
    }
    envs, tuned_on = (read_envs(document.get(key) or [], key) for key in ("envs", "tuned_on"))
    if not envs:
        raise InputError("envs names no environment")
    with within("seeds"):
        seeds = read_seeds(document["seeds"])
    budgets = read_budgets(document["frames"], envs)
    name = _label(document.get("name") or path.stem, "name")
    baseline = _baseline(document.get("baseline"), methods)
    return Definition(name, budgets, base, grid, methods, seeds, baseline, tuned_on)


def _find(source: str) -> Path:
    path, preset = Path(source).expanduser(), plain(source)
    if not path.is_file() and preset in preset_names():
        return PRESETS / f"{preset}.yaml"
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        hint = suggestion(preset, preset_names(), "`oppo-dist study` lists the presets")
        raise InputError(f"{source} is neither a file nor a study preset{hint}")
    return path


def _document(stored: dict[str, Any], top: Flat) -> Flat:
    document: Flat = {}
    for name, value in stored.items():
        if (key := plain(name).replace("-", "_")) not in (known := _REQUIRED + _OPTIONAL):
            hint = suggestion(key, known, f"its keys are {', '.join(known)}")
            raise InputError(
                f"a study has no key {reprlib.repr(name)}{hint}, and a run's settings go under base or a method"
            )
        if key in document:
            raise InputError(f"{key} is given twice")
        document[key] = value
    document |= top
    if missing := [key for key in _REQUIRED if not document.get(key)]:
        raise InputError(f"the study gives no {missing[0]}; it needs {', '.join(_REQUIRED)}")
    return document


def _methods(value: Any, folder: Path) -> dict[str, Method]:
    """A preset's name may stand for a method's settings, and a list of them for the whole mapping."""
    entries = value.items() if isinstance(value, Mapping) else [(name, name) for name in listed(value)]
    methods: dict[str, Method] = {}
    for name, entry in entries:
        if not isinstance(name, str):
            raise InputError(f"methods should map labels to settings, as `rnd: {{bonus: rnd}}`, and got {name!r:.60}")
        label = _label(name, "a method's label")
        if any(label.lower() == other.lower() for other in methods):
            raise InputError(f"the method {label} is given twice; labels must differ in more than letter case")
        place = f"method {label}"
        settings = _settings({"preset": entry} if isinstance(entry, str) else entry, folder, place)
        grid = _grid(settings.pop("grid", None), folder, f"{place}, grid")
        if both := settings.keys() & grid.keys():
            raise InputError(f"{place}: {min(both)} is both set and swept")
        methods[label] = Method(settings, grid)
    if not methods:
        raise InputError("methods names no method")
    return methods


def _settings(value: Any, folder: Path, place: str) -> Flat:
    with within(place):
        if not isinstance(value, Mapping | None):
            raise InputError(f"expected settings, one `key: value` to a line, and got {reprlib.repr(value)}")
        settings = flatten(value or {})
        for key in settings:
            if key in _AT_THE_TOP:
                raise InputError(f"{key} is the same for every method, so give {_AT_THE_TOP[key]} at the top")
            if key in NOT_STORED:
                raise InputError(f"{key} belongs to one start, and has no place in a study's settings")
        return anchored(settings, folder)


def _grid(value: Any, folder: Path, place: str) -> dict[str, list[Any]]:
    grid = {}
    for key, values in _settings(value, folder, place).items():
        if values == []:
            raise InputError(f"{place}: {key} has no values")
        grid[key] = [anchored({key: each}, folder)[key] for each in (values if isinstance(values, list) else [values])]
    return grid


def _baseline(value: Any, methods: dict[str, Method]) -> str | None:
    if value is None:
        return None
    labels, wanted = {label.lower(): label for label in methods}, str(value).strip().lower()
    if wanted not in labels:
        hint = suggestion(wanted, methods, f"the methods are {', '.join(methods)}")
        raise InputError(f"the baseline {reprlib.repr(value)} is no method{hint}")
    return labels[wanted]


def _label(value: Any, what: str) -> str:
    label = value.strip() if isinstance(value, str) else ""
    if not label or len(label) > MAX_LABEL or _CONTROL.search(label):
        raise InputError(f"{what} should be 1 to {MAX_LABEL} printable characters, and got {reprlib.repr(value)}")
    return label


def _without(entries: dict[str, Any], keys: Flat) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if key not in keys}
