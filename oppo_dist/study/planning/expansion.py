"""Expanding a study's definition into its tasks and its runs."""

import math
from collections import defaultdict
from collections.abc import Collection

from oppo_actors.fields import Flat
from oppo_dist.config.references import EVAL_ENVS
from oppo_dist.config.task import Task
from oppo_dist.errors import InputError
from oppo_dist.store.study_index import StudyRun, StudyTask
from oppo_dist.study.planning.combinations import Combination, combinations_of, sweep_of
from oppo_dist.study.planning.folders import name_condition_folder, run_path
from oppo_dist.study.planning.index import build_index, storable_entries
from oppo_dist.study.planning.planned import PlannedRun, SkippedSetting, Study
from oppo_dist.study.reading.definition import StudyDefinition, check_run_count
from oppo_dist.study.reading.task_entries import TaskEntry
from oppo_dist.study.reading.tuned_on import tuned_tasks
from oppo_dist.study.reading.values import errors_at


def plan_study(definition: StudyDefinition) -> Study:
    """Return the study with all of its runs. Settings that are wrong, or that affect no run, are refused."""
    check_run_count(_count_runs(definition))
    combinations = _all_combinations(definition)
    tasks = _distinct_tasks(definition, combinations)
    runs = _planned_runs(combinations, tasks, definition.seeds)
    index = build_index(definition, combinations, tasks, [run.entry for run in runs])
    return Study(index, runs, _skipped_settings(combinations, index.titles))


def _count_runs(definition: StudyDefinition) -> int:
    """Count the runs without resolving any settings. Runs that turn out to be equal are still counted apart."""
    points = 0
    for entry in definition.envs:
        for method in definition.methods.values():
            sweep = sweep_of(definition, entry, method)
            value_lists = [*sweep.grid.values(), *sweep.entry_wrappers.values()]
            points += math.prod(len(values) for values in value_lists)
    return points * len(definition.seeds)


def _all_combinations(definition: StudyDefinition) -> list[Combination]:
    """Return the combinations of every method, in the order of `envs`."""
    combinations: list[Combination] = []
    for label, method in definition.methods.items():
        with errors_at(f"method {label}"):
            of_method = combinations_of(definition, label)
            _refuse_unused([*method.settings, *method.grid], of_method)
        combinations += of_method

    with errors_at("base or grid"):
        for key in (*definition.base, *definition.grid):
            overriding = definition.methods_that_set(key)
            inheriting = [combination for combination in combinations if combination.method not in overriding]
            _refuse_unused([key], inheriting)

    positions = {id(entry): position for position, entry in enumerate(definition.envs)}
    return sorted(combinations, key=lambda combination: positions[id(combination.entry)])


def _refuse_unused(keys: Collection[str], combinations: list[Combination]) -> None:
    """Refuse a key that all these combinations skip. A setting may be skipped only if it affects some other run."""
    for key in keys:
        if combinations and all(key in combination.template.skipped for combination in combinations):
            raise combinations[0].template.skipped[key]


def _distinct_tasks(definition: StudyDefinition, combinations: list[Combination]) -> list[StudyTask]:
    """Return the study's tasks. A task to which two entries lead counts once."""
    first_entries: dict[Task, TaskEntry] = {}
    spellings: defaultdict[Task, list[Flat]] = defaultdict(list)
    for combination in combinations:
        first_entry = first_entries.setdefault(combination.task, combination.entry)
        _check_entries_agree(first_entry, combination)
        spellings[combination.task].append(combination.spelling)

    names = {task: entry.name for task, entry in first_entries.items() if entry.name}
    with errors_at("tuned_on"):
        tuned = tuned_tasks(definition.tuned_on, spellings, names)
    tasks = []
    for task, entry in first_entries.items():
        eval_envs = storable_entries(entry.settings[EVAL_ENVS]) if EVAL_ENVS in entry.settings else None
        tasks.append(StudyTask(task.settings, names.get(task), dict(task.file_names), task in tuned, eval_envs))
    return tasks


def _check_entries_agree(first: TaskEntry, combination: Combination) -> None:
    """Refuse a combination whose entry gives its task another name or budget than the task's first entry did."""
    entry = combination.entry
    if first.name != entry.name:
        difference = f"as {first.label} and as {entry.label}"
    elif first.frames != entry.frames:
        difference = f"with {first.frames:,} and with {entry.frames:,} frames"
    else:
        return
    raise InputError(
        f"for method {combination.method}, two entries of envs are the task {combination.task.description}, "
        f"{difference}; keep one of them"
    )


def _planned_runs(combinations: list[Combination], tasks: list[StudyTask], seeds: list[int]) -> list[PlannedRun]:
    """Return a run for each condition and seed, ordered by seed and then by task."""
    task_positions = {study_task.task: position for position, study_task in enumerate(tasks)}
    by_folder = _conditions_by_folder(combinations)
    folders = sorted(by_folder, key=lambda folder: task_positions[by_folder[folder].task])
    runs = []
    for seed in seeds:
        for folder in folders:
            combination = by_folder[folder]
            template = combination.template
            entry = StudyRun(
                path=run_path(folder, seed),
                env=combination.task.env,
                method=combination.method,
                seed=seed,
                grid=combination.method_point,
                frames=template.resolved.frames,
                task=task_positions[combination.task],
                own_wrappers=combination.own_wrappers,
            )
            settings = template.settings | {"env": combination.entry.env, "seed": seed}
            runs.append(PlannedRun(entry, settings, template))
    return runs


def _conditions_by_folder(combinations: list[Combination]) -> dict[str, Combination]:
    """Give each condition a folder. Where several combinations make the same condition, the first stands for it."""
    distinct: dict[tuple[Task, str, str], Combination] = {}
    for combination in combinations:
        distinct.setdefault((combination.task, combination.method, repr(combination.method_point)), combination)
    by_folder: dict[str, Combination] = {}
    for combination in distinct.values():
        task_label = combination.entry.label
        folder = name_condition_folder(task_label, combination.method, combination.folder_point, taken=by_folder)
        by_folder[folder] = combination
    return by_folder


def _skipped_settings(combinations: list[Combination], titles: dict[Task, str]) -> list[SkippedSetting]:
    """List the skipped settings for `--dry-run`, each with the tasks on which a method skips it for one reason."""
    skips: dict[tuple[str, str, str], SkippedSetting] = {}
    for combination in combinations:
        method = combination.method
        title = titles[combination.task]
        for key, error in combination.template.skipped.items():
            reason = str(error).removeprefix(f"{key} would be ignored, because ")
            skip = skips.setdefault((key, method, reason), SkippedSetting(key, method, [], reason))
            if title not in skip.task_titles:
                skip.task_titles.append(title)
    return list(skips.values())
