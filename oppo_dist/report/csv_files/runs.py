"""Turning the curves in CSV files into runs: one for each method, task and seed, with its time in frames."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from oppo_dist.config.task import Task
from oppo_dist.errors import InputError, many, suggestion
from oppo_dist.report.csv_files.flags import CsvFlags
from oppo_dist.report.csv_files.formats import MONITOR, PLAIN, open_file
from oppo_dist.report.csv_files.seeds import by_seed, check_one_run
from oppo_dist.report.csv_files.series import Row, Series, read_series
from oppo_dist.report.options import CsvOptions
from oppo_dist.report.runs import CsvCurve, FoundRun, group_by
from oppo_dist.report.tasks import ReportedTask, is_atari_id, task_in_csv
from oppo_dist.report.wording import listing
from oppo_dist.store.folder import Folder

# Past these limits, a figure cannot be read and the bootstrap takes hours.
MAX_METHODS = 40
MAX_TASKS = 200
MAX_SEEDS = 100  # Of one method in one task.
_MOST_FRAMES = 10**13


class _RunKey(NamedTuple):
    """What tells one run from another."""

    method: str
    task: ReportedTask
    seed: int

    def __str__(self) -> str:
        return f"{self.method} in {self.task.name}, seed {self.seed}"


def is_csv_file(location: str) -> bool:
    """Return whether a report's argument is to be read as CSV. Refuse one that is named like CSV and cannot be read."""
    folder = Folder(location)
    if folder.is_local and Path(str(folder)).exists():
        return not Path(str(folder)).is_dir()
    if location.lower().endswith((".csv", ".tsv")) and not folder.names():
        raise InputError(f"there is no file {location}" if folder.is_local else f"copy {location} to a local disk")
    return False


class CsvFiles:
    """The curves in some CSV files. Their `tasks` are known at once, and their `runs` once all tasks have names."""

    def __init__(self, locations: Sequence[str], played: Mapping[str, Task], options: CsvOptions) -> None:
        """`played` has, by name, the tasks of the report's other runs."""
        files = [open_file(path) for path in dict.fromkeys(Path(str(Folder(location))) for location in locations)]
        flags = CsvFlags(options, files)
        contents = [read_series(file, flags) for file in files]
        self._series = [each for content in contents for each in content.series]
        self._warnings = [warning for content in contents for warning in content.warnings]
        self._played = played
        self._methods = _match_methods(Counter(each.method for each in self._series for _ in each.rows))
        self.tasks = _match_tasks(list(dict.fromkeys(each.env for each in self._series)), played)

    def runs(self, reported: Mapping[Task, ReportedTask], taken_labels: set[str]) -> tuple[list[FoundRun], list[str]]:
        """Return the files' runs, none of which has one of the `taken_labels`, and warnings."""
        self._check_one_protocol()
        by_task = group_by(self._series, lambda each: (self._methods[each.method], reported[self.tasks[each.env]]))
        parts = {
            _RunKey(method, task, seed): of_seed
            for (method, task), curves in by_task.items()
            for seed, of_seed in by_seed(curves).items()
        }
        warnings = [*self._warnings, *_blank_warnings(parts), *_reading_warnings(parts), *self._name_warnings(reported)]
        scored = {key: list(filter(_scored_rows, curves)) for key, curves in parts.items()}
        runs = [_make_run(key, curves) for key, curves in scored.items() if curves]
        return list(_with_labels_and_budgets(runs, taken_labels)), warnings

    def _check_one_protocol(self) -> None:
        """Refuse a method that has one task under two ids, such as `ALE/Pong-v5` and `PongDeterministic-v0`."""
        seen: dict[tuple[Path, str, Task], Series] = {}
        for series in self._series:
            if re.fullmatch(r".*-v\d+", series.env, re.IGNORECASE):
                other = seen.setdefault((series.path, self._methods[series.method], self.tasks[series.env]), series)
                if other.env.lower().rpartition("/")[2] != series.env.lower().rpartition("/")[2]:
                    raise InputError(
                        f"{series.path}, lines {other.rows[0].line:,} and {series.rows[0].line:,}: {other.env} and "
                        f"{series.env} are one game under two protocols, so {series.method}'s scores cannot be "
                        "pooled; give each protocol's method its own name"
                    )

    def _name_warnings(self, reported: Mapping[Task, ReportedTask]) -> Iterator[str]:
        """Say how the files' names of methods and tasks were understood, wherever that may surprise."""
        if merged := [f"{text!r} as {name!r}" for text, name in self._methods.items() if text != name]:
            yield f"Methods whose names differ only in letter case are taken as one: {listing(merged)}."

        played = [reported[task].name for task in self._played.values()]
        unplayed = dict.fromkeys(
            reported[task].name for task in self.tasks.values() if reported[task].name not in played
        )
        if played and unplayed:
            hints = listing(f"{name}{suggestion(name, played).replace(';', ',')}" for name in unplayed)
            yield f"The files have {many(len(unplayed), 'task')} that no run played: {hints}."

        ids = {text: task for text, task in self.tasks.items() if is_atari_id(text, task)}
        tasks_per_env = Counter(task.env for task in reported)
        if apart := [f"{text} is {reported[task].name}" for text, task in ids.items() if tasks_per_env[task.env] > 1]:
            yield (
                f"An Atari id names a protocol too, and other protocols are other tasks: {listing(apart, 4)}. "
                "If an id does not say how the scores were measured, write the game's name alone."
            )

        changed = [reported[task].description for text, task in self.tasks.items() if text not in ids and task.changed]
        if changed:
            yield f"The files' scores are taken to be of these changed environments: {listing(dict.fromkeys(changed))}."


