"""These parts show how long each seed took to find its first reward. A seed that found none is censored."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oppo_dist.report.parts import Cell, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.waits import MEDIAN_NOTE, Waits, waits_figure

_AT_ONCE = 0.01
"""A task without a map is drawn only if a seed went without a reward for more than this share of training."""


def parts(results: Results) -> Iterator[Plot | Table]:
    methods = results.own_methods
    waits = {task: own for task in results.timelines if (own := _waits(results, task))}
    if not waits:
        return
    title = "Frames to the first reward"
    what = "the first positive reward in training, or on the bandit tile the first goal"
    if sparse := {task: own for task, own in waits.items() if _is_worth_drawing(results, task, own)}:
        caption = (
            f"Each dot is a seed's wait for {what}. A seed that had none is an open arrow at the frame where it was "
            "last compared: its wait is longer, by an unknown amount. The bar is the Kaplan-Meier median, unless "
            "that lies past the frames compared. The numbers say how many seeds had a reward."
        )
        draw = partial(waits_figure, results, sparse, "the first reward", "Found a reward")
        yield Plot("first_reward", "Time to the first reward", caption, draw)
    rows: list[list[Cell]] = [
        [task.title, results.timelines[task].final, *(own[m].summary if m in own else None for m in methods)]
        for task, own in waits.items()
    ]
    unit = f"Frames until {what}: the median over seeds (those that had one, of all)"
    yield Table("first_reward", title, unit, ["Task", "Frames", *methods], rows, MEDIAN_NOTE)


def _waits(results: Results, task: ReportedTask) -> dict[str, Waits]:
    waits = {}
    for method in results.own_methods:
        if runs := results.runs(method, task):
            watched = np.minimum([digest.run.reach for digest in runs], results.timelines[task].final)
            first = np.array([digest.first_reward for digest in runs])
            waits[method] = Waits(np.minimum(first, watched), first <= watched)
    return waits


def _is_worth_drawing(results: Results, task: ReportedTask, waits: dict[str, Waits]) -> bool:
    has_map = any(digest.visits for method in waits for digest in results.runs(method, task))
    return has_map or max(own.times.max() for own in waits.values()) > _AT_ONCE * results.timelines[task].final
