"""The section on the columns that `--metric` names: for each, its curves and a table of its final values."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NoReturn

import numpy as np

from oppo_dist.errors import InputError, many, suggestion
from oppo_dist.report.curves import AxisKind, CurvePanel, curve_figure, line_words, run_curves
from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.metrics import SUCCESS, Column, Metric
from oppo_dist.report.options import NO_LIMITS
from oppo_dist.report.page import DataFile, Item, PageWarning, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.runs import group_by
from oppo_dist.report.statistics import spread
from oppo_dist.report.tables import Cell, Rivals, csv_bytes
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import file_name, listing

_Columns = Mapping[ReportedTask, Column]  # What a metric means in each task that has it.
_CSV_HEADER = ("metric", "column", "env", "method", "point", "seed", "window_frames", "frames", "value")


def section(results: Results) -> Iterator[Item]:
    names: list[str] = []
    rows: list[list[Cell]] = []
    for metric in dict.fromkeys(results.options.metrics):
        columns = _find_columns(results, metric)
        if not columns:
            continue
        names.append(file_name("metric", str(metric), names))
        yield from _warnings(results, metric, columns)
        yield from _figure_and_table(results, metric, columns, names[-1])
        for run in results.loaded:
            if _has_curve(run, columns):
                rows += _curve_rows(results, metric, columns[run.task], run)
    if names:
        yield DataFile("tables/metrics.csv", csv_bytes(_CSV_HEADER, rows))


def check_names(results: Results) -> None:
    """Refuse a `--metric` that neither a policy nor a search has."""
    for metric in results.options.metrics:
        if not any(_find_columns(part, metric) for part in results.parts):
            _refuse(metric, [run for part in results.parts for run in part.loaded])


def _find_columns(results: Results, metric: Metric) -> _Columns:
    """Choose one column for each task that has any, so that all of its runs are compared on the same."""
    filled = {
        task: {column for runs in by_method.values() for run in runs for column in run.columns}
        for task, by_method in results.by_task().items()
    }
    found = {task: metric.column_among(columns, task.scores_only_success) for task, columns in filled.items()}
    return {task: column for task, column in found.items() if column}


def _refuse(metric: Metric, runs: list[LoadedRun]) -> NoReturn:
    known = sorted({(column.table, column.name) for run in runs for column in run.columns})
    if not known:
        raise InputError(f"--metric {str(metric)!r} needs runs, since only the scores of CSV files are read")
    tables = group_by(known, lambda column: column[0])
    choices = " ".join(f"The {table} have {', '.join(name for _, name in each)}." for table, each in tables.items())
    advice = "Train with log_info=KEY to store a key of the environment's info"
    if metric.name == SUCCESS:
        advice += ", or say what a success is, as in --metric 'score>=200=Success rate'"
    raise InputError(
        f"--metric {str(metric)!r} is no column of numbers in any run"
        f"{suggestion(metric.name, (name for _, name in known))}. {choices} {advice}"
    )


def _has_curve(run: LoadedRun, columns: _Columns) -> bool:
    return run.task in columns and columns[run.task] in run.column_curves


def _warnings(results: Results, metric: Metric, columns: _Columns) -> Iterator[PageWarning]:
    """Name what lacks the metric: whole tasks, methods in a task, single seeds, and then episodes."""
    lacking = []
    for task, by_method in results.by_task().items():
        if task not in columns:
            lacking.append(task.title)
            continue
        for method, runs in by_method.items():
            seeds = [run for run in runs if not _has_curve(run, columns)]
            lacking += [f"{method} in {task.title}"] if seeds == runs else map(str, seeds)
    if lacking:
        yield PageWarning(f"The figure and the table of {metric} leave out what never logged it: {listing(lacking)}.")
    with_curve = (run for run in results.loaded if _has_curve(run, columns))
    counts = {run: run.column_curves[columns[run.task]].unknown_episodes for run in with_curve}
    if partly := [f"{run} ({many(count, 'episode')})" for run, count in counts.items() if count]:
        yield PageWarning(f"Episodes without a value of {metric} are left out of its means: {listing(partly, 4)}.")


def _figure_and_table(results: Results, metric: Metric, columns: _Columns, name: str) -> Iterator[Item]:
    by_task = results.by_task(lambda run: _has_curve(run, columns))
    methods = results.methods_in(by_task.values())
    shown = []
    rows: list[list[Cell]] = []
    for task, by_method in by_task.items():
        key = str(columns[task])
        curves = {method: run_curves(results, runs, key) for method, runs in by_method.items()}
        shown.append(CurvePanel(task.title, task, curves))
        timeline = results.timelines[task]
        finals = ([run.curves[key][timeline.final_index] for run in by_method.get(method, [])] for method in methods)
        rows.append([task.title, timeline.final, *map(spread, finals)])

    definition = _definition(results, columns)
    values = np.concatenate([seeds.values.ravel() for panel in shown for seeds in panel.methods.values()])
    is_share = all(column.is_share for column in columns.values()) and not ((values < 0) | (values > 1)).any()
    kind: AxisKind = "share" if is_share else "plain"
    yield Plot(
        name=name,
        title=metric.title,
        caption=f"{definition}. {line_words(results)}",
        draw=partial(
            curve_figure, results, shown, metric.title, kind, results.options.y_limits.get(str(metric), NO_LIMITS)
        ),
        colours={method: results.styles[method]["color"] for method in methods},
    )
    header = ["Task", "Frames", *methods]
    yield Table(name, f"{metric.title}, at the end", definition, header, rows, rivals=Rivals(2, metric.better))


def _definition(results: Results, columns: _Columns) -> str:
    """Say what the numbers are. If the metric means several columns, say in which tasks it means which."""
    by_column = group_by(columns, lambda task: columns[task])
    sentences = []
    for column, tasks in by_column.items():
        window = results.window_words(tasks)
        rows = "training episodes" if column.table == "episodes" else "rounds"
        if column.condition:
            sentence = f"The share of the {rows} of {window} with {column.name}{column.condition}"
        elif all(run.column_curves[column].is_count for run in results.loaded if column in run.column_curves):
            sentence = f"The latest value of {column.name}"
        else:
            sentence = f"The mean of {column.name} over the {rows} of {window}"
        sentences.append(
            sentence + (f", in {listing((task.title for task in tasks), 4)}" if len(by_column) > 1 else "")
        )
    return ". ".join(sentences)


def _curve_rows(results: Results, metric: Metric, column: Column, run: LoadedRun) -> Iterator[list[Cell]]:
    timeline = results.timelines[run.task]
    curve = run.curves[str(column)]
    known = ~np.isnan(curve)
    source: list[Cell] = [str(metric), str(column), run.task.name, run.method, run.grid_point, run.seed]
    for frames, value in zip(timeline.points[known].tolist(), curve[known].tolist(), strict=True):
        yield [*source, timeline.window, frames, value]
