"""Combining one method with each entry of `envs` and each point of the grids, which gives its settings and tasks.

Later settings override earlier ones: `base`, the study's grid, an entry's settings and grid, and then the method's.
Wrappers are the exception, since they add up.
"""

import itertools
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from oppo_actors.envs.registry import family_of
from oppo_actors.fields import Flat, listed_names
from oppo_dist.config.held_out import with_method_wrappers
from oppo_dist.config.keys import FILE_TEXTS
from oppo_dist.config.references import EVAL_ENVS
from oppo_dist.config.task import WRAPPERS, Task, is_task_key, task_of
from oppo_dist.errors import InputError
from oppo_dist.store.study_index import Method
from oppo_dist.study.planning.folders import is_path
from oppo_dist.study.planning.template import RunTemplate, resolve_template
from oppo_dist.study.reading.definition import StudyDefinition
from oppo_dist.study.reading.task_entries import TaskEntry
from oppo_dist.study.reading.values import Grid, errors_at, grid_points, without


@dataclass(frozen=True)
class Combination:
    """One method on one entry of `envs`, at one point of the grids. Several may turn out to be the same condition."""

    entry: TaskEntry
    method: str
    given: Flat
    """All the settings that the study gives the runs, apart from their environment, seed and budget."""
    spelling: Flat
    """The settings as the file writes them for the task: `given`, with only the entry's wrappers if it has any, and
    otherwise only the shared ones."""
    template: RunTemplate
    task: Task
    point: Flat
    """The swept settings that have an effect, whether of the task or of the method. Each value has its key's type."""
    own_wrappers: int
    """How many of the last wrappers belong to the method, and not to the task."""

    @property
    def method_point(self) -> Flat:
        """The part of `point` that belongs to the method."""
        return {key: value for key, value in self.point.items() if not is_task_key(key)}

    @property
    def folder_point(self) -> Flat:
        """The settings that the folder's name shows: `point`, and the entry's settings if it has no name to go by."""
        if self.entry.name:
            return self.point
        entry_keys = without(self.entry.settings, [*self.template.skipped, EVAL_ENVS])
        entry_settings = {key: _resolved_value(key, self.spelling[key], self.template, self.task) for key in entry_keys}
        return entry_settings | self.point


class Sweep(NamedTuple):
    """All that is swept for one method on one entry. Each point of one grid is combined with each of the other."""

    grid: Grid
    """The grids of the study, the entry and the method together, without the keys that a later setting fixes."""
    entry_wrappers: Grid
    """The entry's sweep of wrappers, if any. It is kept apart because it adds to the wrappers in `grid`."""


class _Wrappers(NamedTuple):
    """A run's wrappers by where the study gives them, in the order in which they are applied."""

    of_entry: list[Any]
    shared: list[Any]
    """The wrappers of `base` or of a grid."""
    of_method: list[Any]


def sweep_of(definition: StudyDefinition, entry: TaskEntry, method: Method) -> Sweep:
    fixed_by_entry = entry.settings.keys() - {WRAPPERS}
    fixed_by_method = method.settings.keys() - {WRAPPERS}
    grid = without(definition.grid, fixed_by_entry) | without(entry.grid, [WRAPPERS])
    grid = without(grid, fixed_by_method) | method.grid
    entry_wrappers = {WRAPPERS: entry.grid[WRAPPERS]} if WRAPPERS in entry.grid else {}
    return Sweep(grid, entry_wrappers)


def combinations_of(definition: StudyDefinition, label: str) -> list[Combination]:
    """Return the combinations of the method that has this label, entry by entry."""
    templates: dict[str, RunTemplate] = {}
    combinations: list[Combination] = []
    for entry in definition.envs:
        sweep = sweep_of(definition, entry, definition.methods[label])
        points = itertools.product(grid_points(sweep.grid), grid_points(sweep.entry_wrappers))
        of_entry = [_combine(definition, entry, label, point, entry_point, templates) for point, entry_point in points]
        _check_values_differ(of_entry, sweep)
        combinations += of_entry
    _check_grid_has_one_kind(combinations)
    _check_grid_applies_to_all(combinations)
    return combinations


