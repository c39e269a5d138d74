"""Reading the curves in one CSV file. The user's flags say what the file lacks, and nothing else is guessed."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from oppo_dist.errors import suggestion
from oppo_dist.report.csv_files.flags import CsvFlags, FileFlag, ScoreColumn, TimeColumn
from oppo_dist.report.csv_files.formats import COLUMNS, MONITOR, PLAIN, UNITS, WANDB, WANDB_COUNTERS, CsvFile, WandbLine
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
    _check_nothing_lacks(file, flags)
    if file.format is WANDB:
        return _read_chart(file, flags)
    return _read_monitor(file, flags) if file.format is MONITOR else _read_table(file, flags)


def _check_nothing_lacks(file: CsvFile, flags: CsvFlags) -> None:
    """Refuse the file with a list of all the flags that it needs, so that one more try is enough."""
    header, path = file.header, file.path
    needs = []
    is_table = file.format not in (MONITOR, WANDB)
    if file.format is not WANDB and not (is_table and header.has("method")) and flags.method.get(path) is None:
        needs.append("its method: give --csv-method NAME")
    has_env = (is_table and header.has("env")) or (file.format is MONITOR and file.monitor_value("env_id"))
    runs = [line.run for line in file.wandb_lines] or [""]
    if not has_env and any(flags.env.get(path, run) is None for run in runs):
        needs.append("its task: give --csv-env NAME")
    time = _time_column(file, flags)
    score = _score_column(file, flags)
    needs += filter(None, [_time_problem(file, time), _score_problem(file, score)])
    used = {*COLUMNS, "", str(time.name).lower(), str(score.name).lower()}
    # Another column, such as `run`, may tell a table's seeds apart, and their rows must not be woven into one curve.
    may_hide_seeds = file.format is PLAIN and not header.has("seed") and not used >= set(map(str.lower, header.names))
    if may_hide_seeds and flags.seed.get(path) is None:
        needs.append("its seeds: name their column seed or, if all rows are one run's, give --csv-seed N")
    if needs:
        listed = "".join(f"\n  {need}" for need in needs)
        raise header.refusal(
            f"this is {file.format.title}, and it does not say{listed}\nFor one file, write FILE=VALUE"
        )


def _time_column(file: CsvFile, flags: CsvFlags) -> TimeColumn:
    """Return what is known of the file's time. A bare unit for all files never overrides a column's own."""
    given = flags.time.get(file.path) or TimeColumn()
    if given.name:
        return given
    name = next(filter(file.header.has, file.format.time_columns), None)
    if name is None or (file.format is WANDB and name in WANDB_COUNTERS):
        return TimeColumn(name)
    if name in UNITS and flags.time.named(file.path) is None:
        return TimeColumn(name, UNITS[name])
    return given._replace(name=file.header.names[file.header.place(name)])


def _time_problem(file: CsvFile, time: TimeColumn) -> str | None:
    if time.name is None:
        return "its time: give --csv-time COLUMN:steps or COLUMN:frames"
    if not file.header.has(time.name):
        return f"its time, for it has no column {time.name!r}{suggestion(time.name, file.header.names)}"
    if file.format is MONITOR:
        return None if time.name.lower() == "l" else "its time in any column but l, the episodes' lengths"
    if time.unit:
        return None
    if file.format is WANDB and time.name in WANDB_COUNTERS:
        return (
            "its time, for Step is W&B's own counter, which usually counts the calls to wandb.log: export the chart "
            "with the environment's steps as its x axis or, if the run set the counter to those, give --csv-time "
            f"{time.name.title()}:steps"
        )
    return f"what {time.name} counts: give --csv-time steps or --csv-time frames. On Atari, a step is 4 frames"


def _score_column(file: CsvFile, flags: CsvFlags) -> ScoreColumn:
    """Return the column of the scores. In a W&B chart it is a metric's name, which is known if there is only one."""
    given = flags.score.get(file.path) or ScoreColumn()
    metrics = {line.metric for line in file.wandb_lines}
    usual = metrics.pop() if len(metrics) == 1 else file.format.score_column
    return ScoreColumn(given.name or usual, given.are_episodes or file.format is MONITOR)


