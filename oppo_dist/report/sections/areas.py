"""The section on each method's gain over the baseline in area under the curve, as in Taïga et al.'s figure 3."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from oppo_dist.report import drawing
from oppo_dist.report.comparison import FROM_HUMAN, ScoreRange
from oppo_dist.report.page import Item, PageWarning, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import Gain, Spread, improvement, spread
from oppo_dist.report.tables import Cell, Rivals
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import abbreviate
from oppo_dist.study.game_sets import taxonomy_class

_DEFINITION = (
    "A and B are the areas under the mean learning curves of the method and the baseline, as their mean heights "
    "from the first frame at which all of the task's runs have a score. "
    "The improvement is 100 × (A − B) / |B| percent, or the difference A − B on a task where B is about 0."
)
_CLASSES = {
    "human-optimal": ("Easy: human optimal", "#4393c3"),
    "score-exploit": ("Easy: score exploit", "#1b9e77"),
    "dense-reward": ("Hard: dense reward", "#f4a340"),
    "sparse-reward": ("Hard: sparse reward", "#d6301f"),
    "montezuma_revenge": ("Montezuma's Revenge", "#7b3294"),
    None: ("Not classified", "#aaaaaa"),
}
"""The label and the colour of each class of games in the taxonomy of Bellemare et al. 2016."""
_LINEAR_PERCENT = 100
"""A logarithmic axis of percents is linear up to here."""

_Gains = dict[ReportedTask, dict[str, Gain]]  # By task and method.


class _Bar(NamedTuple):
    """One method's improvement in one task."""

    percent: float
    label: str
    colour: str


def section(results: Results) -> Iterator[Item]:
    baseline = results.baseline
    starts = {run.task: run.area_start for run in results.loaded if run.area_start}
    areas = {
        task: {method: spread([run.area for run in runs]) for method, runs in by_method.items()}
        for task, by_method in results.by_task(lambda run: not math.isnan(run.area)).items()
        if baseline in by_method and len(by_method) > 1
    }
    if not areas:
        # Final scores alone have no area and can still be compared, so they are no cause for the warning.
        scored = results.by_task(lambda run: run.has_final_score).values()
        if results.methods.keys() - {baseline} and not any(baseline in each and len(each) > 1 for each in scored):
            yield PageWarning(f"The baseline, {baseline}, has no score on a task on which another method has one.")
        return

    gains = {task: _gains(by_method, baseline, results.ranges.get(task)) for task, by_method in areas.items()}
    as_percent = {task: each for task, each in gains.items() if _has_percents(each.values())}
    as_difference = {task: each for task, each in gains.items() if task not in as_percent}
    title = f"Improvement in area under the curve over {baseline}"
    if as_percent:
        text = "Colours follow the taxonomy of Bellemare et al. 2016."
        if as_difference:
            text += " The figure of differences has the other tasks."
        yield Plot("improvement", title, _caption(text, as_percent), lambda: _percent_figure(results, as_percent))
    if as_difference:
        yield Plot(
            name="difference",
            title=f"Difference in area under the curve from {baseline}",
            caption=_caption(
                "These are the tasks where B is about 0. Each panel is in its own task's raw score.", as_difference
            ),
            draw=lambda: _difference_figure(results, as_difference),
        )

    methods = results.methods_in(gains.values())
    rows: list[list[Cell]] = [
        [
            task.title,
            taxonomy_class(task.env) or "",
            starts[task],
            results.timelines[task].final,
            areas[task][baseline].mean,
            *(gains[task].get(method) for method in methods),
        ]
        for task in gains
    ]
    unit = (
        f"Improvement over {baseline} in the area under the curve of raw score {results.score_words()}: in percent, or "
        "as a difference where the baseline's area is about 0. An area is given as its curve's mean height"
    )
    header = ["Task", "Class", "First frame", "Frames", "Baseline's area", *methods]
    yield Table("improvement", title, unit, header, rows, _DEFINITION, Rivals(first_column=5))


def _gains(areas: Mapping[str, Spread], baseline: str, score_range: ScoreRange | None) -> dict[str, Gain]:
    """Return each other method's gain on one task.

    A gain has no percent if the baseline's area is about 0. That is so if it is within its seeds' noise, within a tenth
    of the largest area, or within a twentieth of the task's range of scores.
    """
    base = areas[baseline]
    about_zero = max(np.nan_to_num(base.sd), 0.1 * max(abs(area.mean) for area in areas.values()))
    if score_range and score_range.source != FROM_HUMAN:  # A human's score is no bound, and may dwarf every agent's.
        about_zero = max(about_zero, 0.05 * (score_range.high - score_range.low))
    has_percent = abs(base.mean) > about_zero
    return {
        method: Gain(improvement(area.mean, base.mean) if has_percent else math.nan, area.mean - base.mean)
        for method, area in areas.items()
        if method != baseline
    }


def _has_percents(gains: Iterable[Gain]) -> bool:
    return not any(math.isnan(gain.percent) for gain in gains)


def _caption(text: str, tasks: Iterable[ReportedTask]) -> str:
    star = " A star marks a task that the methods were tuned on." if any(task.is_tuned_on for task in tasks) else ""
    return f"{_DEFINITION} {text}{star}"


def _starred(task: ReportedTask) -> str:
    return f"{task.title} ★" if task.is_tuned_on else task.title


