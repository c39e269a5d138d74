"""The progress of runs and studies as lines of text and as tables.

Labels and errors are the user's text, so they are wrapped in `Text` and never read as Rich's markup.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import get_args

from rich import box
from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text

from oppo_dist.config.privacy import shareable_setting
from oppo_dist.errors import many
from oppo_dist.status.progress import STAGES, Progress, SearchProgress, State
from oppo_dist.status.study_progress import seconds_left
from oppo_dist.store.study_index import StudyIndex, StudyRun

_STATE_ADVICE = {
    "interrupted": "; the same command resumes it",
    "died": ": its driver is gone, and the same command resumes it from the checkpoint",
}
_NAME_COLUMNS = ("task", "method")
_TEXT_COLUMNS = (*_NAME_COLUMNS, "state", "waits for")
_FRAME_UNITS = {"B": 10**9, "M": 10**6, "k": 10**3}


def describe_run(progress: Progress) -> list[str]:
    """Return the lines that `oppo-dist status` prints for one run."""
    facts = {"state": progress.state + _STATE_ADVICE.get(progress.state, "")}
    if progress.error:
        facts["state"] += f": {progress.error}"
    facts["progress"] = f"{progress.frames:,} of {progress.budget:,} frames ({_percent_done([progress])})"
    facts["checkpoint"] = f"{progress.checkpoint_frames:,} frames" if progress.checkpoint_frames else "none yet"
    if progress.frames_per_second:
        facts["speed"] = f"{progress.frames_per_second:,.0f} frames/s"
    if progress.frames_left:
        time_left = _format_duration(progress.seconds_left)
        facts["time left"] = time_left if progress.is_live else f"{time_left} of training"
    if progress.search:
        facts["search"] = describe_search(progress.search)
    else:
        facts["score"] = describe_score(progress)
    facts["restarts"] = f"{progress.restarts}, and {many(progress.recoveries, 'failure')} survived"
    if progress.slowest_stage:
        facts["waiting for"] = STAGES[progress.slowest_stage]

    lines = [f"{name:<12} {value}" for name, value in facts.items()]
    for stage, times in progress.stages.items():
        seconds = f"busy {times.busy_seconds:.3g} s and waiting {times.waiting_seconds:.3g} s a round"
        lines.append(f"  {STAGES[stage]:<16} {seconds}")
    return lines


def describe_score(progress: Progress) -> str:
    """Return the run's score with the episodes that it rests on, or the reason why it has none."""
    if progress.score is None:
        which = "an episode from a true reset" if progress.search_frames else "an episode"
        return f"no score until every environment has ended {which}" if progress.episodes else "no episode has ended"
    if progress.pooled_score_episodes is not None:
        basis = f"the mean of the last {many(progress.pooled_score_episodes, 'training episode')}"
    else:
        episodes = many(progress.score_episodes or 0, "recent training episode")
        basis = f"from {episodes}, with the environments weighed equally"
    if progress.search_frames:
        basis += f"; from true resets only, with restarts from a search of {progress.search_frames:,} frames"
    return f"{format_number(progress.score)} (raw, {basis})"


def describe_search(search: SearchProgress) -> str:
    """Return what a search has found, such as `826 cells, 16 rooms, best path 3,600 (...)`."""
    parts = [many(search.archive_cells, "cell")]
    if search.rooms:
        parts.append(many(search.rooms, "room"))
    if search.best_score is None:
        parts.append("no best path yet")
    else:
        parts.append(f"best path {format_number(search.best_score)} (raw, and no policy's score)")
    return ", ".join(parts)


def describe_outcome(progress: Progress) -> str:
    """Return what a run has achieved, for the last line of `oppo-dist train`."""
    if progress.search:
        return describe_search(progress.search)
    score = describe_score(progress) if progress.score is None else f"score {describe_score(progress)}"
    return f"{many(progress.episodes, 'episode')}, {score}"


