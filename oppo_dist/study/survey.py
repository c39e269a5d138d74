"""Checking what a study's folder already holds, before the study writes anything."""

import logging
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace

from oppo_dist.engine.branching import branched, identified
from oppo_dist.engine.plan import try_users_code
from oppo_dist.engine.resuming import as_stored, checked_checkpoint, refusal_of_other_experiment
from oppo_dist.errors import Damaged, InputError
from oppo_dist.status.progress import Progress, progress_from
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.study_index import INDEX, Method, Reached, is_study, read_failures, read_index, read_reached
from oppo_dist.store.study_reader import damage_among_runs, for_each
from oppo_dist.store.tables import SCHEMAS
from oppo_dist.study.definition import within
from oppo_dist.study.runs import PlannedRun, Study

_RESOLVING = threading.Lock()
"""Only one thread resolves at a time, since that builds an environment, and a user's may not be thread-safe."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    study: Study
    """The study here has the defaults under which its methods began, and its index has the next revision."""
    progress: dict[str, Progress]
    """This gives each run's progress by its path. `checkpoint_frames` is where the run resumes."""


def survey(study: Study, folder: Folder) -> Survey:
    """Find how far each run has come. Refuse a folder whose runs are damaged, or were trained with other settings."""
    names = set(folder.names())
    if names and not is_study(folder) and not names & {run.entry.path.partition("/")[0] for run in study.runs}:
        raise InputError(f"{folder} holds other files, and no study; choose an empty or a new folder for --out")
    reached, damage, former = read_reached(folder), list[Damaged](), set[str]()
    stored = set[str]()
    read_failures(folder)  # It is about to be replaced, so it must be the study's.

    def look(run: PlannedRun) -> Progress:
        child = folder.child(run.entry.path)
        if run.entry.path.partition("/")[0] in names and holds_run(child):
            stored.add(run.entry.path)
            try:
                return read_run(child, lambda found: _progress(run, found, former))
            except Damaged as error:
                damage.append(error)
        return Progress("waiting", 0, run.entry.frames)

    progress = dict(zip((run.entry.path for run in study.runs), for_each(look, study.runs), strict=True))
    if damage:
        raise damage_among_runs(damage, "; deleting a run's whole folder lets the study train it again")
    try_code_of(study, begun={path for path, each in progress.items() if each.frames}, stored=stored)
    for path, each in progress.items():
        if (known := reached.saved_frames.get(path, 0)) > each.frames:
            log.warning("%s had been trained to %s frames, and now has %s", path, f"{known:,}", f"{each.frames:,}")
    return Survey(_revised(_with_former_defaults(study, former), folder, reached), progress)


def try_code_of(study: Study, begun: Collection[str] = (), stored: Collection[str] = ()) -> None:
    """Refuse a broken environment, network, bonus or parent before any run starts.

    `begun` are the paths of the runs that have trained, and `stored` of those that have a folder.
    """
    tried = {id(run.like) for run in study.runs if run.entry.path in begun}
    for run in study.runs:
        with within(f"method {run.entry.method}"):
            if id(run.like) not in tried:
                tried.add(id(run.like))
                try_users_code(run.like)
            if run.like.placement.start_from and run.entry.path not in stored:
                for warning in branched(run.config.resolved)[2]:
                    log.warning("%s: %s", run.entry.path, warning)


def _progress(run: PlannedRun, stored: StoredRun, former: set[str]) -> Progress:
    """Return a stored run's progress, and add its method to `former` if it began under a default that has changed."""
    with _RESOLVING:
        asked, waiting = run.config.resolved, Progress("waiting", 0, run.entry.frames)
    asked = identified(asked, stored)
    if (config := as_stored(asked, stored)) is None:
        if refusal := refusal_of_other_experiment(asked, stored):
            advice = "has changed since its runs began (a new label starts it afresh)"
            raise InputError(f"the method {run.entry.method} {advice}: {refusal}")
        return waiting
    if config.settings != asked.settings:
        former.add(run.entry.method)
    progress = progress_from(stored, run.entry.frames, False) if stored.last_summary else waiting
    if progress.state == "done":  # Its checkpoints may have been deleted to save space.
        for name in SCHEMAS:
            stored.table(name)
        return progress
    checkpoint = checked_checkpoint(config, stored)
    return replace(progress, checkpoint_frames=checkpoint.totals.frames if checkpoint else None)


def _with_former_defaults(study: Study, labels: set[str]) -> Study:
    """Give these methods the defaults that they began with, so that their later seeds and games are the same method."""
    given = study.index.methods
    runs, methods = [], dict(given)
    for run in study.runs:
        if (label := run.entry.method) in labels and (former := run.like.former_defaults):
            methods[label] = Method(methods[label].settings | former, methods[label].grid)
            run = replace(run, settings=run.settings | former)
        runs.append(run)
    for label in sorted(labels):
        added = {key: value for key, value in methods[label].settings.items() if key not in given[label].settings}
        log.warning("the method %s keeps the defaults that it began with: %s", label, added)
    return Study(replace(study.index, methods=methods), runs)


def _revised(study: Study, folder: Folder, reached: Reached) -> Study:
    before = read_index(folder) if folder.exists(INDEX) else None
    paths = {run.entry.path for run in study.runs}
    dropped = [run.path for run in before.runs if run.path not in paths] if before else []
    if begun := [path for path in dropped if holds_run(folder.child(path))]:
        log.warning(
            "%d of the runs in %s, such as %s, are not in this study. They stay, but its report will leave them out",
            *(len(begun), folder, begun[0]),
        )
    revision = max(reached.revision, before.revision if before else 0) + (before != study.index)
    return replace(study, index=replace(study.index, revision=revision))
