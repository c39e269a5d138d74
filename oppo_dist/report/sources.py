"""The folders and CSV files that a user names are searched for runs, and every run is labelled with its method."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from oppo_dist.errors import Damaged, InputError, many
from oppo_dist.report.file_runs import is_file, read_file_runs
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.labels import distinct_labels, labelled
from oppo_dist.report.output import MANIFEST
from oppo_dist.report.wording import listing
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.run_files import SUMMARY
from oppo_dist.store.study_index import INDEX, StudyIndex, StudyRun, is_study
from oppo_dist.store.study_reader import StoredStudy

MAX_DEPTH = 4
"""Runs are looked for this many levels below a folder that the user names."""


@dataclass(frozen=True)
class ReportedStudy:
    index: StudyIndex
    labels: dict[str, str]
    """This maps each of the study's method names to its label in the report, which differs only after a clash."""


@dataclass(frozen=True)
class Sources:
    runs: list[FoundRun]
    studies: list[ReportedStudy]
    warnings: list[str]
    unreadable: list[str]
    """These are the errors of runs outside any study that are too damaged to tell their game and method."""


def find_runs(locations: Sequence[str]) -> Sources:
    """Return the runs in these folders, and then those in these CSV files."""
    files = [location for location in locations if is_file(location)]
    ours = _stored_runs([location for location in locations if location not in files])
    theirs, warnings = read_file_runs(files, ours.runs)
    if not (ours.runs or ours.studies or ours.unreadable or theirs):
        raise InputError(f"{listing(locations)} is a report; name runs or studies")
    return replace(ours, runs=[*ours.runs, *theirs], warnings=ours.warnings + warnings)


def _stored_runs(locations: Sequence[str]) -> Sources:
    folders = {_identity(folder): folder for location in locations for folder in _expanded(Folder(location))}
    studies = [StoredStudy(folder) for folder in folders.values() if is_study(folder)]
    indexes = [study.index for study in studies]
    groups = [[_study_run(study, run) for run in study.index.runs] for study in studies]
    in_studies = {_identity(run.folder) for group in groups for run in group}
    singles, unreadable = [], []
    for name, folder in folders.items():
        if name not in in_studies and not is_study(folder):
            try:
                singles.append(read_run(folder, _single_run))
            except Damaged as error:
                unreadable.append(str(error))
    groups.append(labelled(singles))

    labels = distinct_labels(groups, [*(index.name for index in indexes), "single runs"])
    runs, repeats = _without_repeats(
        [replace(run, method=own[run.method]) for group, own in zip(groups, labels, strict=True) for run in group]
    )
    warning = f"Left out {many(len(repeats), 'run')} that repeat another's experiment and seed: {listing(repeats)}."
    return Sources(runs, list(map(ReportedStudy, indexes, labels)), [warning] if repeats else [], unreadable)


def _identity(folder: Folder) -> str:
    return os.path.normpath(str(folder))


def _expanded(folder: Folder) -> list[Folder]:
    """Return the folder, or the runs and studies inside it. A report is skipped, since `runs/*` may match one."""
    found = list(_search(folder, MAX_DEPTH))
    if not found and not folder.exists(MANIFEST):
        raise InputError(
            f"{folder} is not a run, a study or a folder of them: there is no {SUMMARY} or {INDEX} in it. "
            "Name the folder that train or study took as --out, or a CSV file"
        )
    return found


def _search(folder: Folder, depth: int) -> Iterator[Folder]:
    names = folder.names()
    if names and (is_study(folder) or holds_run(folder)):
        yield folder
    elif depth and MANIFEST not in names:
        for name in names:
            yield from _search(folder.child(name), depth - 1)


def _study_run(study: StoredStudy, entry: StudyRun) -> FoundRun:
    folder, failure = study.folder.child(entry.path), study.failures.get(entry.path)
    run = FoundRun(folder, entry.env, entry.method, entry.seed, entry.frames, entry.grid, failure=failure)
    try:
        return study.read(entry, lambda stored: _filled(run, stored)) or run
    except Damaged as error:
        return replace(run, damage=str(error))


def _single_run(stored: StoredRun) -> FoundRun:
    """Return a run that belongs to no study, as yet without a method's label."""
    settings = stored.settings
    return _filled(FoundRun(stored.folder, settings["env"], "", settings["seed"], settings["frames"]), stored)


def _filled(run: FoundRun, stored: StoredRun) -> FoundRun:
    return replace(run, settings=stored.settings, summary=stored.summary, stored=stored)


def _without_repeats(runs: list[FoundRun]) -> tuple[list[FoundRun], list[str]]:
    """Keep the longest copy of each experiment and seed, and name the others. A copy is not another seed."""
    kept: dict[tuple[str, str, str, int | str], FoundRun] = {}
    repeats = []
    for run in runs:
        # A damaged run is never dropped as a repeat, so that its damage is reported.
        key = (run.env, run.method, run.point, str(run.folder) if run.damage else run.seed)
        other = kept.setdefault(key, run)
        if other is not run:
            kept[key], dropped = (run, other) if run.reach > other.reach else (other, run)
            repeats += [str(dropped.folder)] if dropped.reach else []
    return list(kept.values()), repeats
