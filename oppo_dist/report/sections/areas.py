"""This section shows each method's gain over the baseline in area under the curve, as in Taïga et al.'s figure 3."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullLocator

from oppo_dist.report.curve_panels import score_words
from oppo_dist.report.drawing import (
    add_legend,
    given_size,
    label_axes,
    new_figure,
    panels,
    short_ticks,
    wrapped,
    wrapped_to,
)
from oppo_dist.report.parts import Cell, Gain, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.scales import HUMAN, ScoreRange
from oppo_dist.report.statistics import Spread, improvement, spread
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import short
from oppo_dist.study.game_sets import taxonomy_class

_DEFINITION = (
    "A and B are the areas under the mean learning curves of the method and the baseline, as their mean heights. "
    "The improvement is 100 × (A − B) / |B| percent, or the difference A − B on a task where B is about 0"
)
_SMALLEST_SHARE_OF_AREA = 0.1
_SMALLEST_SHARE_OF_RANGE = 0.05
_CLASSES = {
    "human-optimal": ("Easy: human optimal", "#4393c3"),
    "score-exploit": ("Easy: score exploit", "#1b9e77"),
    "dense-reward": ("Hard: dense reward", "#f4a340"),
    "sparse-reward": ("Hard: sparse reward", "#d6301f"),
    "montezuma_revenge": ("Montezuma's Revenge", "#7b3294"),
    None: ("Not classified", "#aaaaaa"),
}
_LINEAR_PERCENT = 100
_PAGE_INCHES = 11.6


class _Bar(NamedTuple):
    percent: float
    name: str
    task: ReportedTask


def section(results: Results) -> Section:
    baseline = results.baseline
    areas = {task: _areas(results, task) for task in results.timelines}
    areas = {task: own for task, own in areas.items() if baseline in own and len(own) > 1}
    if not areas:
        return Section("", [], list(_isolated_baseline(results)))
    gains = {task: _gains(own, baseline, results.ranges.get(task)) for task, own in areas.items()}
    methods = [method for method in results.methods if any(method in own for own in gains.values())]

    rows: list[list[Cell]] = []
    for task, own in gains.items():
        head = task.title, taxonomy_class(task.env) or "", results.timelines[task].final, areas[task][baseline].mean
        rows.append([*head, *map(own.get, methods)])
    title = f"Improvement in area under the curve over {baseline}"
    unit = (
        f"Improvement over {baseline} in the area under the curve of raw score {score_words(results)}: in percent, or "
        "as a difference where the baseline's area is about 0. An area is given as its curve's mean height"
    )
    header = ["Task", "Class", "Frames", "Baseline's area", *methods]
    table = Table("improvement", title, unit, header, rows, f"{_DEFINITION}.")
    return Section("Area under the curve", [*_plots(results, gains, methods), table])


def _areas(results: Results, task: ReportedTask) -> dict[str, Spread]:
    """Return the area of each method that has one on the task."""
    areas = {method: spread([run.area for run in results.runs(method, task)]) for method in results.methods}
    return {method: area for method, area in areas.items() if area.seeds}


def _isolated_baseline(results: Results) -> Iterator[str]:
    """Warn if the baseline cannot be compared with any method. Final scores alone, which have no area, can be."""
    scored = {
        method: {task for task, runs in tasks.items() if any(run.counts for run in runs)}
        for method, tasks in results.methods.items()
    }
    of_baseline = scored.pop(results.baseline, set())
    if scored and not any(tasks & of_baseline for tasks in scored.values()):
        yield f"The baseline, {results.baseline}, has no score on a task on which another method has one."


def _gains(areas: Mapping[str, Spread], baseline: str, score_range: ScoreRange | None) -> dict[str, Gain]:
    """Return each other method's gain on one task. It has no percent if the baseline's area is about 0."""
    base = areas[baseline]
    # An area is about 0 if it is within its seeds' noise, or small beside another's or beside what the task pays.
    about_zero = [np.nan_to_num(base.sd), _SMALLEST_SHARE_OF_AREA * max(abs(area.mean) for area in areas.values())]
    if score_range and score_range.source != HUMAN:  # A human's score is no bound, and may dwarf every agent's.
        about_zero.append(_SMALLEST_SHARE_OF_RANGE * (score_range.high - score_range.low))
    has_ratio = abs(base.mean) > max(about_zero)
    return {
        method: Gain(improvement(area.mean, base.mean) if has_ratio else math.nan, area.mean - base.mean)
        for method, area in areas.items()
        if method != baseline
    }


def _plots(results: Results, gains: Mapping[ReportedTask, dict[str, Gain]], methods: list[str]) -> Iterator[Plot]:
    """Yield a figure of the percents and one of the differences. Each task is in one of them."""
    baseline = results.baseline
    without_ratio = {task: own for task, own in gains.items() if any(math.isnan(gain.percent) for gain in own.values())}
    with_ratio = {task: own for task, own in gains.items() if task not in without_ratio}
    names = {task: task.title + (" ★" if task.is_tuned_on else "") for task in gains}

    def caption(text: str, tasks: Iterable[ReportedTask]) -> str:
        star = " A star marks a task that the methods were tuned on." if any(task.is_tuned_on for task in tasks) else ""
        return f"{_DEFINITION}. {text}{star}"

    if with_ratio:
        percents = {
            method: {task: own[method].percent for task, own in with_ratio.items() if method in own}
            for method in methods
            if any(method in own for own in with_ratio.values())
        }
        text = "Colours follow the taxonomy of Bellemare et al. 2016."
        text += " The figure of differences has the other tasks." if without_ratio else ""
        draw = partial(_percent_figure, percents, baseline, {task: names[task] for task in with_ratio})
        yield Plot(
            "improvement", f"Improvement in area under the curve over {baseline}", caption(text, with_ratio), draw
        )
    if without_ratio:
        text = "These are the tasks where B is about 0. Each panel is in its own task's raw score."
        draw = partial(_difference_figure, results, {names[task]: own for task, own in without_ratio.items()})
        yield Plot(
            "difference", f"Difference in area under the curve from {baseline}", caption(text, without_ratio), draw
        )


def _difference_figure(results: Results, gains: Mapping[str, Mapping[str, Gain]]) -> Figure:
    """Draw a panel for each task's title, with a bar for each method."""
    methods = [method for method in results.methods if any(method in own for own in gains.values())]
    colours = {method: results.styles[method]["color"] for method in methods}
    figure, axes = panels(list(gains))
    for panel, own in zip(axes, gains.values(), strict=True):
        for method, gain in own.items():
            panel.bar(methods.index(method), gain.difference, color=colours[method])
        margin = max(0.7, (4 - len(methods)) / 2)
        panel.set(xlim=(-margin, len(methods) - 1 + margin), xticks=[])
        panel.axhline(0, color="black", linewidth=0.8)
        short_ticks(panel.yaxis, 6)
    label_axes(figure, f"Baseline: {results.baseline}", "Difference in area")
    add_legend(figure, {method: Patch(color=colour) for method, colour in colours.items()})
    return figure