def _difference_figure(results: Results, gains: _Gains) -> Figure:
    """Draw a panel for each task, with a bar for each method."""
    methods = results.methods_in(gains.values())
    colours = {method: results.styles[method]["color"] for method in methods}
    figure, axes = drawing.panels(list(map(_starred, gains)))
    for panel, by_method in zip(axes, gains.values(), strict=True):
        for method, gain in by_method.items():
            panel.bar(methods.index(method), gain.difference, color=colours[method])
        _frame_bars(panel, len(methods))
        panel.set_xticks([])
        drawing.short_ticks(panel.yaxis, 6)
    drawing.label_axes(figure, f"Baseline: {results.baseline}", "Difference in area")
    return drawing.add_legend(figure, {method: Patch(color=colour) for method, colour in colours.items()})


def _percent_figure(results: Results, gains: _Gains) -> Figure:
    """Draw each method's percent in each task as sorted bars, coloured by the task's class in the taxonomy.

    Each method has its own panel, except that a few methods in a single task share one.
    """
    methods = results.methods_in(gains.values())
    classes = {task: task.env if task.env in _CLASSES else taxonomy_class(task.env) for task in gains}
    is_one_panel = len(gains) == 1 and len(methods) <= 8
    shown: dict[str, list[_Bar]] = {}  # By the panel's title.
    for method in methods:
        for task in (task for task in gains if method in gains[task]):
            _, colour = _CLASSES[classes[task]]
            label = drawing.wrap(method, 14) if is_one_panel else _starred(task)
            title = _starred(task) if is_one_panel else method
            shown.setdefault(title, []).append(_Bar(gains[task][method].percent, label, colour))
    bars = [bar for of_panel in shown.values() for bar in of_panel]

    if is_one_panel:
        least_width = 1.3 * len(methods) + 1
        label_height = 0.16 * drawing.most_lines(bar.label for bar in bars)
    else:  # The labels are upright.
        least_width = max(0.18 * len(gains) + 0.8, min(0.13 * max(map(len, methods)), 3.8), 2.3)
        label_height = 0.075 * max(len(bar.label) for bar in bars)
    size = drawing.GIVEN_SIZE.get()
    page_width = 1.5 * size.width if size else 11.6  # A figure of a given size has smaller text, so more panels fit.
    rows = math.ceil(len(shown) / max(1, int(page_width / least_width)))
    columns = math.ceil(len(shown) / rows)
    width = size.width / columns if size else max(least_width, 7 / columns)
    titles = [drawing.wrap_to_inches(title, 0.6 * width) for title in shown]
    height = (1.4 if size else 2.3) + 0.17 * (drawing.most_lines(titles) - 1) + label_height
    figure = drawing.new_figure(width * columns, height * rows + 0.4)
    grid = figure.add_gridspec(rows, columns)

    for number, (title, of_panel) in enumerate(zip(titles, shown.values(), strict=True)):
        panel = figure.add_subplot(grid[number])
        panel.set_title(title, fontweight="bold")
        _percent_axis(panel, [0, *(bar.percent for bar in bars)])
        percents, labels, colours = zip(*sorted(of_panel), strict=True)
        panel.bar(range(len(labels)), percents, color=colours)
        _frame_bars(panel, len(labels))
        rotation = 0 if is_one_panel else 90
        panel.set_xticks(range(len(labels)), labels, rotation=rotation, fontsize=0.94 * rcParams["font.size"])
        panel.grid(visible=False, axis="x")
    scale = f". The scale is logarithmic past ±{_LINEAR_PERCENT}%." if panel.get_yscale() == "symlog" else ""
    drawing.label_axes(figure, f"Baseline: {results.baseline}{scale}", "Improvement in area (%)")
    keys = {label: Patch(color=colour) for name, (label, colour) in _CLASSES.items() if name in classes.values()}
    return drawing.add_legend(figure, keys) if any(classes.values()) else figure


def _percent_axis(panel: Axes, percents: list[float]) -> None:
    """Set the y axis to hold these percents. It turns logarithmic where one task would flatten the rest."""
    extent = max(*map(abs, percents), 1.0)
    if extent > 3 * _LINEAR_PERCENT:
        decades = math.log10(extent / _LINEAR_PERCENT)
        panel.set_yscale("symlog", linthresh=_LINEAR_PERCENT, linscale=max(0.8, decades / 2))
        powers = [100 * 10**power for power in range(0, math.ceil(decades) + 1, math.ceil(decades / 3))]
        ticks = powers + ([50, 300] if decades < 1 else [])
        panel.set_yticks([0, *(sign * tick for tick in ticks for sign in (-1, 1))])
        panel.yaxis.set_minor_locator(NullLocator())
    panel.yaxis.set_major_formatter(lambda value, _: abbreviate(value).replace("-", "−"))
    room = 0.3 * min(extent, _LINEAR_PERCENT)
    panel.set_ylim(min(1.3 * min(percents), -room), max(1.3 * max(percents), room))


def _frame_bars(panel: Axes, count: int) -> None:
    """Draw the line at 0, and leave such margins that a few bars do not grow wide."""
    margin = max(0.7, (4 - count) / 2)
    panel.set_xlim(-margin, count - 1 + margin)
    panel.axhline(0, color="black", linewidth=0.8)