def _score_problem(file: CsvFile, score: ScoreColumn) -> str | None:
    if file.format is not WANDB:
        if score.name and file.header.has(score.name):
            return None
        hint = suggestion(str(score.name), file.header.names)
        return f"its score, for it has no column {score.name!r}{hint}: give --csv-score COLUMN"
    if _chart_lines(file, score):
        return None
    metrics = dict.fromkeys(repr(line.metric) for line in file.wandb_lines)
    return (
        f"which metric is its score: give --csv-score with one of {', '.join(metrics) or 'the metrics that it plots'}"
    )


def _chart_lines(file: CsvFile, score: ScoreColumn) -> list[WandbLine]:
    return [line for line in file.wandb_lines if line.metric.lower() == str(score.name).lower()]


def _read_table(file: CsvFile, flags: CsvFlags) -> FileContent:
    """Read a file with one column of scores. Columns of methods, tasks and seeds, if any, split it into runs."""
    header = file.header
    time = _time_column(file, flags)
    score = _score_column(file, flags)
    time_at = header.place(str(time.name))
    score_at = header.place(str(score.name))
    keys = {"method": flags.method, "env": flags.env, "seed": flags.seed}
    stated = {key: header.place(key) for key, flag in keys.items() if header.has(key) and flag.named(file.path) is None}
    columns = read_columns(file.text, header, [time_at, *stated.values()], [score_at])
    whole = [columns[time_at], *([columns[stated["seed"]]] if "seed" in stated else [])]
    times, *seeds, scores = read_numbers(whole, [columns[score_at]], header.separator)

    def values_of(key: str) -> Sequence:
        if key not in stated:
            return [keys[key].get(file.path)] * len(times)
        return seeds[0] if key == "seed" else read_names(columns[stated[key]])

    by_run: defaultdict[tuple, list[Row]] = defaultdict(list)
    for run, row in zip(
        zip(*map(values_of, keys), strict=True), map(Row, columns[time_at].lines, times, scores), strict=True
    ):
        by_run[run].append(row)
    series = [Series(file, method, env, seed, rows, time, score) for (method, env, seed), rows in by_run.items()]
    own = {key: {getattr(each, key) for each in series} for key in stated}
    return FileContent(series, [warning for key in stated for warning in _overruled(file, keys[key], own[key])])


def _read_monitor(file: CsvFile, flags: CsvFlags) -> FileContent:
    """Read the episodes of one environment, or of a `VecMonitor`'s. An episode's time is the sum of the lengths."""
    header, path = file.header, file.path
    score = _score_column(file, flags)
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
    series = Series(
        file,
        method,
        env,
        flags.seed.get(path),
        rows,
        _time_column(file, flags),
        score,
        clock=(began, began + max(clock)),
    )
    return FileContent([series], list(_overruled(file, flags.env, {env})) if env == env_id else [])


def _read_chart(file: CsvFile, flags: CsvFlags) -> FileContent:
    """Read a W&B chart, which has a column for each run. A run is a method of its own unless a flag names one."""
    header, path = file.header, file.path
    time = _time_column(file, flags)
    score = _score_column(file, flags)
    time_at = header.place(str(time.name))
    lines = _chart_lines(file, score)
    lows = {line: place for line in lines if (place := _place_of_minimum(file, line)) is not None}
    columns = read_columns(file.text, header, [time_at], [*(line.place for line in lines), *lows.values()])
    times, *scores = read_numbers([columns[time_at]], [columns[line.place] for line in lines], header.separator)
    series = []
    for line, of_line in zip(lines, scores, strict=True):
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


def _place_of_minimum(file: CsvFile, line: WandbLine) -> int | None:
    """Return the place of a line's `__MIN` column, which W&B writes right after the line's own."""
    name, *following = file.header.names[line.place : line.place + 2]
    return line.place + 1 if following == [f"{name}__MIN"] else None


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
