"""From the folders that a user names to one list of labelled runs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from oppo_dist.errors import InputError
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.labels import distinct_labels, labelled
from oppo_dist.report.output import MANIFEST, is_report
from oppo_dist.report.wording import count, listing
from oppo_dist.store.folder import Folder
from oppo_dist.store.run_files import CONFIG, SUMMARY, read_settings, read_summary
from oppo_dist.study.index import INDEX, StudyIndex, StudyRun, is_study, read_failures, read_index

MAX_DEPTH = 4
"""How far below a folder of runs they are looked for."""
_NEEDED = {"env": str, "algo": str, "bonus.name": str, "seed": int, "frames": int}


@dataclass(frozen=True)
class Study:
    index: StudyIndex
    labels: dict[str, str]
    """What the report calls each of its methods."""


@dataclass(frozen=True)
class Sources:
    runs: list[FoundRun]
    studies: list[Study]
    warnings: list[str]


def find_runs(locations: Sequence[str]) -> Sources:
    folders = {_identity(folder): folder for location in locations for folder in _expanded(Folder(location))}
    if not folders:
        raise InputError(f"{listing(locations)} is a report; name runs or studies")
    indexes, groups = [], []
    for folder in filter(is_study, folders.values()):
        indexes.append(index := read_index(folder))
        failures = read_failures(folder)
        groups.append([_study_run(folder, run, failures.get(run.path)) for run in index.runs])
    in_studies = {_identity(run.folder) for group in groups for run in group}
    loose = [folder for name, folder in folders.items() if name not in in_studies and not is_study(folder)]
    groups.append(labelled([_loose_run(folder) for folder in loose]))

    labels = distinct_labels(groups, [*(index.name for index in indexes), "single runs"])
    runs, repeats = _without_repeats(
        [replace(run, method=own[run.method]) for group, own in zip(groups, labels, strict=True) for run in group]
    )
    warning = f"Left out {count(len(repeats), 'run')} that repeat another's experiment and seed: {listing(repeats)}."
    return Sources(runs, list(map(Study, indexes, labels)), [warning] if repeats else [])


def _identity(folder: Folder) -> str:
    return os.path.normpath(str(folder))


def _expanded(folder: Folder) -> list[Folder]:
    """Itself, or the runs and studies inside it. A report is passed over, since `runs/*` may match one."""
    found = [folder] if folder.exists(CONFIG) else list(_search(folder, MAX_DEPTH))
    if not found and not is_report(folder):
        raise InputError(
            f"{folder} is not a run, a study or a folder of them: there is no {CONFIG} or {INDEX} in it. "
            "Name the folder that train or study took as --out"
        )
    return found


def _search(folder: Folder, depth: int) -> Iterator[Folder]:
    names = folder.names()
    if INDEX in names or {CONFIG, SUMMARY} <= set(names):
        yield folder
    elif depth and MANIFEST not in names:
        for name in names:
            yield from _search(folder.child(name), depth - 1)


def _study_run(study: Folder, listed: StudyRun, failure: str | None) -> FoundRun:
    folder = study.child(listed.path)
    run = FoundRun(folder, listed.env, listed.method, listed.seed, listed.frames, listed.grid, failure=failure)
    if not folder.exists(CONFIG):
        return run
    try:
        stored = _loose_run(folder)
    except InputError as error:
        return replace(run, damage=str(error))
    given = {"env": run.env, "seed": run.seed}
    if any(stored.settings[key] != value for key, value in given.items()):
        return replace(run, damage=f"{folder} holds seed {stored.seed} of {stored.env}")
    return replace(run, settings=stored.settings, summary=stored.summary, damage=stored.damage)


def _loose_run(folder: Folder) -> FoundRun:
    settings = read_settings(folder)
    for key, type_ in _NEEDED.items():
        if not isinstance(settings.get(key), type_):
            raise InputError(f"{CONFIG} in {folder} is not as a run writes it: {key} is {settings.get(key)!r}")
    run = FoundRun(folder, settings["env"], "", settings["seed"], settings["frames"], settings=settings)
    try:
        return replace(run, summary=read_summary(folder))
    except InputError as error:
        return replace(run, damage=str(error))


def _without_repeats(runs: list[FoundRun]) -> tuple[list[FoundRun], list[str]]:
    """An experiment and seed compute the same in any folder, so a second copy is no new seed. The longest stays."""
    kept: dict[tuple[str, str, str, int], FoundRun] = {}
    repeats = []
    for run in runs:
        other = kept.setdefault(key := (run.env, run.method, run.point, run.seed), run)
        if other is not run:
            kept[key], dropped = (run, other) if run.reach > other.reach else (other, run)
            repeats += [str(dropped.folder)] if dropped.reach else []
    return list(kept.values()), repeats