def _combine(
    definition: StudyDefinition,
    entry: TaskEntry,
    label: str,
    point: Flat,
    entry_point: Flat,
    templates: dict[str, RunTemplate],
) -> Combination:
    """Return the combination at `point` of the sweep's grid, and at `entry_point` of the entry's wrappers."""
    method_settings = definition.methods[label].settings
    wrappers = _wrappers(entry.settings | entry_point, definition.base | point, method_settings)
    given = without(definition.base | entry.settings | method_settings | point, [WRAPPERS])
    spelling = given | {WRAPPERS: wrappers.of_entry or wrappers.shared}
    all_wrappers = wrappers.of_entry + wrappers.shared + wrappers.of_method
    if all_wrappers:
        given[WRAPPERS] = all_wrappers

    has_several_entries = len(definition.envs) > 1
    with errors_at(f"on {entry.label}") if has_several_entries else nullcontext():
        template = _cached_template(entry, with_method_wrappers(given, wrappers.of_method), templates)
        is_search = template.resolved.algorithm.is_search  # An entry's held-out tasks are meant for its policies.
        for key in (*without(entry.settings, [EVAL_ENVS] if is_search else []), *entry.grid):
            if key in template.skipped:  # An entry's settings are meant for its own task, so none may be skipped.
                raise template.skipped[key]

    own_wrappers = len(wrappers.of_method)
    task = _task(entry, given, template, own_wrappers)
    swept = without(point | entry_point, template.skipped)
    resolved_point = {key: _resolved_value(key, value, template, task) for key, value in swept.items()}
    return Combination(entry, label, given, spelling, template, task, resolved_point, own_wrappers)


def _wrappers(entry_settings: Flat, shared_settings: Flat, method_settings: Flat) -> _Wrappers:
    of_entry = listed_names(entry_settings.get(WRAPPERS))
    shared = listed_names(shared_settings.get(WRAPPERS))
    of_method = listed_names(method_settings.get(WRAPPERS))
    if WRAPPERS in method_settings and not of_method:  # With `env_wrappers: []`, a method opts out of the shared ones.
        shared = []
    if of_method[: len(shared)] == shared:  # A method that repeats the shared wrappers gets them only once.
        of_method = of_method[len(shared) :]
    return _Wrappers(of_entry, shared, of_method)


def _cached_template(entry: TaskEntry, given: Flat, templates: dict[str, RunTemplate]) -> RunTemplate:
    """Resolve the settings, unless `templates` already has them for an environment that resolves alike.

    Resolving an Atari game loads its emulator, and most settings that hold for one game hold for all. So the members
    that a family lists share their templates, unless a setting must be checked against each.
    """
    family = family_of(entry.env)
    is_shared = entry.env in family.names() and given.keys().isdisjoint([*family.variant_keys, EVAL_ENVS])
    env_kind = family.kind if is_shared else entry.env
    cache_key = repr((env_kind, entry.frames, given))
    if cache_key not in templates:
        templates[cache_key] = resolve_template(given | {"env": entry.env, "frames": entry.frames})
    return templates[cache_key]


def _task(entry: TaskEntry, given: Flat, template: RunTemplate, own_wrappers: int) -> Task:
    """Return the task that is played, with the names of the files, such as a tile map, that its title may show."""
    settings = task_of(template.portable_settings | {"env": entry.env}, own_wrappers).settings
    file_keys = [key for key in FILE_TEXTS if key in settings and is_path(key, given.get(key))]
    return Task(settings, {key: PurePath(given[key]).name for key in file_keys})


def _resolved_value(key: str, value: Any, template: RunTemplate, task: Task) -> Any:
    """Return a written value as its setting's type. A file stays a path, by which a study file can name it again."""
    if key == "preset":
        return str(value).strip().lower().replace("_", "-")
    if key == WRAPPERS:
        return task.wrappers
    if is_path(key, value):
        return value
    return to_jsonable_python(template.resolved.settings[key])


def _check_values_differ(combinations: list[Combination], sweep: Sweep) -> None:
    """Refuse a grid that has one value twice, even in two spellings such as `1e-3` and `0.001`."""
    for key, values in without(sweep.grid, [WRAPPERS]).items():
        if not all(key in combination.point for combination in combinations):  # Some of its values are skipped here.
            continue
        if len({repr(combination.point[key]) for combination in combinations}) < len(values):
            raise InputError(f"the grid gives {key} the same value twice")
    for grid in (sweep.grid, sweep.entry_wrappers):
        values = grid.get(WRAPPERS, [])
        distinct = {repr(listed_names(value)) for value in values}
        if len(distinct) < len(values):
            raise InputError(f"the grid gives {WRAPPERS} the same value twice")


def _check_grid_has_one_kind(combinations: list[Combination]) -> None:
    """Refuse a grid whose winner would be chosen between a search's path and a policy."""
    if len({combination.template.resolved.algorithm.is_search for combination in combinations}) > 1:
        raise InputError("the grid has both searches and policies, which are never compared; split it into two methods")


def _check_grid_applies_to_all(combinations: list[Combination]) -> None:
    """Refuse a swept key of the method that some of its runs skip, since its points could then not be compared."""
    points = [combination.method_point for combination in combinations]
    for key in dict.fromkeys(itertools.chain.from_iterable(points)):
        if not all(key in point for point in points):
            raise InputError(f"the grid's {key} has an effect on only some of its runs; split it into two methods")
