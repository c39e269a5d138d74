"""What `oppo-dist status` prints."""

import json
import sys
from dataclasses import asdict
from typing import Any

from rich.console import Console

from oppo_dist.errors import InputError
from oppo_dist.status.display import describe_run, failure_lines, runs_table, study_line
from oppo_dist.status.of_study import read_study_progress, seconds_left
from oppo_dist.status.progress import Progress, read_live_progress, read_progress
from oppo_dist.store.folder import Folder
from oppo_dist.store.run_files import CONFIG
from oppo_dist.study.index import INDEX, is_study, read_index

FORMAT = 1
MAX_ROWS = 50
"""Of a larger study, only the runs that are neither done nor waiting are listed."""
LOG_WIDTH = 200


def print_status(location: str, redis_url: str | None, every_run: bool, as_json: bool) -> None:
    folder = Folder(location)
    if redis_url is not None and (progress := read_live_progress(redis_url, folder)):
        _print_run(folder, progress, as_json)
    elif is_study(folder):
        _print_study(folder, every_run, as_json)
    elif folder.exists(CONFIG):
        _print_run(folder, read_progress(folder), as_json)
    else:
        unheard = "" if redis_url is None else ", and no driver that uses this Redis is training there"
        raise InputError(f"{folder} is neither a run nor a study: it has no {CONFIG} and no {INDEX}{unheard}")


def _print_run(folder: Folder, progress: Progress, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"format": FORMAT, "path": str(folder)} | _fields(progress), indent=2))
    else:
        print("\n".join([str(folder), *describe_run(progress)]))


def _print_study(folder: Folder, every_run: bool, as_json: bool) -> None:
    index = read_index(folder)
    progress, is_driven = read_study_progress(folder, index), folder.is_locked()
    if as_json:
        runs = [asdict(run) | _fields(progress[run.path]) for run in index.runs]
        whole = {"name": index.name, "running": is_driven, "seconds_left": seconds_left(index, progress)}
        print(json.dumps({"format": FORMAT, "path": str(folder)} | whole | {"runs": runs}, indent=2))
        return
    every_run |= len(index.runs) <= MAX_ROWS
    if shown := [run for run in index.runs if every_run or progress[run.path].state not in ("done", "waiting")]:
        Console(width=None if sys.stdout.isatty() else LOG_WIDTH).print(runs_table(shown, progress))
    print("\n".join([study_line(index, progress), *failure_lines(index, progress)]))
    if not is_driven and any(each.state != "done" for each in progress.values()):
        print("the study is not running; the same command resumes it")


def _fields(progress: Progress) -> dict[str, Any]:
    return asdict(progress) | {"seconds_left": progress.seconds_left, "slowest_stage": progress.slowest_stage}
