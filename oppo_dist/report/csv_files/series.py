"""Reading the curves in one CSV file. The user's flags say what the file lacks, and nothing else is guessed."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from oppo_dist.report.csv_files.columns import check_nothing_lacks, score_column, score_lines, time_column
from oppo_dist.report.csv_files.flags import CsvFlags, FileFlag, ScoreColumn, TimeColumn
from oppo_dist.report.csv_files.formats import MONITOR, WANDB, CsvFile, WandbLine
from oppo_dist.report.csv_files.numbers import read_numbers
from oppo_dist.report.csv_files.text import read_columns, read_names, tidy_name

Value = TypeVar("Value")

_MOST_CLOCK_RESETS = 0.1
"""The share of a monitor's rows at which its clock may go back. It does so once for each resume of the run."""


class Row(NamedTuple):
    """A point of a curve, with the number of its line in the file."""

    line: int
    time: int  # In the unit of its series.
    score: float | None


@dataclass(frozen=True, eq=False)
class Series:
    """One curve in one file. It is a run or, in a monitor file, perhaps one of a run's environments."""

    file: CsvFile
    method: str
    env: str
    seed: int | None  # None if neither the file nor a flag gives one.
    rows: Sequence[Row]
    time: TimeColumn  # It has no unit only in a monitor file, whose lengths may be steps or frames.
    score: ScoreColumn
    run: str = ""  # Its name in a W&B chart.
    clock: tuple[float, float] | None = None  # When a monitor began and ended, in seconds.

    def __str__(self) -> str:
        return f"{self.run} in {self.path}" if self.run else str(self.path)

    @property
    def path(self) -> Path:
        return self.file.path


class FileContent(NamedTuple):
    """A file's curves, and warnings on how they were read."""

    series: list[Series]
    warnings: list[str]


def read_series(file: CsvFile, flags: CsvFlags) -> FileContent:
    check_nothing_lacks(file, flags)
    if file.format is WANDB:
        return _read_chart(file, flags)
    return _read_monitor(file, flags) if file.format is MONITOR else _read_table(file, flags)


def _read_table(file: CsvFile, flags: CsvFlags) -> FileContent:
    """Read a file with one column of scores. Columns of methods, tasks and seeds, if any, split it into runs."""
    header = file.header
    time = time_column(file, flags)
    score = score_column(file, flags)
    time_at = header.place(str(time.name))
    score_at = header.place(str(score.name))
    keys: dict[str, FileFlag] = {"method": flags.method, "env": flags.env, "seed": flags.seed}
    stated = {key: header.place(key) for key, flag in keys.items() if header.has(key) and flag.named(file.path) is None}
    columns = read_columns(file.text, header, [time_at, *stated.values()], [score_at])
    whole = [columns[time_at], *([columns[stated["seed"]]] if "seed" in stated else [])]
    times, *seeds, scores = read_numbers(whole, [columns[score_at]], header.separator)

    def values_of(key: str) -> Sequence:
        if key not in stated:
            return [keys[key].get(file.path)] * len(times)
        return seeds[0] if key == "seed" else read_names(columns[stated[key]])

    run_of_row = zip(*map(values_of, keys), strict=True)
    by_run: defaultdict[tuple, list[Row]] = defaultdict(list)
    for run, row in zip(run_of_row, map(Row, columns[time_at].lines, times, scores), strict=True):
        by_run[run].append(row)
    series = [Series(file, method, env, seed, rows, time, score) for (method, env, seed), rows in by_run.items()]
    own = {key: {getattr(each, key) for each in series} for key in stated}
    return FileContent(series, [warning for key in stated for warning in _overruled(file, keys[key], own[key])])


def _read_monitor(file: CsvFile, flags: CsvFlags) -> FileContent:
    """Read the episodes of one environment, or of a `VecMonitor`'s. An episode's time is the sum of the lengths."""
    header = file.header
    path = file.path
    score = score_column(file, flags)
    length_at, clock_at, score_at = map(header.place, ("l", "t", str(score.name)))
    columns = read_columns(file.text, header, [length_at, clock_at], [score_at])
    lengths, clock, scores = read_numbers(
        [columns[length_at]], [columns[clock_at], columns[score_at]], header.separator
    )
    clock = [seconds for seconds in clock if seconds is not None] or [0]
    if sum(later < earlier for earlier, later in itertools.pairwise(clock)) > _MOST_CLOCK_RESETS * len(clock):
        raise header.refusal("the episodes are not in the order of their time t, so their steps cannot be counted")
    rows = list(map(Row, columns[length_at].lines, itertools.accumulate(lengths), scores))
    began = _seconds(file.monitor_value("t_start"))
    env_id = file.monitor_value("env_id")
    env = tidy_name(flags.env.named(path) or env_id or str(flags.env.for_all))
    method = str(flags.method.get(path))
    time = time_column(file, flags)
    series = Series(file, method, env, flags.seed.get(path), rows, time, score, clock=(began, began + max(clock)))
    return FileContent([series], list(_overruled(file, flags.env, {env})) if env == env_id else [])


def _read_chart(file: CsvFile, flags: CsvFlags) -> FileContent:
    """Read a W&B chart, which has a column for each run. A run is a method of its own unless a flag names one."""
    header = file.header
    path = file.path
    time = time_column(file, flags)
    time_at = header.place(str(time.name))
    lines = score_lines(file, flags)
    lows = _places_of_minima(file, lines)
    columns = read_columns(file.text, header, [time_at], [*(line.place for line in lines), *lows.values()])
    times, *scores = read_numbers([columns[time_at]], [columns[line.place] for line in lines], header.separator)
    series = []
    for (line, score), of_line in zip(lines.items(), scores, strict=True):
        run = tidy_name(line.run)
        rows = list(map(Row, columns[time_at].lines, times, of_line))
        method = flags.method.get(path, line.run) or run
        env = str(flags.env.get(path, line.run))
        series.append(Series(file, method, env, flags.seed.get(path, line.run), rows, time, score, run))
    warnings = []
    if means := [line.run for line, low in lows.items() if columns[low].texts != columns[line.place].texts]:
        warnings.append(
            f"In {path}, W&B has averaged several runs or points into {', '.join(means)}. Each line counts as one "
            "seed, so export a group's runs one by one."
        )
    return FileContent(series, warnings)


def _places_of_minima(file: CsvFile, lines: Iterable[WandbLine]) -> dict[WandbLine, int]:
    """Return the place of each line's `__MIN` column, which W&B writes right after the line's own."""
    names = [*file.header.names, ""]
    return {line: line.place + 1 for line in lines if names[line.place + 1] == f"{names[line.place]}__MIN"}


def _overruled(file: CsvFile, flag: FileFlag[Value], own: set[Value]) -> Iterator[str]:
    """Warn that a flag for all files does not apply to this one, which says something else itself."""
    if flag.for_all is not None and flag.for_all not in own:
        yield (
            f"{flag.flag} {flag.for_all} does not apply to {file.path}, which names its own. "
            "To overrule the file, write FILE=VALUE."
        )


def _seconds(text: str | None) -> float:
    """Return a monitor's start. If that is lost it is 0, so that the file seems to have run beside any like it."""
    try:
        return float(text or 0)
    except ValueError:
        return 0.0
