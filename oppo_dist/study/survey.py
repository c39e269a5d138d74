"""What a study's folder already holds."""

import logging
from concurrent.futures import ThreadPoolExecutor

from oppo_dist.errors import InputError
from oppo_dist.plan import check_same_experiment
from oppo_dist.status.progress import READERS, Progress, read_progress
from oppo_dist.store.folder import Folder
from oppo_dist.store.run_files import CONFIG, read_settings
from oppo_dist.study.axes import within
from oppo_dist.study.index import is_study, read_index
from oppo_dist.study.runs import PlannedRun, Study

log = logging.getLogger(__name__)


def survey(study: Study, folder: Folder) -> dict[str, Progress]:
    """Each run's progress, by its path. Refuses a folder whose runs were trained with other settings."""
    names = set(folder.names())
    if is_study(folder):
        _warn_of_dropped_runs(study, folder)
    elif names and not names & {run.entry.path.partition("/")[0] for run in study.runs}:
        raise InputError(f"{folder} holds other files, and no study; choose an empty or a new folder for --out")

    def look(run: PlannedRun) -> Progress:
        child = folder.child(run.entry.path)
        if run.entry.path.partition("/")[0] not in names or not child.exists(CONFIG):
            return Progress("waiting", 0, run.entry.frames)
        return read_progress(child, run.entry.frames)

    with ThreadPoolExecutor(READERS) as readers:
        progress = dict(zip((run.entry.path for run in study.runs), readers.map(look, study.runs), strict=True))
        begun = [run for run in study.runs if progress[run.entry.path].state != "waiting"]
        stored = list(readers.map(lambda run: _settings_if_whole(folder.child(run.entry.path)), begun))
    for run, settings in zip(begun, stored, strict=True):
        with within(f"the method {run.entry.method} has changed since its runs began (a new label starts it afresh)"):
            if settings:
                check_same_experiment(run.config.resolved, settings, folder.child(run.entry.path))
    return progress


def _settings_if_whole(folder: Folder) -> dict:
    """A damaged run is left to fail alone when its turn comes."""
    try:
        return read_settings(folder)
    except InputError:
        return {}


def _warn_of_dropped_runs(study: Study, folder: Folder) -> None:
    paths = {run.entry.path for run in study.runs}
    dropped = [run.path for run in read_index(folder).runs if run.path not in paths]
    if begun := [path for path in dropped if folder.exists(f"{path}/{CONFIG}")]:
        log.warning(
            "%d of the runs in %s, such as %s, are not in this study. They stay, but its report will leave them out",
            *(len(begun), folder, begun[0]),
        )
