"""Reading a study file. Its settings are checked later, when `runs.py` resolves them."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from oppo_actors.envs.registry import canonical_name
from oppo_actors.fields import Flat
from oppo_actors.sources import names_file
from oppo_actors.spelling import near_match
from oppo_dist.config.keys import flatten, read_value, refusals
from oppo_dist.config.parsing import anchored
from oppo_dist.config.placement import NOT_STORED
from oppo_dist.config.user_files import read_yaml
from oppo_dist.errors import InputError, suggestion
from oppo_dist.store.study_index import Method
from oppo_dist.study.game_sets import GAME_SETS

PRESETS = Path(__file__).with_name("presets")
MAX_LABEL, MAX_RUNS = 80, 50_000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_REQUIRED, _OPTIONAL = ("envs", "methods", "seeds", "frames"), ("name", "base", "grid", "baseline", "tuned_on")
_AT_THE_TOP = {"env": "envs", "seed": "seeds"} | {key: key for key in _REQUIRED}


@dataclass(frozen=True)
class Definition:
    name: str
    budgets: dict[str, int]
    """This gives each environment's budget in frames, in the file's order."""
    base: Flat
    grid: dict[str, list[Any]]
    methods: dict[str, Method]
    """Each method holds only its own grid here, without the study's."""
    seeds: list[int]
    baseline: str | None
    tuned_on: list[str]
    references: dict[str, str]
    """A study calls a user's environment `FILE.py:Name`, without the folder. This gives each one's whole path."""


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def read_definition(source: str, top: Flat | None = None, settings: Flat | None = None) -> Definition:
    """Read a study file or a preset. `top` replaces the file's top-level keys, and `settings` hold for every method."""
    path, settings = _find(source), _settings(settings, Path.cwd(), "--set")
    document = _document(read_yaml(path), top or {})
    base = _settings(document.get("base"), path.parent, "base") | settings
    grid = without(_grid(document.get("grid"), path.parent, "grid"), settings)
    methods = {
        label: Method(without(method.settings, settings), without(method.grid, settings))
        for label, method in _methods(document["methods"], path.parent).items()
    }
    envs, tuned_on = (_envs(document.get(key) or [], key) for key in ("envs", "tuned_on"))
    references = _references(document["envs"], Path.cwd() if "envs" in (top or {}) else path.parent)
    if not envs:
        raise InputError("envs names no environment")
    with within("seeds"):
        seeds = _seeds(document["seeds"])
    budgets = _budgets(document["frames"], envs)
    name = _label(document.get("name") or path.stem, "name")
    baseline = _baseline(document.get("baseline"), methods)
    return Definition(name, budgets, base, grid, methods, seeds, baseline, tuned_on, references)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Prefix any `InputError` with the place in the study at which it arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _find(source: str) -> Path:
    path, preset = Path(source).expanduser(), _normalized(source)
    if not path.is_file() and preset in preset_names():
        return PRESETS / f"{preset}.yaml"
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        hint = suggestion(preset, preset_names(), "`oppo-dist study` lists the presets")
        raise InputError(f"{source} is neither a file nor a study preset{hint}")
    return path


def _document(stored: dict[str, Any], top: Flat) -> Flat:
    document: Flat = {}
    for name, value in stored.items():
        if (key := _normalized(name).replace("-", "_")) not in (known := _REQUIRED + _OPTIONAL):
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
    """Read `methods`. A preset's name may stand for a method's settings, and a list of names for the whole mapping."""
    entries = value.items() if isinstance(value, Mapping) else [(name, name) for name in _listed(value)]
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


def without(entries: dict[str, Any], keys: Flat) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if key not in keys}


def _envs(value: Any, place: str) -> list[str]:
    with within(place):
        return list(dict.fromkeys(env for name in _listed(value) for env in _envs_named(name)))


def _references(envs: Any, folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in filter(names_file, _listed(envs)):
        reference = anchored({"env": name}, folder)["env"]
        if found.setdefault(_envs_named(name)[0], reference) != reference:
            raise InputError(f"envs names two files that are called the same, as in {name}; rename one")
    return found


def _seeds(value: Any) -> list[int]:
    if isinstance(value, list) or "," in str(value):
        if isinstance(value, str) and re.search(r"\d,\d{3}(\D|$)", value):
            raise InputError(f"{value} may be one number or several; write a list, such as [1, 2]")
        seeds = [read_value("seed", seed) for seed in _listed(value)]
        if len(set(seeds)) < len(seeds) or not seeds:
            raise InputError(f"{reprlib.repr(seeds)} should name some seeds, each once")
        return seeds
    if not 1 <= (count := read_value("seed", value)) <= MAX_RUNS:
        raise InputError(f"one number is a count, from 1 to {MAX_RUNS:,}; for that very seed write [{count}]")
    return list(range(count))


def _budgets(value: Any, envs: list[str]) -> dict[str, int]:
    """Read `frames`: one budget, or a mapping from games, sets and `default` to theirs. The narrowest name wins."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(envs, read_value("frames", value))
    budgets: dict[str, int] = {}
    with within("frames"):
        named = {name: _envs_named(name) for name in value if _normalized(name) != "default"}
        for name in sorted(value, key=lambda name: -len(named[name]) if name in named else -MAX_RUNS):
            budgets |= dict.fromkeys(named.get(name, envs), read_value("frames", value[name]))
        if missing := [env for env in envs if env not in budgets]:
            raise InputError(f"{missing[0]} has no budget; add it, or a `default`")
    return {env: budgets[env] for env in envs}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [part.strip() for part in str(value).split(",") if part.strip()]


def _normalized(name: Any) -> str:
    return re.sub(r"[\s_]+", "-", str(name).strip().lower())


def _envs_named(name: Any) -> tuple[str, ...]:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"expected the name of an environment or of a set, and got {reprlib.repr(name)}")
    if names_file(name):
        return (PurePath(name.strip()).name,)
    if _normalized(name) in GAME_SETS:
        return GAME_SETS[_normalized(name)]
    try:
        with refusals():
            return (canonical_name(name),)
    except InputError as error:
        match = near_match(name, GAME_SETS)
        raise InputError(f"{error}. The nearest named set is {match}" if match else str(error)) from None
