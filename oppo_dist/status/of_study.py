"""A study's progress: that of each of its runs, by path, and what follows for the whole."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import harmonic_mean

from oppo_dist.status.progress import READERS, Progress, read_progress
from oppo_dist.store.folder import Folder
from oppo_dist.store.run_files import CONFIG
from oppo_dist.study.index import StudyIndex, StudyRun, read_failures


def read_study_progress(folder: Folder, index: StudyIndex) -> dict[str, Progress]:
    failures, names = read_failures(folder), set(folder.names())

    def read(run: StudyRun) -> Progress:
        child, progress = folder.child(run.path), Progress("waiting", 0, run.frames)
        if run.path.partition("/")[0] in names and child.exists(CONFIG):
            progress = read_progress(child, run.frames)
        if run.path in failures and progress.state != "done" and not progress.is_live:
            return replace(progress, state="failed", error=failures[run.path])
        return progress

    with ThreadPoolExecutor(READERS) as readers:
        return dict(zip((run.path for run in index.runs), readers.map(read, index.runs), strict=True))


def seconds_left(index: StudyIndex, progress: dict[str, Progress]) -> float | None:
    """If as many runs as now stay under way, and one that has not begun goes at the pace of its method's others."""
    rates = defaultdict(list)
    for run in index.runs:
        if rate := progress[run.path].frames_per_second:
            rates[run.method].append(rate)
    if not rates or not (live := sum(each.is_live for each in progress.values())):
        return None
    usual = {method: harmonic_mean(each) for method, each in rates.items()}
    overall = harmonic_mean(list(usual.values()))
    seconds = [
        each.frames_left / (each.frames_per_second or usual.get(run.method, overall))
        for run in index.runs
        if (each := progress[run.path]).state != "failed"
    ]
    return max(sum(seconds) / live, *seconds)
