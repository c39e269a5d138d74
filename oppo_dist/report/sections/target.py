"""This section shows how long each seed took to reach the score that `--target` gives, and to keep it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from oppo_dist.report.curve_panels import score_words
from oppo_dist.report.digest import Digest, Timeline
from oppo_dist.report.drawing import LineStyle, add_legend, panels, short_ticks
from oppo_dist.report.grid_axis import value_places, value_ticks
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.tasks import ReportedTask, series_of
from oppo_dist.report.waits import CENSORED, FOUND, MEDIAN_NOTE, Waits, waits_figure
from oppo_dist.report.wording import MISSING, setting, short

_ABOVE: LineStyle = CENSORED | {"marker": "^"}


class _Panel(NamedTuple):
    """The waits against one setting, which is a key of a grid or what tells some tasks apart."""

    title: str
    key: str
    methods: dict[str, list[tuple[Any, list[Digest]]]]  # For each method, each value of the key with its runs.


def section(results: Results) -> Section:
    tasks = [task for task in results.timelines if task in results.targets]
    if not tasks:
        return Section("", [])
    score = score_words(results, (results.timelines[task] for task in tasks))
    rule = f"A seed has reached the target once its score {score} stays at or above it, up to the final frame."
    waits = {
        task: {method: _waits(results, runs) for method in results.methods if (runs := results.runs(method, task))}
        for task in tasks
    }
    caption = f"{rule} Each dot is a seed, and an open arrow one that has not. The bar is the Kaplan-Meier median."
    draw = partial(waits_figure, results, {task: own for task, own in waits.items() if own}, "the target", "Reached it")
    plots = [Plot("target", "Time to the target", caption, draw)] if any(waits.values()) else []
    return Section("Target", [*plots, *_setting_plots(results, tasks, rule), _table(results, tasks, rule)])


def settled(scores: np.ndarray, target: float) -> int:
    """Return the index from which the scores stay at or above the target, or their number if the last is not."""
    below = np.flatnonzero(~(scores >= target))  # A missing score counts as below.
    return int(below[-1]) + 1 if len(below) else 0


def _waits(results: Results, runs: Sequence[Digest], unit: str = "frames") -> Waits:
    task = runs[0].run.task
    pairs = [_wait(run, results.timelines[task], results.targets[task], unit) for run in runs]
    return Waits(*map(np.array, zip(*pairs, strict=True)))


def _wait(digest: Digest, timeline: Timeline, target: float, unit: str) -> tuple[float, bool]:
    """Return the frames or episodes until the run reached the target, or else those watched, and whether it did."""
    end = min(digest.run.reach, timeline.final)
    watched = int(timeline.points.searchsorted(end, "right"))
    if not watched:
        return end if unit == "frames" else digest.episodes, False
    index = settled(digest.curves["score"][:watched], target)
    return (timeline.points if unit == "frames" else digest.curves[unit])[min(index, watched - 1)], index < watched


def _points(results: Results, method: str, task: ReportedTask) -> list[list[Digest]]:
    """Return the method's runs in the task, by the point of its grid and in the order of their seeds."""
    points = defaultdict(list)
    for digest in results.digests:
        if (digest.run.method, digest.run.task) == (method, task):
            points[digest.run.point].append(digest)
    return [sorted(runs, key=lambda digest: digest.run.seed) for runs in points.values()]


def _table(results: Results, tasks: list[ReportedTask], rule: str) -> Table:
    rows: list[list[Cell]] = []
    has_grid = any(run.grid for run in results.sources.runs)
    for task in tasks:
        for runs in (runs for method in results.methods for runs in _points(results, method, task)):
            run, frames = runs[0].run, _waits(results, runs)
            episodes = None if runs[0].is_from_file else _waits(results, runs, "episodes").summary
            seeds = ", ".join(short(time) if found else MISSING for time, found in zip(*frames, strict=True))
            row: list[Cell] = [task.title, results.targets[task], run.method, *([run.point] if has_grid else [])]
            rows.append([*row, frames.summary, episodes, seeds])
    header = ["Task", "Target", "Method", *(["Point"] if has_grid else []), "Frames", "Episodes", "Frames by seed"]
    unit = "Frames and training episodes until the target: the median over seeds (those that reached it, of all)"
    return Table("target", "Time to the target", unit, header, rows, f"{rule} {MEDIAN_NOTE}")