def _percent_figure(
    percents: Mapping[str, Mapping[ReportedTask, float]], baseline: str, names: Mapping[ReportedTask, str]
) -> Figure:
    """Draw each method's percent in each task as sorted bars, coloured by the task's class in the taxonomy.

    Each method has its own panel, except that a few methods in a single task share one.
    """
    if is_one_panel := len(names) == 1 and len(percents) <= 8:
        ((task, title),) = names.items()
        shown = {title: [_Bar(own[task], wrapped(method, 14), task) for method, own in percents.items()]}
        least_width = 1.3 * len(percents) + 1
        names_height = 0.16 * max(bar.name.count("\n") + 1 for bar in shown[title])
    else:
        shown = {method: [_Bar(own[task], names[task], task) for task in own] for method, own in percents.items()}
        least_width = max(0.18 * len(names) + 0.8, min(0.13 * max(map(len, shown)), 3.8), 2.3)
        names_height = 0.075 * max(map(len, names.values()))
    size = given_size()
    page = 1.5 * size.width if size else _PAGE_INCHES  # A figure of a given size may shrink its text.
    rows = math.ceil(len(shown) / max(1, int(page / least_width)))
    columns = math.ceil(len(shown) / rows)
    width = size.width / columns if size else max(least_width, 7 / columns)
    titles = [wrapped_to(title, 0.6 * width) for title in shown]
    height = (1.4 if size else 2.3) + 0.17 * max(title.count("\n") for title in titles) + names_height
    figure = new_figure(width * columns, height * rows + 0.4)
    grid = figure.add_gridspec(rows, columns)

    finite = [0, *(bar.percent for bars in shown.values() for bar in bars)]
    for number, (title, bars) in enumerate(zip(titles, shown.values(), strict=True)):
        panel = figure.add_subplot(grid[number])
        panel.set_title(title, fontweight="bold")
        _set_scale(panel, min(finite), max(finite))
        _draw(panel, sorted(bars, key=lambda bar: (bar.percent, bar.name)), rotation=0 if is_one_panel else 90)
    scale = f". The scale is logarithmic past ±{_LINEAR_PERCENT}%." if panel.get_yscale() == "symlog" else ""
    label_axes(figure, f"Baseline: {baseline}{scale}", "Improvement in area (%)")
    if (classes := set(map(_class, names))) != {None}:
        add_legend(figure, {name: Patch(color=colour) for key, (name, colour) in _CLASSES.items() if key in classes})
    return figure


def _set_scale(panel: Axes, least: float, most: float) -> None:
    """Set the y axis, which is the same in every panel. It turns logarithmic where one task would flatten the rest."""
    extent = max(-least, most, 1.0)
    if extent > 3 * _LINEAR_PERCENT:
        decades = math.log10(extent / _LINEAR_PERCENT)
        panel.set_yscale("symlog", linthresh=_LINEAR_PERCENT, linscale=max(0.8, decades / 2))
        powers = [100 * 10**power for power in range(0, math.ceil(decades) + 1, math.ceil(decades / 3))]
        sizes = powers + ([50, 300] if decades < 1 else [])
        panel.set_yticks([0, *(sign * size for size in sizes for sign in (-1, 1))])
        panel.yaxis.set_minor_locator(NullLocator())
    panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value).replace("-", "−")))
    room = 0.3 * min(extent, _LINEAR_PERCENT)
    panel.set_ylim(min(1.3 * least, -room), max(1.3 * most, room))


def _draw(panel: Axes, bars: list[_Bar], rotation: int) -> None:
    panel.bar(range(len(bars)), [bar.percent for bar in bars], color=[_CLASSES[_class(bar.task)][1] for bar in bars])
    margin = max(0.7, (4 - len(bars)) / 2)
    panel.set_xlim(-margin, len(bars) - 1 + margin)
    panel.set_xticks(
        range(len(bars)), [bar.name for bar in bars], rotation=rotation, fontsize=0.94 * rcParams["font.size"]
    )
    panel.axhline(0, color="black", linewidth=0.8)
    panel.grid(visible=False, axis="x")


def _class(task: ReportedTask) -> str | None:
    return task.env if task.env in _CLASSES else taxonomy_class(task.env)
