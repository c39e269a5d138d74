"""From the folders that a user names to one list of labelled runs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from oppo_dist.errors import Damaged, InputError, many
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.labels import distinct_labels, labelled
from oppo_dist.report.output import MANIFEST, is_report
from oppo_dist.report.wording import listing
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.run_files import SUMMARY
from oppo_dist.store.study_index import INDEX, StudyIndex, StudyRun, is_study
from oppo_dist.store.study_reader import StoredStudy

MAX_DEPTH = 4
"""How far below a folder of runs they are looked for."""


@dataclass(frozen=True)
class ReportedStudy:
    index: StudyIndex
    labels: dict[str, str]
    """What the report calls each of its methods."""


@dataclass(frozen=True)
class Sources:
    runs: list[FoundRun]
    studies: list[ReportedStudy]
    warnings: list[str]
    unreadable: list[str]
    """The damage of single runs of which not even the game and the method are known."""


def find_runs(locations: Sequence[str]) -> Sources:
    folders = {_identity(folder): folder for location in locations for folder in _expanded(Folder(location))}
    if not folders:
        raise InputError(f"{listing(locations)} is a report; name runs or studies")
    indexes, groups = [], []
    for folder in filter(is_study, folders.values()):
        study = StoredStudy(folder)
        indexes.append(study.index)
        groups.append([_study_run(study, run) for run in study.index.runs])
    in_studies = {_identity(run.folder) for group in groups for run in group}
    loose = [folder for name, folder in folders.items() if name not in in_studies and not is_study(folder)]
    opened = [_loose_run(folder) for folder in loose]
    groups.append(labelled([run for run in opened if isinstance(run, FoundRun)]))

    labels = distinct_labels(groups, [*(index.name for index in indexes), "single runs"])
    runs, repeats = _without_repeats(
        [replace(run, method=own[run.method]) for group, own in zip(groups, labels, strict=True) for run in group]
    )
    unreadable = [error for error in opened if isinstance(error, str)]
    warning = f"Left out {many(len(repeats), 'run')} that repeat another's experiment and seed: {listing(repeats)}."
    return Sources(runs, list(map(ReportedStudy, indexes, labels)), [warning] if repeats else [], unreadable)


def _identity(folder: Folder) -> str:
    return os.path.normpath(str(folder))


def _expanded(folder: Folder) -> list[Folder]:
    """Itself, or the runs and studies inside it. A report is passed over, since `runs/*` may match one."""
    found = list(_search(folder, MAX_DEPTH))
    if not found and not is_report(folder):
        raise InputError(
            f"{folder} is not a run, a study or a folder of them: there is no {SUMMARY} or {INDEX} in it. "
            "Name the folder that train or study took as --out"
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


def _loose_run(folder: Folder) -> FoundRun | str:
    """Or else its damage."""

    def read(stored: StoredRun) -> FoundRun:
        settings = stored.settings
        return _filled(FoundRun(folder, settings["env"], "", settings["seed"], settings["frames"]), stored)

    try:
        return read_run(folder, read)
    except Damaged as error:
        return str(error)


def _filled(run: FoundRun, stored: StoredRun) -> FoundRun:
    return replace(run, settings=stored.settings, summary=stored.summary, stored=stored)


def _without_repeats(runs: list[FoundRun]) -> tuple[list[FoundRun], list[str]]:
    """An experiment and seed compute the same in any folder, so a second copy is no new seed. The longest stays."""
    kept: dict[tuple[str, str, str, int | str], FoundRun] = {}
    repeats = []
    for run in runs:
        key = (run.env, run.method, run.point, str(run.folder) if run.damage else run.seed)  # Damage must be told.
        other = kept.setdefault(key, run)
        if other is not run:
            kept[key], dropped = (run, other) if run.reach > other.reach else (other, run)
            repeats += [str(dropped.folder)] if dropped.reach else []
    return list(kept.values()), repeats
