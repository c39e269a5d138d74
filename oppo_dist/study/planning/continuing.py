"""Planning a study from its folder alone, so that it goes on as it began.

The runs are those that `study.json` lists. Defaults may have changed since, and the user's files may be gone or edited,
so a run that has not begun takes both from the runs that have.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from oppo_actors.fields import Flat, listed_names
from oppo_actors.sources import Source, split_reference
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.held_out import with_method_wrappers
from oppo_dist.config.placement import RUN_LOCATIONS, Placement
from oppo_dist.config.references import EVAL_ENVS, Inline, is_file, map_references, stored_files
from oppo_dist.config.task import WRAPPERS, is_task_key, task_of
from oppo_dist.config.values import read_value
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.study_index import Condition, Method, StudyIndex, StudyRun, read_index
from oppo_dist.store.study_reader import map_in_threads
from oppo_dist.study.planning.folders import condition_folder_of, run_path
from oppo_dist.study.planning.index import storable_entries
from oppo_dist.study.planning.kept_defaults import KeptDefaults
from oppo_dist.study.planning.planned import PlannedRun, Study
from oppo_dist.study.planning.template import RunTemplate
from oppo_dist.study.reading.definition import check_run_count, read_seeds
from oppo_dist.study.reading.values import errors_at, read_settings, without


@dataclass(frozen=True)
class _BegunRun:
    """What a run that has trained stores of its experiment."""

    settings: Flat
    sources: dict[str, Source]
    """Each of the user's files, by the name under which the run stores it, such as `bonus.py`."""


def continued_study(folder: Folder, flags: Flat | None = None, settings: Flat | None = None) -> Study:
    """Plan the study in `folder`. `flags` may give it other `seeds` and `frames`, and `settings` another placement."""
    stored_index = read_index(folder)
    index = _with_flags(stored_index, flags or {}, settings or {})
    begun = _read_begun_conditions(folder, stored_index)
    conditions = {index.condition_of(run): run for run in index.runs}  # Any of a condition's runs can stand for it.
    given = {condition: _given_settings(index, run) for condition, run in conditions.items()}
    sources = _stored_sources(index, given, begun)
    templates = _resolve_conditions(list(index.methods), given, begun, sources)

    runs = []
    for entry in index.runs:
        template = templates[index.condition_of(entry)]
        runs.append(PlannedRun(entry, template.settings | {"seed": entry.seed}, template))

    # An index that was upgraded from an older format may hold a task's settings unresolved.
    tasks = list(index.tasks)
    for condition, run in conditions.items():
        resolved_task = task_of(templates[condition].portable_settings, run.own_wrappers)
        tasks[run.task] = replace(tasks[run.task], settings=resolved_task.settings)
    files: dict[str, str] = {}
    for path, source in sources.items():
        files |= source.files(path)
    return Study(replace(index, tasks=tasks, files=files), runs)


def _with_flags(index: StudyIndex, flags: Flat, settings: Flat) -> StudyIndex:
    """Apply `--seeds`, `--frames` and `--set` to a stored index. A flag that would change an experiment is refused."""
    settings = read_settings(settings, Path.cwd(), "--set")
    for key in without(flags | settings, ["seeds", "frames"]):
        if key not in Placement.model_fields or key.startswith(RUN_LOCATIONS):
            raise InputError(
                f"a study's folder continues the tasks and methods that it has, so it takes no {key}; "
                "give the study's file to change those"
            )
    methods = {
        label: Method(without(method.settings, settings), method.grid) for label, method in index.methods.items()
    }
    if EVAL_ENVS in settings:
        settings[EVAL_ENVS] = storable_entries(settings[EVAL_ENVS])
        index = replace(index, tasks=[replace(task, eval_envs=None) for task in index.tasks])
    index = replace(index, base=index.base | settings, methods=methods)
    if "frames" in flags:
        index = _with_budget(index, read_value("frames", flags["frames"]))
    if "seeds" in flags:
        with errors_at("seeds"):
            seeds = read_seeds(flags["seeds"])
        index = _with_seeds(index, seeds)
    return index


def _with_budget(index: StudyIndex, frames: int) -> StudyIndex:
    envs = [without(entry, ["frames"]) if isinstance(entry, Mapping) else entry for entry in index.envs]
    runs = [replace(run, frames=frames) for run in index.runs]
    return replace(index, envs=envs, frames=frames, runs=runs)


