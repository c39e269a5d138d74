"""The section on what went into the report: each task, each method's settings, how episodes ended, and every run."""

import math
from collections.abc import Iterator

from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.results import Results
from oppo_dist.report.runs import FoundRun
from oppo_dist.report.tables import Cell, Rivals, Table
from oppo_dist.report.wording import setting_text


def section(results: Results) -> Iterator[Table]:
    rows: list[list[Cell]]
    tasks = results.sources.tasks
    if len(tasks) > 1 or tasks[0].definition.changed:
        rows = [[task.title, task.description, *results.ranges.get(task, (None, None, None))] for task in tasks]
        unit = "What each task plays, and the raw scores that count as 0 and 1 where tasks are averaged"
        yield Table("tasks", "Tasks", unit, ["Task", "Plays", "Score of 0", "Score of 1", "From"], rows)

    methods = results.trained_methods
    settings = [results.first_run(method).method_settings for method in methods]
    rows = [
        [key, *(setting_text(of_method[key]) if key in of_method else None for of_method in settings)]
        for key in dict.fromkeys(key for of_method in settings for key in of_method)
        if len({repr(of_method[key]) for of_method in settings if key in of_method}) > 1
    ]
    if rows:
        unit = "Settings as in config.yaml, from each method's first task"
        yield Table("methods", "Settings in which the methods differ", unit, ["Setting", *methods], rows)

    if methods:
        rows = [
            [task.title, *(_percent_truncated(results.runs(method, task)) for method in methods)]
            for task in results.by_task(lambda run: not run.csv)
        ]
        unit = "Percent of all training episodes that the time limit ended"
        yield Table("truncated", "Episodes cut short", unit, ["Task", *methods], rows, rivals=Rivals(1, "neither"))

    records = [_run_record(run, results.has_grid) for run in results.sources.runs]
    unit = (
        f"Raw score {results.score_words()}, at the frames of the final scores; the area is the curve's mean height "
        "from where all of the task's runs have a score"
    )
    yield Table.from_records("runs", "Every run", unit, records)


def _percent_truncated(runs: list[LoadedRun]) -> float | None:
    episodes = sum(run.episodes for run in runs)
    return 100 * sum(run.truncated for run in runs) / episodes if episodes else None


def _run_record(run: FoundRun, has_grid: bool) -> dict[str, Cell]:
    loaded = run if isinstance(run, LoadedRun) else None
    return {
        "Task": run.task.title,
        "Method": run.method,
        **({"Point": run.grid_point} if has_grid else {}),
        "Seed": run.seed,
        "State": run.state,
        "Frames": run.frames,
        "Episodes": loaded.episodes if loaded and not run.csv else None,
        "Wrapped": loaded.wrapped if loaded and not run.csv else None,
        "Final score": loaded.final_score if loaded else None,
        "Area": loaded.area if loaded else None,
        "Frames to first reward": int(loaded.first_reward) if loaded and math.isfinite(loaded.first_reward) else None,
        "Folder": run.location,
        "Problem": run.problem,
    }
