"""Finding how far each of a study's runs has come, and refusing a folder in which the study cannot go on."""

import logging
import threading
from dataclasses import dataclass, replace
from functools import partial

from oppo_dist.config.experiment import differences
from oppo_dist.engine.start.branching import Branching
from oppo_dist.engine.start.restarting import Restarting
from oppo_dist.engine.start.resuming import check_replaceable, checked_checkpoint
from oppo_dist.errors import Damaged, InputError
from oppo_dist.status.progress import Progress, progress_of_run
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.record import Parent, SourceSearch
from oppo_dist.store.study_index import INDEX, StudyIndex, command_that_continues, is_study, read_index
from oppo_dist.store.study_progress import Reached, read_failures, read_reached
from oppo_dist.store.study_reader import combine_damage, map_in_threads
from oppo_dist.store.tables import SCHEMAS
from oppo_dist.study.comparing.parents import with_checked_parents
from oppo_dist.study.comparing.searches import with_checked_searches
from oppo_dist.study.comparing.users_code import check_users_code
from oppo_dist.study.planning.folders import in_stored_folders, top_folder_of
from oppo_dist.study.planning.planned import PlannedRun, Study

_RESOLVE_LOCK = threading.Lock()
"""Lets one thread at a time resolve a config. That builds an environment, and a user's may not be thread-safe."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyState:
    """A study that is ready to run, and how far each of its runs has come."""

    study: Study
    """The study with the folders and the parents that its runs will have, and with its index's next revision."""
    progress: dict[str, Progress]
    """Each run's progress, by its path. `checkpoint_frames` is where the run resumes."""


@dataclass(frozen=True)
class _RunInFolder:
    """What the folder holds of one run."""

    progress: Progress
    parent: Parent | None = None
    """The parent that the run has recorded, if it has begun from one."""
    search: SourceSearch | None = None
    """Likewise, the search in whose states it restarts."""
    damage: Damaged | None = None


def compare_with_folder(study: Study, folder: Folder) -> StudyState:
    """Find how far each run has come. Refuse a folder whose runs are damaged, or were trained with other settings."""
    names = set(folder.names())
    _check_is_free_or_a_study(study, folder, names)
    reached = read_reached(folder)
    read_failures(folder)  # The study will replace this file, so reading it checks that it is the study's own.
    stored_index = read_index(folder) if folder.exists(INDEX) else None
    stored_entries = stored_index.runs if stored_index else []
    if stored_index:
        study = in_stored_folders(study, stored_index)

    found = _read_runs(study, folder, names)
    progress = {path: run.progress for path, run in found.items()}
    trained_paths = {path for path, run in found.items() if run.progress.frames}
    accepted = {stored_index.condition_of(entry) for entry in stored_entries} if stored_index else set()
    check_users_code(study, trained_paths, accepted)
    study = with_checked_parents(study, {path: run.parent for path, run in found.items() if run.parent})
    study = with_checked_searches(study, {path: run.search for path, run in found.items() if run.search})

    _warn_of_lost_frames(progress, reached)
    _warn_of_dropped_runs(folder, [entry.path for entry in stored_entries if entry.path not in progress])
    return StudyState(_with_next_revision(study, stored_index, reached), progress)


def state_without_folder(study: Study) -> StudyState:
    """Make the checks of `compare_with_folder` that need no folder, for a dry run without `--out`."""
    check_users_code(study)
    progress = {run.path: Progress.waiting(run.entry.frames) for run in study.runs}
    return StudyState(with_checked_searches(with_checked_parents(study, {}), {}), progress)


def _check_is_free_or_a_study(study: Study, folder: Folder, names: set[str]) -> None:
    """Refuse a folder that holds unrelated files. One with the study's runs, but no index, is accepted."""
    if not names or is_study(folder):
        return
    if not any(top_folder_of(run.path) in names for run in study.runs):
        raise InputError(f"{folder} holds other files, and no study; choose an empty or a new folder for --out")