def _with_seeds(index: StudyIndex, seeds: list[int]) -> StudyIndex:
    run_by_folder = {condition_folder_of(run.path): run for run in index.runs}
    check_run_count(len(run_by_folder) * len(seeds))
    runs = []
    for seed in seeds:
        for condition_folder, run in run_by_folder.items():
            runs.append(replace(run, path=run_path(condition_folder, seed), seed=seed))
    return replace(index, seeds=seeds, runs=runs)


def _read_begun_conditions(folder: Folder, index: StudyIndex) -> dict[Condition, _BegunRun]:
    """Read one run that has trained from each condition that has one."""
    paths: defaultdict[Condition, list[str]] = defaultdict(list)
    for run in index.runs:
        paths[index.condition_of(run)].append(run.path)
    first_runs = map_in_threads(partial(_read_first_begun, folder), list(paths.values()))
    return {condition: run for condition, run in zip(paths, first_runs, strict=True) if run}


def _read_first_begun(study_folder: Folder, paths: list[str]) -> _BegunRun | None:
    for path in paths:
        folder = study_folder.child(path)
        with suppress(Damaged):  # `comparing/` lists every damaged run.
            if holds_run(folder) and (begun := read_run(folder, _read_if_begun)):
                return begun
    return None


def _read_if_begun(run: StoredRun) -> _BegunRun | None:
    sources = {file: run.source(file) for file in stored_files(experiment_settings(run.settings))}
    if not run.has_work:
        return None
    return _BegunRun(run.settings, {file: source for file, source in sources.items() if source})


def _given_settings(index: StudyIndex, run: StudyRun) -> Flat:
    """Return the settings that the study gives a run: its method's, its task's and its budget."""
    method_settings = index.methods[run.method].settings
    task = index.task_of(run)
    eval_envs = index.tasks[run.task].eval_envs
    of_entry = {} if eval_envs is None else {EVAL_ENVS: eval_envs}
    merged = index.base | of_entry | method_settings | run.grid
    given = {key: value for key, value in merged.items() if not is_task_key(key)}
    given |= task.settings | {"frames": run.frames}
    if not run.own_wrappers:
        return given
    of_method = listed_names(method_settings[WRAPPERS])[-run.own_wrappers :]
    return with_method_wrappers(given | {WRAPPERS: task.wrappers + of_method}, of_method)


def _stored_sources(
    index: StudyIndex, given: Mapping[Condition, Flat], begun: Mapping[Condition, _BegunRun]
) -> dict[str, Source]:
    """Return each of the user's files of which the index or a run has a copy, by the original's path."""
    sources = {path: Source.from_files(path, index.files) for path in index.files}

    def note_copy(run: _BegunRun, stored_as: str, name: Any) -> None:
        if is_file(stored_as, name) and stored_as in run.sources:
            path, _ = split_reference(name)
            sources.setdefault(path, run.sources[stored_as])

    for condition, settings in given.items():
        if condition in begun:
            map_references(settings, partial(note_copy, begun[condition]))
    return sources


def _resolve_conditions(
    methods: list[str],
    given: Mapping[Condition, Flat],
    begun: Mapping[Condition, _BegunRun],
    files: Mapping[str, Source],
) -> dict[Condition, RunTemplate]:
    """Resolve each condition, with the stored copies of the user's files and the defaults that it began with."""
    defaults = KeptDefaults()
    templates = {}
    begun_first = sorted(given, key=lambda condition: condition not in begun)
    for condition in begun_first:
        with errors_at(f"method {condition.method}"):
            settings = _with_stored_code(given[condition], files, begun.get(condition))
            if condition in begun:
                templates[condition] = defaults.resolve_begun(condition.method, settings, begun[condition].settings)
            else:
                templates[condition] = defaults.resolve_unbegun(condition.method, settings)
    for method in methods:
        defaults.warn(method)
    return templates


def _with_stored_code(settings: Flat, files: Mapping[str, Source], begun: _BegunRun | None) -> Flat:
    """Attach a stored text to each `FILE.py:Name` in the settings, so that the original file is not read.

    A condition that has begun takes the text from its own run, and any other condition from `files`. So do the
    files of `eval_envs`, which are no part of an experiment.
    """

    def with_text(stored_as: str, name: Any) -> Any:
        if not is_file(stored_as, name):
            return name
        path, _ = split_reference(name)
        source = begun.sources[stored_as] if begun and stored_as in begun.sources else files.get(path)
        return name if source is None else Inline(name, source.text, source.modules)

    return map_references(settings, with_text)
