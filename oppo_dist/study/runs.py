"""Expanding a study's definition into its runs, each with checked settings and a folder of its own."""

import hashlib
import itertools
import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from pydantic_core import to_jsonable_python

from oppo_actors.envs.registry import family_of
from oppo_actors.fields import Flat
from oppo_actors.sources import names_file
from oppo_dist.api.config import Config
from oppo_dist.config.bonus_choice import IgnoredSetting
from oppo_dist.config.keys import FILE_TEXTS, read_value
from oppo_dist.config.references import KEYS, mapped, with_origins
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import InputError
from oppo_dist.store.study_index import Method, StudyIndex, StudyRun
from oppo_dist.study.definition import MAX_RUNS, Definition, within, without

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.+=,-]{0,79}")


@dataclass(frozen=True)
class PlannedRun:
    entry: StudyRun
    settings: Flat
    like: Resolved
    """This run differs from `like` at most in its seed and its Atari game, and so needs the same resources."""
    may_add_actors: bool = False  # Whether the study leaves it open if the run is one process.

    @cached_property
    def config(self) -> Config:
        """Return the run's config, which holds the text of the user's files as they were at the first call."""
        return Config(**self.settings)


@dataclass(frozen=True)
class Study:
    index: StudyIndex
    runs: list[PlannedRun]
    """The runs are ordered seed by seed, so that a study cut short still compares every method on every game."""


