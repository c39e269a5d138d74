"""What went into the report: each task, each method's settings, how episodes ended, and every run."""

import math
from collections.abc import Iterator
from typing import Any

from oppo_dist.report.curve_panels import score_words
from oppo_dist.report.digest import Digest
from oppo_dist.report.labels import differing_keys
from oppo_dist.report.parts import Cell, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.table_formats import csv_bytes
from oppo_dist.report.wording import setting


def section(results: Results) -> Section:
    return Section(
        "Tasks, methods and runs", [*_tasks(results), *_methods(results), *_truncated(results), _runs(results)]
    )


def curve_rows(results: Results) -> bytes:
    """Return every run's learning curve as CSV, from which users can draw their own figures."""
    header = ["env", "method", "point", "seed", "window_frames", "frames", "raw_training_score", "estimator"]
    return csv_bytes(header, _curve_points(results))


def _curve_points(results: Results) -> Iterator[list[Any]]:
    for digest in results.digests:
        run, timeline = digest.run, results.timelines[digest.run.task]
        window, estimator = (None, "file") if digest.is_from_file else (timeline.window, results.estimator)
        for frames, score in zip(timeline.points.tolist(), digest.curves["score"].tolist(), strict=True):
            if not math.isnan(score):
                yield [run.task.name, run.method, run.point, run.seed, window, frames, score, estimator]


def _tasks(results: Results) -> Iterator[Table]:
    tasks = results.sources.tasks
    if len(tasks) > 1 or tasks[0].definition.changed:
        rows = [[task.title, task.description, *results.ranges.get(task, (None, None, None))] for task in tasks]
        unit = "What each task plays, and the raw scores that count as 0 and 1 where tasks are averaged"
        yield Table("tasks", "Tasks", unit, ["Task", "Plays", "Score of 0", "Score of 1", "From"], rows)


def _methods(results: Results) -> Iterator[Table]:
    settings = [results.example(method).method_settings for method in results.own_methods]
    rows = [[key, *(setting(own[key]) if key in own else None for own in settings)] for key in differing_keys(settings)]
    if rows:
        unit = "Settings as in config.yaml, from each method's first task"
        yield Table("methods", "Settings in which the methods differ", unit, ["Setting", *results.own_methods], rows)


def _truncated(results: Results) -> Iterator[Table]:
    methods = results.own_methods
    rows: list[list[Cell]] = [
        [task.title, *(_percent_truncated(results.runs(method, task)) for method in methods)]
        for task in results.timelines
        if any(results.runs(method, task) for method in methods)
    ]
    if rows:
        unit = "Percent of all training episodes that the time limit ended"
        yield Table("truncated", "Episodes cut short", unit, ["Task", *methods], rows)


def _percent_truncated(runs: list[Digest]) -> float | None:
    episodes = sum(run.episodes for run in runs)
    return 100 * sum(run.truncated for run in runs) / episodes if episodes else None


def _runs(results: Results) -> Table:
    digests = {id(digest.run): digest for digest in results.digests}
    has_grid = any(run.grid for run in results.sources.runs)
    rows: list[list[Cell]] = []
    for run in results.sources.runs:
        row: list[Cell] = [run.task.title, run.method, *([run.point] if has_grid else []), run.seed]
        row += [run.state, run.reach]
        if own := digests.get(id(run)):
            first_reward = int(own.first_reward) if math.isfinite(own.first_reward) else None
            row += [None, None] if own.is_from_file else [own.episodes, own.wrapped]
            row += [own.final, own.area, first_reward]
        else:
            row += [None] * 5
        rows.append([*row, run.location, run.problem])
    header = ["Task", "Method", *(["Point"] if has_grid else []), "Seed", "State", "Frames", "Episodes", "Wrapped"]
    header += ["Final score", "Area", "Frames to first reward", "Folder", "Problem"]
    unit = f"Raw score {score_words(results)}, at the frames of the final scores; the area is the curve's mean height"
    return Table("runs", "Every run", unit, header, rows)
