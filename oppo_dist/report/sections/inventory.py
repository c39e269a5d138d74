"""The section on what went into the report: each task, each method's settings, how episodes ended, and every run."""

import math
from collections.abc import Iterator

from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.results import Results
from oppo_dist.report.runs import FoundRun
from oppo_dist.report.tables import Cell, Rivals, Table
from oppo_dist.report.wording import setting_text

_SEARCH_FIGURES = {
    "best_length": "Steps",
    "archive_cells": "Cells",
    "rooms": "Rooms",
    "levels_finished": "Levels finished",
}


def tasks_table(results: Results) -> Iterator[Table]:
    tasks = list(dict.fromkeys(task for part in results.parts for task in part.sources.tasks))
    if len(tasks) > 1 or tasks[0].definition.changed:
        rows: list[list[Cell]] = [
            [task.title, task.description, *results.ranges.get(task, (None, None, None))] for task in tasks
        ]
        unit = "What each task plays, and the raw scores that count as 0 and 1 where tasks are averaged"
        yield Table("tasks", "Tasks", unit, ["Task", "Plays", "Score of 0", "Score of 1", "From"], rows)


def methods_table(results: Results) -> Iterator[Table]:
    methods = results.trained_methods
    settings = [results.first_run(method).method_settings for method in methods]
    rows: list[list[Cell]] = [
        [key, *(setting_text(of_method[key]) if key in of_method else None for of_method in settings)]
        for key in dict.fromkeys(key for of_method in settings for key in of_method)
        if len({repr(of_method[key]) for of_method in settings if key in of_method}) > 1
    ]
    if rows:
        unit = "Settings as in config.yaml, from each method's first task"
        yield Table("methods", "Settings in which the methods differ", unit, ["Setting", *methods], rows)


def policy_tables(results: Results) -> Iterator[Table]:
    if methods := results.trained_methods:
        rows: list[list[Cell]] = [
            [task.title, *(_percent_truncated(results.runs(method, task)) for method in methods)]
            for task in results.by_task(lambda run: not run.csv)
        ]
        unit = "Percent of all training episodes that the time limit ended"
        yield Table("truncated", "Episodes cut short", unit, ["Task", *methods], rows, rivals=Rivals(1, "neither"))

    records = [_policy_record(results, run) for run in results.sources.runs]
    unit = (
        f"Raw score {results.score_words()}, at the frames of the final scores; the area is the curve's mean height "
        "from where all of the task's runs have a score"
    )
    yield Table.from_records("runs", "Every run", unit, records)


def search_table(results: Results) -> Iterator[Table]:
    figures = {
        name: title for name, title in _SEARCH_FIGURES.items() if any(name in run.curves for run in results.loaded)
    }
    records = [_search_record(results, run, figures) for run in results.sources.runs]
    unit = "The raw score and the steps of each search's best path, and what it had found, at the frames compared"
    yield Table.from_records("runs", "Every run", unit, records)


def _percent_truncated(runs: list[LoadedRun]) -> float | None:
    episodes = sum(run.episodes for run in runs)
    return 100 * sum(run.truncated for run in runs) / episodes if episodes else None


def _policy_record(results: Results, run: FoundRun) -> dict[str, Cell]:
    loaded = run if isinstance(run, LoadedRun) else None
    trained = None if run.csv else loaded
    figures: dict[str, Cell] = {}
    if results.restarted_methods:
        figures = {"Search frames": run.search_frames, "Restarted episodes": trained.restarted if trained else None}
    figures |= {
        "Episodes": trained.episodes if trained else None,
        "Wrapped": trained.wrapped if trained else None,
        "Final score": loaded.final_score if loaded else None,
        "Area": loaded.area if loaded else None,
    }
    return _record(results, run, figures)


def _search_record(results: Results, run: FoundRun, titles: dict[str, str]) -> dict[str, Cell]:
    figures: dict[str, Cell] = dict.fromkeys(["Best score", *titles.values()])
    if isinstance(run, LoadedRun) and run.has_final_score:
        final = results.timelines[run.task].final_index
        figures["Best score"] = run.final_score
        figures |= {title: int(run.curves[name][final]) for name, title in titles.items() if name in run.curves}
    return _record(results, run, figures)


def _record(results: Results, run: FoundRun, figures: dict[str, Cell]) -> dict[str, Cell]:
    first_reward = run.first_reward if isinstance(run, LoadedRun) else math.inf
    return {
        "Task": run.task.title,
        "Method": run.method,
        **({"Point": run.grid_point} if results.has_grid else {}),
        "Seed": run.seed,
        "State": run.state,
        "Frames": run.frames,
        **figures,
        "Frames to first reward": int(first_reward) if math.isfinite(first_reward) else None,
        "Folder": run.location,
        "Problem": run.problem,
    }