def plan_study(definition: Definition) -> Study:
    grids = {label: without(definition.grid, each.settings) | each.grid for label, each in definition.methods.items()}
    points = sum(math.prod(map(len, grid.values())) for grid in grids.values())
    if (count := points * len(definition.budgets) * len(definition.seeds)) > MAX_RUNS:
        raise InputError(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")

    shared, methods, runs = _SettingUse(), {}, []
    for label, method in definition.methods.items():
        with within(f"method {label}"):
            own_runs = _plan_method(definition, label, grids[label], shared)
        swept = {key: _distinct([run.entry.grid[key] for run in own_runs]) for key in own_runs[0].entry.grid}
        methods[label] = Method(method.settings, swept)
        runs += own_runs
    with within("base or grid"):
        shared.refuse_unused()

    seed_order, env_order = ({key: n for n, key in enumerate(keys)} for keys in (definition.seeds, definition.budgets))
    runs.sort(key=lambda run: (seed_order[run.entry.seed], env_order[run.entry.env]))
    frames = Counter(definition.budgets.values()).most_common(1)[0][0]
    index = StudyIndex(
        name=definition.name,
        envs=list(definition.budgets),
        base={key: value for key, value in definition.base.items() if key in shared.used},
        methods=methods,
        seeds=definition.seeds,
        frames=frames,
        baseline=definition.baseline,
        runs=[run.entry for run in runs],
        env_frames={env: budget for env, budget in definition.budgets.items() if budget != frames},
        tuned_on=definition.tuned_on,
    )
    return Study(index, runs)


@dataclass
class _SettingUse:
    """Records which settings were used. A run may ignore a setting, so long as it affects some other run."""

    used: set[str] = field(default_factory=set)
    passed_over: dict[str, InputError] = field(default_factory=dict)

    def note(self, key: str, refusal: InputError | None) -> None:
        if refusal is None:
            self.used.add(key)
        else:
            self.passed_over.setdefault(key, refusal)

    def refuse_unused(self) -> None:
        for key, refusal in self.passed_over.items():
            if key not in self.used:
                raise refusal


def _plan_method(
    definition: Definition, label: str, grid: dict[str, list[Any]], shared: _SettingUse
) -> list[PlannedRun]:
    method, own = definition.methods[label], _SettingUse()
    runs: dict[str, PlannedRun] = {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        resolved: dict[tuple[str, int], tuple[Flat, Resolved]] = {}
        for env, frames in definition.budgets.items():
            # Resolving a game loads its emulator, and what holds for one game's settings holds for all.
            if (kind := (family_of(env).kind if env in family_of(env).names() else env, frames)) not in resolved:
                given = definition.base | method.settings | point
                settings, like, refusals = _effective(
                    given | {"env": definition.references.get(env, env), "frames": frames}
                )
                for key in given:
                    use = own if key in method.settings or key in method.grid else shared
                    use.note(key, refusals.get(key))
                resolved[kind] = settings, like
            settings, like = resolved[kind]
            typed = {key: _typed(key, value, like) for key, value in point.items() if key in settings}
            for seed in definition.seeds:
                entry = StudyRun(_run_path(env, label, typed, seed), env, label, seed, typed, frames)
                own_settings = settings | {"env": definition.references.get(env, env), "seed": seed}
                runs.setdefault(entry.path, PlannedRun(entry, own_settings, like, "runtime" not in given))
    own.refuse_unused()
    _check_grid(grid, list(runs.values()), len(definition.budgets) * len(definition.seeds))
    return list(runs.values())


def _effective(given: Flat) -> tuple[Flat, Resolved, dict[str, InputError]]:
    """Return the settings that affect this run, the same resolved, and for each other setting why it is ignored."""
    settings, refusals = _with_placement(given), dict[str, InputError]()
    while True:
        try:
            return settings, Config(**settings).resolved, refusals
        except IgnoredSetting as error:
            if error.key not in settings:
                raise
            refusals[error.key] = error
            del settings[error.key]


def _with_placement(given: Flat) -> Flat:
    """Give a run one process and one thread, so that no core waits for another stage, unless the study asks for more.

    Nothing is left on `auto`, which would give each run the whole machine.
    """
    actors, threads = (read_value(key, given.get(key)) for key in ("actors", "learner_threads"))
    runtime = read_value("runtime", given.get("runtime", "ray" if actors else "inline"))
    if runtime == "ray" and not actors:
        raise InputError("runtime ray gives each run actors of its own; say how many, as in `actors: 8`")
    return given | {"runtime": runtime, "learner_threads": threads or 1}


def _check_grid(grid: dict[str, list[Any]], runs: list[PlannedRun], runs_per_point: int) -> None:
    for key in grid:
        if 0 < sum(key in run.entry.grid for run in runs) < len(runs):
            raise InputError(f"the grid's {key} has an effect on only some of its runs; split it into two methods")
    for key in runs[0].entry.grid:
        if len(_distinct([run.entry.grid[key] for run in runs])) < len(grid[key]):
            raise InputError(f"the grid gives {key} the same value twice")
    if len(runs) < runs_per_point * math.prod(len(grid[key]) for key in runs[0].entry.grid):
        raise InputError("the grid names two files that are called the same; rename one")


def _typed(key: str, value: Any, like: Resolved) -> Any:
    """Return a grid value as its setting's type. A file stays a path, by which a study file can name it again."""
    if key == "preset":
        return str(value).strip().lower().replace("_", "-")
    if key == "env_wrappers":
        return mapped({key: with_origins(like.settings, like.sources)[key]}, lambda _, name: _short(name))[key]
    return value if _is_file(key, value) else to_jsonable_python(like.settings[key])


def _short(name: str) -> str:
    return PurePath(name).name if names_file(name) else name


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def _run_path(env: str, label: str, point: dict[str, Any], seed: int) -> str:
    """Return a run's folder within its study. Stored studies depend on these names.

    The name depends on nothing else in the study, nor on where the user's files lie, so that a study can grow and move.
    """
    shown = {key: PurePath(value).name if _is_file(key, value) else value for key, value in sorted(point.items())}
    grid = ",".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in shown.items())
    names = [env.lower(), label.lower(), *([grid] if grid else [])]
    return "/".join([*map(_folder_name, names), f"seed-{seed}"])


def _is_file(key: str, value: Any) -> bool:
    return key in (*FILE_TEXTS, *KEYS, "start_from") and isinstance(value, str) and PurePath(value).is_absolute()


def _folder_name(text: str) -> str:
    if _PLAIN_NAME.fullmatch(text):
        return text
    words = re.sub(r"[^a-z0-9_=,]+", "-", text.lower())[:48].strip("-_=,")
    return f"{words}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")