def _match_methods(counts: Counter[str]) -> dict[str, str]:
    """Map each spelling of a method to the most frequent one that differs from it only in letter case."""
    folded = {text: unicodedata.normalize("NFKC", text).casefold() for text in counts}
    most_frequent = {folded[text]: text for text, _ in reversed(counts.most_common())}
    _check_limit(len(most_frequent), MAX_METHODS, "methods")
    return {text: most_frequent[folded[text]] for text in counts}


def _match_tasks(texts: list[str], played: Mapping[str, Task]) -> dict[str, Task]:
    """Map each spelling of a task to the task. Of a new environment's spellings, the first becomes its name."""
    _check_limit(len(texts), MAX_TASKS, "names of tasks")
    known = dict(played)
    tasks = {}
    for text in texts:
        tasks[text] = task = task_in_csv(text, known)
        if not task.changed:
            known.setdefault(task.env, task)
    return tasks


def _make_run(key: _RunKey, curves: Sequence[Series]) -> FoundRun:
    """Return the run that these curves are. Two files' averages are never joined, since they may be two people's."""
    if any(each.score.are_episodes for each in curves):
        curve = _episodes(key, curves)
    else:
        # A table may spell a run's names in several ways, and so have it in several parts.
        first, *others = group_by(curves, lambda each: each if each.file.format.is_log else each.path).values()
        curve = _given_curve(key, first)
        for other in others:
            copy = _given_curve(key, other)
            if not (np.array_equal(curve.frames, copy.frames) and np.array_equal(curve.scores, copy.scores)):
                raise InputError(
                    f"{first[0]} and {other[0]} both have {key}, with different rows; give them different methods or "
                    "seeds, or put that run's rows in one file"
                )
    return FoundRun(Folder(curves[0].path), key.task, key.method, key.seed, budget=int(curve.frames[-1]), csv=curve)


def _given_curve(key: _RunKey, curves: Sequence[Series]) -> CsvCurve:
    """Return one file's curve of a run. A table may repeat a row, and a log's rows at one time are averaged."""
    series = curves[0]
    by_time = group_by(sorted(row for each in curves for row in _rows_in_order(each)), lambda row: row.time)
    if not series.file.format.is_log:
        _check_one_score_each(key, series, by_time.values())
    times = sorted(by_time)
    scores = [fmean(row.score for row in by_time[time] if row.score is not None) for time in times]
    return CsvCurve(key.method, _frames(key, series, times), np.array(scores))


def _check_one_score_each(key: _RunKey, series: Series, rows_by_time: Iterable[Sequence[Row]]) -> None:
    for first, *others in rows_by_time:
        if other := next((row for row in others if row.score != first.score), None):
            raise InputError(
                f"{series.path}, lines {first.line:,} and {other.line:,}: {key} has two scores at {first.time:,} "
                f"{series.time.name}, {first.score} and {other.score}. Keep one, or give different runs different "
                "seeds or methods. If each row is a single episode, give --csv-score :episodes"
            )


def _episodes(key: _RunKey, curves: Sequence[Series]) -> CsvCurve:
    """Return a run's single episodes. Several files are its environments, which took their steps together."""
    if len(curves) > 1:
        check_one_run(curves)
    rows = [_rows_in_order(each) for each in curves]
    ends = [_frames(key, each, [row.time for row in own]) for each, own in zip(curves, rows, strict=True)]
    frames = np.concatenate(ends) * len(curves)
    scores = np.array([row.score for own in rows for row in own])
    envs = np.repeat(np.arange(len(curves)), list(map(len, rows)))
    order = np.argsort(frames, kind="stable")
    return CsvCurve(key.method, frames[order], scores[order], envs[order], curves[0].file.format is MONITOR)


