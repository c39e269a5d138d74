"""The rows of CSV files become runs here: one for each method, task and seed, with its curve as the file gives it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from oppo_dist.config.task import Task
from oppo_dist.errors import InputError, many, suggestion
from oppo_dist.report.csv_file import Row, read_rows
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.task_names import is_atari_id, task_in_file
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import listing
from oppo_dist.store.folder import Folder

MARK = " (file)"
MAX_METHODS, MAX_TASKS, MAX_SEEDS = 40, 200, 100
"""Past these, a figure cannot be read and the bootstrap takes hours. Seeds are counted for each method and task."""
_VERSIONED = re.compile(r".*-v\d+", re.IGNORECASE)

_Key = tuple[str, ReportedTask, int]  # A method, a task and a seed.


@dataclass(frozen=True, kw_only=True)
class FileRun(FoundRun):
    """This run has no settings and no tables, only scores. Its `folder` is its file's path."""

    name: str  # Its method, as the file calls it.
    frames: np.ndarray = field(repr=False, compare=False)  # These rise.
    scores: np.ndarray = field(repr=False, compare=False)

    @property
    def reach(self) -> int:
        return int(self.frames[-1])

    @property
    def state(self) -> str:
        return "done" if self.reach == self.budget else "unfinished"

    @property
    def has_scores(self) -> bool:
        return True

    def scores_at(self, points: np.ndarray) -> np.ndarray:
        """Return the scores on the straight lines between the rows, and NaN before the first row and after the last."""
        return np.interp(points, self.frames, self.scores, left=np.nan, right=np.nan)


def is_file(location: str) -> bool:
    """Return whether a report's argument is to be read as CSV. Refuse one that should be, and cannot."""
    folder = Folder(location)
    if folder.is_local and (path := Path(str(folder))).exists():
        return not path.is_dir()
    if location.lower().endswith((".csv", ".tsv")) and not folder.names():
        raise InputError(f"there is no file {location}" if folder.is_local else f"copy {location} to a local disk")
    return False


class CsvResults:
    """The rows of some CSV files. Their tasks are known at once, and their runs once the report has named all tasks."""

    def __init__(self, locations: Sequence[str], our_tasks: Mapping[str, Task]) -> None:
        """`our_tasks` are those that the report's own runs played, by name."""
        paths = dict.fromkeys(Path(str(Folder(each))) for each in locations)
        self._files = {path: read_rows(path) for path in paths}
        self._our_tasks = our_tasks
        self._methods = _methods(self._files)
        self._tasks = _tasks(self._files, our_tasks)

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    def runs(self, reported: Mapping[Task, ReportedTask], our_labels: set[str]) -> tuple[list[FileRun], list[str]]:
        """Return the files' runs, none of which has one of our labels, and warnings."""
        tasks = {text: reported[task] for text, task in self._tasks.items()}
        runs: dict[_Key, FileRun] = {}
        warnings = []
        for path, rows in self._files.items():
            curves = _curves(path, rows, self._methods, tasks)
            if blank := [row.line for row in rows if row.score is None]:
                lost = [_words(key) for key, curve in curves.items() if not curve]
                rows_left_out = many(len(blank), "row")
                warning = f"Left out {rows_left_out} without a score in {path}, the first on line {blank[0]:,}."
                warnings.append(warning + (f" No score at all is left of {listing(lost)}." if lost else ""))
            if not any(curves.values()):
                raise InputError(f"no row of {path} has a score")
            for key, curve in curves.items():
                if curve:
                    _add(runs, key, _run(path, key, curve))
        return _completed(runs, our_labels), [*warnings, *self._name_warnings(reported)]

    def _name_warnings(self, reported: Mapping[Task, ReportedTask]) -> Iterator[str]:
        if merged := [f"{text!r} as {name!r}" for text, name in self._methods.items() if text != name]:
            yield f"Methods whose names differ only in letter case are taken as one: {listing(merged)}."
        ours = [reported[task].name for task in self._our_tasks.values()]
        theirs = dict.fromkeys(reported[task].name for task in self.tasks)
        if ours and (strange := [name for name in theirs if name not in ours]):
            hints = (f"{name}{suggestion(name, ours).replace(';', ',')}" for name in strange)
            yield f"The files have {many(len(strange), 'task')} that no run played: {listing(hints)}."
        tasks_per_env = Counter(task.env for task in reported)
        apart = [
            f"{text} is {reported[task].name}"
            for text, task in self._tasks.items()
            if is_atari_id(text, task) and tasks_per_env[task.env] > 1
        ]
        if apart:
            yield (
                f"An Atari id names a protocol too, and other protocols are other tasks: {listing(apart, 4)}. "
                "If an id does not say how the scores were measured, write the game's name alone."
            )
        joined = (reported[task] for text, task in self._tasks.items() if not is_atari_id(text, task))
        if changed := dict.fromkeys(task.description for task in joined if task.definition.changed):
            yield f"The files' scores are taken to be of these changed environments: {listing(changed)}."