def _read_runs(study: Study, folder: Folder, names: set[str]) -> dict[str, _RunInFolder]:
    """Read every run, and raise one error for all that are damaged. `names` are the entries of the study's folder."""

    def read(run: PlannedRun) -> _RunInFolder:
        waiting = Progress.waiting(run.entry.frames)
        run_folder = folder.child(run.path)
        if top_folder_of(run.path) not in names or not holds_run(run_folder):  # `names` spares a bucket a request.
            return _RunInFolder(waiting)
        try:
            return read_run(run_folder, partial(_read_run, run, folder))
        except Damaged as error:
            return _RunInFolder(waiting, damage=error)

    found = map_in_threads(read, study.runs)
    if damage := [run.damage for run in found if run.damage]:
        raise combine_damage(damage, "; deleting a run's whole folder lets the study train it again")
    return dict(zip([run.path for run in study.runs], found, strict=True))


def _read_run(run: PlannedRun, study_folder: Folder, stored: StoredRun) -> _RunInFolder:
    progress = _stored_progress(run, stored, study_folder)
    if progress.state == "waiting" or stored.record is None:
        return _RunInFolder(progress)
    return _RunInFolder(progress, stored.record.parent, stored.record.search)


def _stored_progress(run: PlannedRun, stored: StoredRun, study_folder: Folder) -> Progress:
    """Return a stored run's progress, having checked the files that it needs. It is `waiting` if it begins anew."""
    waiting = Progress.waiting(run.entry.frames)
    with _RESOLVE_LOCK:
        asked = run.config.resolved
    config = Restarting(asked).identify(Branching(asked).identify(stored), stored)
    if differences(stored.settings, config.settings):
        try:
            check_replaceable(config, stored)
        except Damaged:
            raise
        except InputError as error:
            raise _changed_method_error(run, study_folder, error) from None
        return waiting

    progress = progress_of_run(stored, run.entry.frames, was_locked=False) if stored.last_summary else waiting
    if progress.state == "done":  # A finished run needs only its tables. Its checkpoints may have been deleted.
        for name in SCHEMAS:
            stored.table(name)
        return progress
    checkpoint = checked_checkpoint(config, stored)
    if checkpoint is None:
        return progress
    state = "interrupted" if progress.state == "waiting" else progress.state
    return replace(progress, state=state, checkpoint_frames=checkpoint.totals.frames)


def _changed_method_error(run: PlannedRun, study_folder: Folder, refusal: InputError) -> InputError:
    """Reword the refusal of another experiment in a run's folder, with advice that suits a study."""
    difference, _, _advice_for_one_run = str(refusal).rpartition("\n")
    return InputError(
        f"the method {run.entry.method}, its task or a default has changed since its runs began: {difference}\n"
        f"Give it a new label to start it afresh, or continue the study as it began with: "
        f"{command_that_continues(study_folder)}"
    )


def _warn_of_lost_frames(progress: dict[str, Progress], reached: Reached) -> None:
    """Warn of each run that has fewer frames than it once saved: it was deleted, or replaced by an older copy."""
    for path, run in progress.items():
        known_frames = reached.saved_frames.get(path, 0)
        if known_frames > run.frames:
            log.warning(
                "%s had been trained to %s frames, and now has %s", path, f"{known_frames:,}", f"{run.frames:,}"
            )


def _warn_of_dropped_runs(folder: Folder, dropped_paths: list[str]) -> None:
    """Warn if any of the runs that were taken out of the study have begun."""
    if begun := [path for path in dropped_paths if holds_run(folder.child(path))]:
        log.warning(
            "%d of the runs in %s, such as %s, are not in this study. They stay, but its report will leave them out",
            len(begun),
            folder,
            begun[0],
        )


def _with_next_revision(study: Study, stored_index: StudyIndex | None, reached: Reached) -> Study:
    """Give the index the highest revision that the folder knows of, plus one if its content has changed."""
    revision = max(reached.revision, stored_index.revision if stored_index else 0)
    if study.index != stored_index:
        revision += 1
    return replace(study, index=replace(study.index, revision=revision))