def _frames(key: _RunKey, series: Series, times: Sequence[int]) -> np.ndarray:
    """Convert a curve's times to frames."""
    per_step = key.task.family.frames_per_step
    if series.time.unit is None and per_step > 1:
        raise series.file.header.refusal(
            f"on {key.task.title} a step is {per_step} frames, and l counts frames if the Monitor was inside the frame "
            "skip, as in make_atari_env on a NoFrameskip id, and steps otherwise; give --csv-time frames or steps"
        )
    per_unit = series.time.multiple * (per_step if series.time.unit == "steps" else 1)
    if not 0 < max(times) * per_unit < _MOST_FRAMES:
        raise InputError(f"{series}: {key} ends at {max(times) * per_unit:,} frames; it must be above 0 and below 1e13")
    return np.array(times) * per_unit


def _scored_rows(series: Series) -> list[Row]:
    return [row for row in series.rows if row.score is not None]


def _rows_in_order(series: Series) -> list[Row]:
    """Return the rows that have a score. Refuse a log whose time goes back, since that holds two runs or attempts."""
    rows = _scored_rows(series)
    back = [later for earlier, later in itertools.pairwise(rows) if later.time < earlier.time]
    is_reversed = all(later.time <= earlier.time for earlier, later in itertools.pairwise(rows))
    if series.file.format.is_log and back and not is_reversed:
        raise InputError(
            f"{series}, line {back[0].line:,}: {series.time.name} goes back to {back[0].time:,}, so the file holds "
            "several runs, or one that was restarted; delete the rows that do not count, or save each run apart"
        )
    return rows


def _blank_warnings(parts: Mapping[_RunKey, Sequence[Series]]) -> Iterator[str]:
    """Name the rows and the runs without a score. Refuse a file that has none at all."""
    lost = {key for key, curves in parts.items() if not any(map(_scored_rows, curves))}
    keys = {each: key for key, curves in parts.items() for each in curves}
    for path, curves in group_by(keys, lambda each: each.path).items():
        if not any(map(_scored_rows, curves)):
            raise InputError(f"no row of {path} has a score")
        blank = [row.line for each in curves for row in each.rows if row.score is None]
        if blank and not curves[0].file.format.has_gaps:
            yield f"Left out {many(len(blank), 'row')} without a score in {path}, the first on line {min(blank):,}."
    if lost:
        yield f"No score at all is left of {listing(key for key in parts if key in lost)}."


def _reading_warnings(parts: Mapping[_RunKey, Sequence[Series]]) -> Iterator[str]:
    """Say how each file was read, unless it is a plain table that says everything itself."""
    readings: dict[str, list[str]] = {}
    for key, curves in parts.items():
        series = curves[0]
        is_in_frames = series.time.unit == "frames" and series.time.multiple == 1
        if series.file.format is PLAIN and is_in_frames and series.seed is not None and not series.score.are_episodes:
            continue
        source = f"{series} is"
        if series.file.format is MONITOR and len(curves) > 1:
            source = f"the {len(curves)} environments in {series.path.parent} are"
        readings.setdefault(_reading(series, key.task), []).append(f"{source} {key}")
    for reading, runs in readings.items():
        yield f"{reading}: {listing(runs)}."


def _reading(series: Series, task: ReportedTask) -> str:
    """Say what a curve's file and its columns were taken for."""
    unit = series.time.unit or "steps"
    if unit == "steps" and task.family.frames_per_step > 1:
        unit = f"steps of {task.family.frames_per_step} frames"
    if series.time.multiple > 1:
        unit = f"units of {series.time.multiple:,} {unit}"
    score = "the score of single episodes" if series.score.are_episodes else "the score"
    columns = f"{series.score.name} as {score}, and {series.time.name} counting {unit}"
    return f"Read as {series.file.format.title}, with {columns}"


def _with_labels_and_budgets(runs: Iterable[FoundRun], taken_labels: set[str]) -> Iterator[FoundRun]:
    """Mark each method's label as a file's. A seed that ends before half of the furthest one is unfinished."""
    for method, of_method in group_by(runs, lambda run: run.method).items():
        label = f"{method} (file)"
        while label in taken_labels:
            label += " (file)"
        taken_labels.add(label)
        # The bootstrap draws runs by their place, and the order of a file's rows must not change an interval.
        of_method.sort(key=lambda run: (run.task.name, run.seed))
        for task, seeds in group_by(of_method, lambda run: run.task).items():
            _check_limit(len(seeds), MAX_SEEDS, f"seeds of {method} in {task.name}")
            furthest = max(run.frames for run in seeds)
            for run in seeds:
                yield replace(run, method=label, budget=run.frames if 2 * run.frames >= furthest else furthest)


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"the CSV files have {count:,} {what}, and the limit is {limit}; check their columns' names")
