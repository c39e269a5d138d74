"""Finding the runs in the folders and CSV files that a user names, and giving each its task and its method."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from oppo_dist.config.task import task_of, task_titles
from oppo_dist.errors import Damaged, InputError, many
from oppo_dist.report.csv_files.runs import CsvFiles, is_csv_file
from oppo_dist.report.labels import label_single_runs, relabel, unique_labels
from oppo_dist.report.options import NO_CSV_OPTIONS, CsvOptions
from oppo_dist.report.output import MANIFEST
from oppo_dist.report.runs import FoundRun, shareable_entry
from oppo_dist.report.tasks import ReportedTask, reported_tasks
from oppo_dist.report.wording import listing
from oppo_dist.status.progress import budget_in_whole_rounds
from oppo_dist.store.folder import Folder
from oppo_dist.store.names import SUMMARY
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.search import is_search
from oppo_dist.store.study_index import INDEX, StudyIndex, StudyRun, is_study
from oppo_dist.store.study_reader import StoredStudy

MAX_DEPTH = 4
"""How many levels below a named folder runs are looked for."""


class ReportedStudy(NamedTuple):
    """A study in a report."""

    definition: StudyIndex
    labels: dict[str, str]  # For the name of each of its methods, the label in the report.


class Sources(NamedTuple):
    """All that was found for a report."""

    runs: list[FoundRun]
    studies: list[ReportedStudy]
    warnings: list[str]
    unreadable: list[str]  # The errors of runs outside any study that are too damaged to tell their task and method.
    share: Collection[str]  # The arguments of a user's code to show, though `config/privacy.py` would withhold them.

    @property
    def tasks(self) -> list[ReportedTask]:
        return list(dict.fromkeys(run.task for run in self.runs))


class _OpenedRun(NamedTuple):
    """A run of a study, as far as it could be opened."""

    entry: StudyRun
    stored: StoredRun | None  # None if it has not begun, or is damaged.
    damage: str | None


def find_runs(
    locations: Sequence[str], share: Collection[str] = (), csv_options: CsvOptions = NO_CSV_OPTIONS
) -> Sources:
    """Return the runs of the studies at these locations, then the single runs, and then those in CSV files."""
    csv_paths = [location for location in locations if is_csv_file(location)]
    folders = [folder for location in locations if location not in csv_paths for folder in _find_folders(location)]
    studies, singles, unreadable = _open_folders(folders)

    # An argument is shown only if every run allows it, so that one run cannot give away another's value.
    opened = [*singles, *(run.stored for runs in studies.values() for run in runs if run.stored)]
    allowed = [set(run.settings.get("share") or ()) for run in opened]
    share = set(share).union(set.intersection(*allowed) if allowed else ())

    planned = [task for study in studies for task in study.index.tasks]
    played = [*(each.task for each in planned), *(task_of(run.settings) for run in singles)]
    names = {each.task: each.name for each in reversed(planned) if each.name}  # The first study's name wins.
    tuned_on = {each.task for each in planned if each.is_tuned_on}
    # A file names a task as a report without files would. The files' other tasks may then lengthen those names.
    csv_files = CsvFiles(
        csv_paths, {name: task for task, name in task_titles(played, names, share).items()}, csv_options
    )
    tasks = reported_tasks([*played, *csv_files.tasks.values()], names, tuned_on, share)

    runs = []
    reported_studies = []
    taken_labels: dict[str, Any] = {}
    for study, opened_runs in studies.items():
        found = [_study_run(study, run, tasks[study.index.task_of(run.entry)]) for run in opened_runs]
        labels = unique_labels(found, study.index.name, taken_labels)
        runs += relabel(found, labels)
        reported_studies.append(ReportedStudy(study.index, labels))
    found = label_single_runs([_single_run(run, tasks[task_of(run.settings)]) for run in singles])
    runs += relabel(found, unique_labels(found, "single runs", taken_labels))
    runs, warnings = _without_copies(runs)

    csv_runs, csv_warnings = csv_files.runs(tasks, {run.method for run in runs})
    if not (runs or studies or unreadable or csv_runs):
        raise InputError(f"{listing(locations)} is a report; name runs or studies")
    return Sources(runs + csv_runs, reported_studies, warnings + csv_warnings, unreadable, share)


def _find_folders(location: str) -> list[Folder]:
    """Return the runs and studies at or below a location. A report is skipped, since `runs/*` may match one."""

    def search(folder: Folder, depth: int) -> Iterator[Folder]:
        names = folder.names()
        if names and (is_study(folder) or holds_run(folder)):
            yield folder
        elif depth and MANIFEST not in names:
            for name in names:
                yield from search(folder.child(name), depth - 1)

    top = Folder(location)
    found = list(search(top, MAX_DEPTH))
    if not found and not top.exists(MANIFEST):
        raise InputError(
            f"{top} is not a run, a study or a folder of them: there is no {SUMMARY} or {INDEX} in it. "
            "Name the folder that train or study took as --out, or a CSV file"
        )
    return found


def _open_folders(folders: list[Folder]) -> tuple[dict[StoredStudy, list[_OpenedRun]], list[StoredRun], list[str]]:
    """Return the studies with their runs, the runs outside any study, and the errors of the damaged among those."""
    by_path = {os.path.normpath(str(folder)): folder for folder in folders}
    studies = [StoredStudy(folder) for folder in by_path.values() if is_study(folder)]
    in_studies = {os.path.normpath(str(study.folder.child(run.path))) for study in studies for run in study.index.runs}
    singles = []
    unreadable = []
    for path, folder in by_path.items():
        if path not in in_studies and not is_study(folder):
            try:
                singles.append(read_run(folder, _with_summary))
            except Damaged as error:
                unreadable.append(str(error))
    return {study: [_open_in_study(study, run) for run in study.index.runs] for study in studies}, singles, unreadable


def _open_in_study(study: StoredStudy, entry: StudyRun) -> _OpenedRun:
    try:
        return _OpenedRun(entry, study.read(entry, _with_summary), None)
    except Damaged as error:
        return _OpenedRun(entry, None, str(error))


def _with_summary(run: StoredRun) -> StoredRun:
    """Read and cache the summary now, while damage is caught and the read is retried if a driver is writing."""
    _ = run.summary
    return run


def _study_run(study: StoredStudy, run: _OpenedRun, task: ReportedTask) -> FoundRun:
    index = study.index
    entry = run.entry
    return FoundRun(
        folder=study.folder.child(entry.path),
        task=task,
        method=entry.method,
        seed=entry.seed,
        budget=_counted_budget(entry.frames, run.stored),
        grid=shareable_entry(entry.grid, task.share),
        planned=index.base | index.tasks[entry.task].settings | index.methods[entry.method].settings | entry.grid,
        own_wrappers=entry.own_wrappers,
        failure=study.failures.get(entry.path),
        damage=run.damage,
        stored=run.stored,
    )


def _single_run(run: StoredRun, task: ReportedTask) -> FoundRun:
    """Return a run that belongs to no study. `label_single_runs` names its method."""
    budget = _counted_budget(run.settings["frames"], run)
    return FoundRun(run.folder, task, method="", seed=run.settings["seed"], budget=budget, stored=run)


def _counted_budget(frames: int, run: StoredRun | None) -> int:
    """Return the frames at which a run is done, as a report counts them, given its own budget.

    A run with restarts adds its search's. A search has figures only at the ends of its long rounds, so its last round
    counts whole. Its figures are then those of its summary and of `eval`.
    """
    if run is None:
        return frames
    if is_search(run):
        return budget_in_whole_rounds(run.summary, frames)
    return frames + (run.summary.get("search_frames") or 0)


def _without_copies(runs: list[FoundRun]) -> tuple[list[FoundRun], list[str]]:
    """Keep the longest copy of each experiment and seed, since a copy is not another seed. Return warnings too."""
    kept: dict[tuple[ReportedTask, str, str, int | str], FoundRun] = {}
    copies = []
    for run in runs:
        # A damaged run is never taken for a copy, so that its damage is reported.
        key = (run.task, run.method, run.grid_point, str(run.folder) if run.damage else run.seed)
        if key in kept:
            kept[key], shorter = sorted([kept[key], run], key=lambda copy: -copy.frames)
            copies.append(shorter)
        else:
            kept[key] = run
    left_out = [run.location for run in copies if run.frames]
    warning = f"Left out {many(len(left_out), 'run')} that repeat another's experiment and seed: {listing(left_out)}."
    return list(kept.values()), [warning] if left_out else []