def _setting_plots(results: Results, tasks: list[ReportedTask], rule: str) -> Iterator[Plot]:
    shown = [panel for panel in (*_task_panels(results, tasks), *_grid_panels(results, tasks)) if panel.methods]
    caption = (
        f"{rule} Each dot is a seed, and an open arrow one that has not. A line joins the Kaplan-Meier medians. "
        "Any other key of a grid has its winning value."
    )
    for unit in ("frames", "episodes") if shown else ():
        title = f"{unit.capitalize()} to the target, by setting"
        yield Plot(f"target_{unit}", title, caption, partial(_setting_figure, results, shown, unit))


def _task_panels(results: Results, tasks: list[ReportedTask]) -> Iterator[_Panel]:
    """Yield a panel for each series of tasks, such as Deep Sea's sizes. Each task has its own place on the axis."""
    for series in series_of(tasks):
        methods = {
            method: [(task.shown_settings[series.key], own[task]) for task in series.tasks if task in own]
            for method, own in results.methods.items()
            if method in results.own_methods and own.keys() & series.tasks
        }
        yield _Panel(series.title, series.key, methods)


def _grid_panels(results: Results, tasks: list[ReportedTask]) -> Iterator[_Panel]:
    """Yield a panel for each task and each key of the methods' grids."""
    keys = dict.fromkeys(key for tuning in results.tunings.values() for key in tuning.winner.grid)
    for task, key in itertools.product(tasks, keys):
        methods = {}
        for method, tuning in results.tunings.items():
            if key in (winner := tuning.winner.grid):
                points = [(runs[0].run.grid, runs) for runs in _points(results, method, task)]
                if line := [(grid[key], runs) for grid, runs in points if grid | {key: winner[key]} == winner]:
                    methods[method] = line
        yield _Panel(task.title, key, methods)


def _setting_figure(results: Results, shown: list[_Panel], unit: str) -> Figure:
    figure, axes = panels([own.title for own in shown])
    for panel, own in zip(axes, shown, strict=True):
        _draw(panel, results, own, unit)
    figure.supylabel(f"{unit.capitalize()} to the target")
    styles = {method: style for method, style in results.styles.items() if any(method in own.methods for own in shown)}
    styles["Not by then"] = _ABOVE | {"color": "0.3"}
    add_legend(figure, {name: Line2D([], [], **style) for name, style in styles.items()})
    return figure


def _draw(panel: Axes, results: Results, shown: _Panel, unit: str) -> None:
    """Space the key's values evenly, and set the methods a little apart so that equal waits do not hide each other."""
    methods = shown.methods
    places = value_places(value for own in methods.values() for value, _ in own)
    for number, (method, own) in enumerate(methods.items()):
        style = results.styles[method]
        offset = (number - (len(methods) - 1) / 2) * min(0.4 / len(methods), 0.08)
        by_place = {places[setting(value)] + offset: runs for value, runs in own}
        waits = {x: _waits(results, by_place[x], unit) for x in sorted(by_place)}
        for x, (times, found) in waits.items():
            panel.plot([x] * found.sum(), times[found], color=style["color"], **FOUND)
            panel.plot([x] * (~found).sum(), times[~found], color=style["color"], **_ABOVE)
        panel.plot(list(waits), [each.summary.median for each in waits.values()], linewidth=1.6, **style)
    value_ticks(panel, shown.key, list(places))
    panel.set_ylim(bottom=0)
    short_ticks(panel.yaxis, 6)