def _methods(files: dict[Path, list[Row]]) -> dict[str, str]:
    """Map each spelling of a method to its most frequent one."""
    counts = Counter(row.method for rows in files.values() for row in rows)
    usual: dict[str, str] = {}
    for text, _ in counts.most_common():
        usual.setdefault(_folded(text), text)
    _check_limit(len(usual), MAX_METHODS, "methods")
    return {text: usual[_folded(text)] for text in counts}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _tasks(files: dict[Path, list[Row]], ours: Mapping[str, Task]) -> dict[str, Task]:
    """Map each spelling of a task to the task."""
    texts = dict.fromkeys(row.env for rows in files.values() for row in rows)
    _check_limit(len(texts), MAX_TASKS, "names of tasks")
    known = dict(ours)
    tasks = {}
    for text in texts:
        tasks[text] = task = task_in_file(text, known)
        if not task.changed:
            known.setdefault(task.env, task)
    return tasks


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"the CSV files have {count:,} {what}, and the limit is {limit}; check their columns' names")


def _curves(
    path: Path, rows: list[Row], methods: dict[str, str], tasks: dict[str, ReportedTask]
) -> dict[_Key, dict[int, Row]]:
    """Return each run's rows that have a score, by their frames. A row that is repeated counts once."""
    ids: dict[tuple[str, ReportedTask], Row] = {}
    for row in {(row.method, row.env): row for row in reversed(rows)}.values():
        if _VERSIONED.fullmatch(row.env):
            other = ids.setdefault((methods[row.method], tasks[row.env]), row)
            if other.env.lower().rpartition("/")[2] != row.env.lower().rpartition("/")[2]:
                raise InputError(
                    f"{path}, lines {row.line:,} and {other.line:,}: {row.env} and {other.env} are one game under two "
                    f"protocols, so {row.method}'s scores cannot be pooled; give each protocol's method its own name"
                )
    curves: dict[_Key, dict[int, Row]] = defaultdict(dict)
    for row in rows:
        curve = curves[key := (methods[row.method], tasks[row.env], row.seed)]
        if row.score is not None and (other := curve.setdefault(row.frames, row)).score != row.score:
            raise InputError(
                f"{path}, lines {other.line:,} and {row.line:,}: {_words(key)} has two scores at {row.frames:,} "
                f"frames, {other.score} and {row.score}. Keep one, or give different runs different seeds or methods"
            )
    return curves


def _run(path: Path, key: _Key, curve: dict[int, Row]) -> FileRun:
    name, task, seed = key
    frames = sorted(curve)
    if not 0 < frames[-1] < 10**13:
        where = f"{path}, line {curve[frames[-1]].line:,}"
        raise InputError(f"{where}: {_words(key)} ends at {frames[-1]:,} frames; it must be above 0 and below 1e13")
    scores = np.array([curve[at].score for at in frames])
    return FileRun(Folder(path), task, name, seed, frames[-1], name=name, frames=np.array(frames), scores=scores)


def _add(runs: dict[_Key, FileRun], key: _Key, run: FileRun) -> None:
    """Add a run unless it is a copy. Two files' curves are never woven into one, since they may be two people's."""
    other = runs.setdefault(key, run)
    if not (np.array_equal(other.frames, run.frames) and np.array_equal(other.scores, run.scores)):
        raise InputError(
            f"{other.folder} and {run.folder} both have {_words(key)}, with different rows; "
            "rename the method in one of them, or put that run's rows in one file"
        )


def _completed(runs: dict[_Key, FileRun], taken: set[str]) -> list[FileRun]:
    """Give each run its label and its budget. A seed that ends before half of the furthest one is unfinished."""
    seeds: dict[str, dict[ReportedTask, list[FileRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs.values():
        seeds[run.name][run.task].append(run)
    return [run for name, tasks in seeds.items() for run in _of_method(_free_label(name, taken), tasks.values())]


def _of_method(label: str, tasks: Collection[list[FileRun]]) -> Iterator[FileRun]:
    for seeds in sorted(
        tasks, key=lambda seeds: seeds[0].task.name
    ):  # The order of a file's rows must change no interval.
        _check_limit(len(seeds), MAX_SEEDS, f"seeds of {seeds[0].name} in {seeds[0].task.name}")
        furthest = max(run.reach for run in seeds)
        for run in sorted(seeds, key=lambda run: run.seed):
            yield replace(run, method=label, budget=run.reach if 2 * run.reach >= furthest else furthest)


def _free_label(name: str, taken: set[str]) -> str:
    label = name + MARK
    while label in taken:
        label += MARK
    taken.add(label)
    return label


def _words(key: _Key) -> str:
    method, task, seed = key
    return f"{method} in {task.name}, seed {seed}"
