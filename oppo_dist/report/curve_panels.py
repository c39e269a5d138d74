"""Curves are drawn against frames, with each seed thin and their mean bold in a band of one standard deviation."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from oppo_dist.report.choices import Limits
from oppo_dist.report.digest import COUNTS, Timeline
from oppo_dist.report.drawing import LineStyle, label_figure, panels, set_limits, short_ticks
from oppo_dist.report.results import Results
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import listing, short_range

BANDS = "Bold lines are means over seeds, bands are ± one standard deviation, and thin lines are single seeds."
LOG_BANDS = f"{BANDS} Means and deviations are those of the logarithms."


class Seeds(NamedTuple):
    """These are one method's curves in one panel."""

    frames: np.ndarray  # [points]
    values: np.ndarray  # [seeds, points]
    averaged: np.ndarray  # [seeds] Whether each seed is part of the mean. If none is, all are.


class CurvePanel(NamedTuple):
    title: str
    task: ReportedTask
    methods: Mapping[str, Seeds]
    is_count: bool = False
    limits: Limits = (None, None)


def curve_figure(
    results: Results, shown: Mapping[str, tuple[ReportedTask, str]], unit: str, logarithmic: bool = False
) -> Figure:
    """Draw every method's curves. `shown` maps each panel's title to its task and the name of its curve."""
    return panel_figure(results, [_panel(results, title, *own) for title, own in shown.items()], unit, logarithmic)


def panel_figure(results: Results, shown: list[CurvePanel], unit: str, logarithmic: bool = False) -> Figure:
    """Draw the panels. If `logarithmic`, so are the axis, the mean and the deviation, as a band could reach below 0."""
    figure, axes = panels([own.title for own in shown])
    styles, axis = results.styles, results.axis
    for panel, own in zip(axes, shown, strict=True):
        per_unit = axis.frames_per_unit(results.timelines[own.task])
        for method, seeds in own.methods.items():
            seen = axis.in_view(x := seeds.frames / per_unit)
            _draw(panel, x[seen], seeds.values[:, seen], seeds.averaged, styles[method], logarithmic)
        if not panel.dataLim.y0 <= panel.dataLim.y1:
            text = "no score yet" if axis.limits == (None, None) else "no score here"
            panel.text(0.5, 0.5, text, ha="center", transform=panel.transAxes)
        elif logarithmic:
            panel.set_yscale("log")
        elif own.is_count:
            panel.set_ylim(0, 1.05 * panel.dataLim.y1 + 1)
        elif panel.dataLim.height == 0:
            panel.set_ylim(panel.dataLim.y0 - 1, panel.dataLim.y0 + 1)
        set_limits(panel.yaxis, own.limits)
        axis.frame(panel, max(map(_end, own.methods.values())) / per_unit, 5 if len(axes) > 2 else 8)
        short_ticks(panel.yaxis, 6, whole=own.is_count)
        _hide_dots_out_of_view(panel)
    drawn = {method: style for method, style in styles.items() if any(method in own.methods for own in shown)}
    return label_figure(figure, axis.label(results.timelines[own.task] for own in shown), unit, drawn)


def _panel(results: Results, title: str, task: ReportedTask, name: str) -> CurvePanel:
    points, methods = results.timelines[task].points, {}
    for method in results.methods:
        if runs := [run for run in results.runs(method, task) if name in run.curves]:
            values = np.array([run.curves[name] for run in runs])
            methods[method] = Seeds(points, values, np.array([run.counts for run in runs]))
    return CurvePanel(
        title, task, methods, name in COUNTS, results.score_limits[task] if name == "score" else (None, None)
    )


def task_panels(results: Results, name: str) -> dict[str, tuple[ReportedTask, str]]:
    """Return the panels for `curve_figure`: one for each task in which a run has the curve of this name."""
    having = {
        task for tasks in results.methods.values() for task, runs in tasks.items() for run in runs if name in run.curves
    }
    return {task.title: (task, name) for task in results.timelines if task in having}


def window_words(timelines: Iterable[Timeline]) -> str:
    """Describe the averaging window for a caption, as in `the last 1M frames`."""
    windows = {timeline.window for timeline in timelines}
    return f"the last {short_range(windows)} frames" + ("" if len(windows) == 1 else " (by task)")


def score_words(results: Results, timelines: Iterable[Timeline] = ()) -> str:
    """Say which scores are meant, in words that follow `score`. With `timelines`, they name the window too."""
    window = f" of {window_words(timelines)}" if (timelines := list(timelines)) else ""
    ours = f"of {'the ' * bool(window)}training episodes{window}"
    if not results.file_methods:
        return ours
    return (
        f"{ours} (from files, as given: {listing(results.file_methods)})"
        if results.own_methods
        else "as the files give it"
    )


def _end(seeds: Seeds) -> int:
    """Return the frames at which the last of the curves ends."""
    known = seeds.frames[~np.isnan(seeds.values).all(axis=0)]
    return known[-1] if len(known) else seeds.frames[-1]


def _draw(
    panel: Axes, x: np.ndarray, seeds: np.ndarray, averaged: np.ndarray, style: LineStyle, logarithmic: bool
) -> None:
    values, back = seeds[averaged] if averaged.any() else seeds, np.exp if logarithmic else np.positive
    if logarithmic:
        values = np.log(np.where(values > 0, values, np.nan))
    centre = values.mean(axis=0)  # NaN unless every seed has a value, so the mean never jumps as one drops out.
    mean, colour = back(centre), style["color"]
    if len(values) > 1:
        sd = values.std(axis=0, ddof=1)
        panel.fill_between(x, back(centre - sd), back(centre + sd), color=colour, alpha=0.12, linewidth=0)
    if len(seeds) > 1:
        lines = [np.column_stack([x, curve]) for curve in seeds]
        panel.add_collection(LineCollection(lines, colors=colour, linewidths=0.45, alpha=0.45))
    is_dot = np.count_nonzero(~np.isnan(mean)) == 1
    panel.plot(x, mean, linewidth=1.6, zorder=3, marker="o" if is_dot else "", clip_on=not is_dot, **style)
    if len(seeds) > 1:
        for curve in seeds[np.count_nonzero(~np.isnan(seeds), axis=1) == 1]:  # A line of one point would not show.
            panel.plot(x, curve, marker=".", markersize=3, color=colour, alpha=0.6, clip_on=False)


def _hide_dots_out_of_view(panel: Axes) -> None:
    """A lone dot is not clipped, so that it shows whole on the panel's edge. One beyond the edge must not show."""
    for line in panel.lines:
        if not line.get_clip_on():
            line.set_visible(any(panel.viewLim.contains(x, y) for x, y in np.asarray(line.get_xydata())))