def study_size_line(index: StudyIndex) -> str:
    """Return a line such as `tile: 2 tasks × 4 methods × 5 seeds = 40 runs, 40M frames`."""
    factors = [many(len(index.tasks), "task"), many(len(index.methods), "method"), many(len(index.seeds), "seed")]
    if any(run.grid for run in index.runs):
        factors.append("grid")
    product = " × ".join(factors)
    pairs = {(run.task, run.method) for run in index.runs}
    if len(pairs) != len(index.tasks) * len(index.methods):  # Some methods play only some of the tasks.
        product += ", in part"
    frames = sum(run.frames for run in index.runs)
    return f"{index.name}: {product} = {many(len(index.runs), 'run')}, {_format_frames(frames)} frames"


def study_progress_line(index: StudyIndex, progress: dict[str, Progress]) -> str:
    """Return a line such as `tile: 2 running, 38 done; 97% of 40M frames; about 0:01:30 left`."""
    runs = progress.values()
    counts = Counter(run.state for run in runs)
    states = ", ".join(f"{counts[state]:,} {state}" for state in get_args(State) if counts[state])
    if stalled := sum(run.is_stalled for run in runs):
        states += f" ({stalled:,} stalled)"
    budget = sum(run.budget for run in runs)
    line = f"{index.name}: {states}; {_percent_done(runs)} of {_format_frames(budget)} frames"
    seconds = seconds_left(index, progress)
    if seconds is not None:
        line += f"; about {_format_duration(seconds)} left"
    return line


def failure_lines(index: StudyIndex, progress: dict[str, Progress]) -> list[str]:
    failed_paths = [run.path for run in index.runs if progress[run.path].state == "failed"]
    return [f"failed: {path}: {progress[path].error}" for path in failed_paths]


def runs_table(index: StudyIndex, runs: Sequence[StudyRun], progress: dict[str, Progress]) -> Table:
    """Return a table with a row for each run. Empty columns are left out, to leave room for the names."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    if not runs:
        return table
    rows = [_table_row(index, run, progress[run.path]) for run in runs]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    for column in columns:
        justify: JustifyMethod = "left" if column in _TEXT_COLUMNS else "right"
        table.add_column(column, justify=justify, overflow="fold", no_wrap=column not in _NAME_COLUMNS)
    for row in rows:
        table.add_row(*(Text(row[column]) for column in columns))
    return table


def format_number(value: float) -> str:
    """Format a score or a metric: to three significant digits, or as a whole number from 100 on. NaN is a dash."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table_row(index: StudyIndex, run: StudyRun, progress: Progress) -> dict[str, str]:
    """Return the text of each column for one run."""
    is_running = progress.state == "running" and not progress.is_stalled
    speed = None if progress.is_stalled else progress.frames_per_second
    point = [f"{key}={shareable_setting(key, value)}" for key, value in run.grid.items()]
    search = progress.search or SearchProgress()
    return {
        "task": index.title(run),
        "method": " ".join([run.method, *point]),
        "seed": str(run.seed),
        "state": "stalled" if progress.is_stalled else progress.state,
        "done": _percent_done([progress]),
        "frames/s": f"{speed:,.0f}" if speed else "",
        "left": _format_duration(progress.seconds_left) if is_running else "",
        "score": "" if progress.score is None else format_number(progress.score),
        "best path": "" if search.best_score is None else format_number(search.best_score),
        "cells": f"{search.archive_cells:,}" if search.archive_cells else "",
        "restarts": str(progress.restarts or ""),
        "waits for": (progress.slowest_stage or "") if is_running else "",
    }


def _percent_done(runs: Collection[Progress]) -> str:
    """Return the percentage of the runs' frames that is done, rounded down so that 100% means finished."""
    done = sum(min(run.frames, run.budget) for run in runs)
    total = sum(run.budget for run in runs)
    return f"{100 * done // total}%"


def _format_frames(frames: int) -> str:
    """Abbreviate a frame count in the way that a budget is typed, such as `200M`."""
    for suffix, size in _FRAME_UNITS.items():
        if frames >= size:
            return f"{round(frames / size, 2):,g}{suffix}"
    return str(frames)


def _format_duration(seconds: float | None) -> str:
    return "unknown" if seconds is None else str(timedelta(seconds=round(seconds)))
