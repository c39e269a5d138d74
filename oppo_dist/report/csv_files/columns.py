"""Which of a file's columns hold its time and its scores, and the refusal of a file that leaves anything open."""

from collections.abc import Iterator

from oppo_dist.errors import suggestion
from oppo_dist.report.csv_files.flags import CsvFlags, ScoreColumn, TimeColumn
from oppo_dist.report.csv_files.formats import COLUMNS, MONITOR, PLAIN, UNITS, WANDB, WANDB_COUNTERS, CsvFile, WandbLine


def check_nothing_lacks(file: CsvFile, flags: CsvFlags) -> None:
    """Refuse the file with a list of all the flags that it needs, so that one more try is enough."""
    needs = [
        *_name_problems(file, flags),
        _time_problem(file, time_column(file, flags)),
        _chart_problem(file, flags) if file.format is WANDB else _score_problem(file, score_column(file, flags)),
    ]
    if listed := "".join(f"\n  {need}" for need in needs if need):
        advice = "To give a flag for one file alone, write FILE=VALUE"
        raise file.header.refusal(f"this is {file.format.title}, and it does not say{listed}\n{advice}")


def time_column(file: CsvFile, flags: CsvFlags) -> TimeColumn:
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


def score_column(file: CsvFile, flags: CsvFlags, run: str = "") -> ScoreColumn:
    """Return the column of the scores. In a W&B chart it is a metric, which is known if there is only one."""
    given = flags.score.get(file.path, run) or ScoreColumn()
    metrics = {line.metric for line in file.wandb_lines}
    usual = metrics.pop() if len(metrics) == 1 else file.format.score_column
    return ScoreColumn(given.name or usual, given.are_episodes or file.format is MONITOR)


def score_lines(file: CsvFile, flags: CsvFlags) -> dict[WandbLine, ScoreColumn]:
    """Return the lines of a W&B chart that hold scores."""
    lines = file.wandb_lines
    scores = {run: score_column(file, flags, run) for run in {line.run for line in lines}}
    return {line: scores[line.run] for line in lines if line.metric.lower() == str(scores[line.run].name).lower()}


def _name_problems(file: CsvFile, flags: CsvFlags) -> Iterator[str]:
    path = file.path
    own = {name for name in COLUMNS if file.header.has(name)}
    if file.format is MONITOR:
        own = {"env"} if file.monitor_value("env_id") else set()
    elif file.format is WANDB:
        own = {"method"}  # The names of its runs.
    if "method" not in own and flags.method.get(path) is None:
        yield "its method: give --csv-method NAME"
    runs = [line.run for line in file.wandb_lines] or [""]
    if "env" not in own and any(flags.env.get(path, run) is None for run in runs):
        yield "its task: give --csv-env NAME"
    # Another column, such as `run`, may tell a table's seeds apart, and their rows must not be woven into one curve.
    used = (*COLUMNS, "", time_column(file, flags).name, score_column(file, flags).name)
    has_others = not {name.lower() for name in file.header.names} <= {str(name).lower() for name in used}
    if file.format is PLAIN and "seed" not in own and has_others and flags.seed.get(path) is None:
        yield "its seeds: name their column seed or, if all rows are one run's, give --csv-seed N"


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


def _score_problem(file: CsvFile, score: ScoreColumn) -> str | None:
    if score.name and file.header.has(score.name):
        return None
    hint = suggestion(str(score.name), file.header.names)
    return f"its score, for it has no column {score.name!r}{hint}: give --csv-score COLUMN"


def _chart_problem(file: CsvFile, flags: CsvFlags) -> str | None:
    scored = {line.run for line in score_lines(file, flags)}
    others = [line for line in file.wandb_lines if line.run not in scored]
    if scored and not others:
        return None
    metrics = ", ".join(dict.fromkeys(repr(line.metric) for line in others)) or "the metrics that it plots"
    whose = f"the score of {others[0].run}" if scored else "its score"
    return f"which metric is {whose}: give --csv-score with one of {metrics}"
