"""Figures of curves against training time: each seed is thin, and their mean is bold in a band."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from oppo_dist.report.drawing import LineStyle, label_figure, panels, set_limits, short_ticks
from oppo_dist.report.evaluations import MeanEvaluation
from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.options import NO_LIMITS, Limits, ReportOptions
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import interpolate
from oppo_dist.report.tasks import ReportedTask

AxisKind = Literal["plain", "score", "count", "share", "ratio"]
"""What a y axis holds. An axis of scores follows `--ylim`, one of counts begins at 0 and has whole ticks, and one of
shares runs from 0 to 1. An axis of ratios is logarithmic, and so are its means and deviations, since an ordinary band
could reach below 0."""
_SHARE_LIMITS = (-0.03, 1.03)
_EPISODE_POINTS = 200  # The fewest points of a mean curve against episodes.


class SeedCurves(NamedTuple):
    """One method's curves in one panel."""

    x: np.ndarray  # [points] In the unit of the time axis.
    values: np.ndarray  # [seeds, points]
    is_averaged: np.ndarray  # [seeds] Whether each seed is part of the mean. If none is, all are.

    @property
    def averaged(self) -> np.ndarray:
        """The values of the seeds that are part of the mean."""
        return self.values[self.is_averaged] if self.is_averaged.any() else self.values


class CurvePanel(NamedTuple):
    """The curves of one task, by method."""

    title: str
    task: ReportedTask
    methods: Mapping[str, SeedCurves]


def line_words(results: Results) -> str:
    """Return the sentence of a caption that says what the lines and the bands are."""
    options = results.options
    parts = ["Bold lines are means over seeds", options.band.words]
    if options.seed_lines:
        parts.append("thin lines are single seeds")
    if results.time_axis.counts_episodes:
        parts.append("a mean ends with the seed that played the fewest episodes")
    return "; ".join(filter(None, parts)) + "."


def curve_panels(results: Results, name: str) -> list[CurvePanel]:
    """Return a panel for each task in which a run has the curve of this name in `LoadedRun.curves`."""
    needed = {name, "episodes"} if results.time_axis.counts_episodes else {name}
    return [
        CurvePanel(task.title, task, {method: run_curves(results, runs, name) for method, runs in by_method.items()})
        for task, by_method in results.by_task(lambda run: needed <= run.curves.keys()).items()
    ]


def run_curves(results: Results, runs: Sequence[LoadedRun], name: str) -> SeedCurves:
    """Return the curves of this name of one method's runs in one task."""
    task = runs[0].task
    is_averaged = np.array([run.has_final_score for run in runs])
    if not results.time_axis.counts_episodes:
        x = results.timelines[task].points / results.time_axis.frames_per_unit(task)
        return SeedCurves(x, np.array([run.curves[name] for run in runs]), is_averaged)
    seeds = []
    for run in runs:
        episodes = run.curves["episodes"]
        has_begun = episodes > 0  # It is also false past the run's end, where they are NaN.
        seeds.append((episodes[has_begun], run.curves[name][has_begun]))
    ends = [end for episodes, _ in seeds if len(episodes) for end in episodes[[0, -1]]] or [1]
    points = max(len(results.timelines[task].points), _EPISODE_POINTS)
    return _on_one_axis(np.union1d(np.linspace(min(ends), max(ends), points).round(), ends), seeds, is_averaged)


def evaluation_curves(results: Results, evaluations: Mapping[LoadedRun, Sequence[MeanEvaluation]]) -> SeedCurves:
    """Return one method's curves. Seeds may be evaluated at different times, so each is read wherever any was."""
    seeds = []
    for run, of_run in evaluations.items():
        if results.time_axis.counts_episodes:
            x = np.array([each.training_episodes for each in of_run])
        else:
            x = np.array([each.frames for each in of_run]) / results.time_axis.frames_per_unit(run.task)
        seeds.append((x, np.array([each.score for each in of_run])))
    is_averaged = np.array([run.frames >= results.timelines[run.task].final for run in evaluations])
    return _on_one_axis(np.unique(np.concatenate([x for x, _ in seeds])), seeds, is_averaged)


def curve_figure(
    results: Results, shown: Sequence[CurvePanel], y_label: str, kind: AxisKind = "plain", y_limits: Limits = NO_LIMITS
) -> Figure:
    """Draw the panels in a grid, under one legend."""
    figure, axes = panels([each.title for each in shown])
    for panel, (_, task, methods) in zip(axes, shown, strict=True):
        lines = [(seeds, results.styles[method]) for method, seeds in methods.items()]
        draw_curves(results, panel, lines, kind, results.y_limits.get(task, y_limits) if kind == "score" else y_limits)
    drawn = {method: results.styles[method] for method in results.methods_in([each.methods for each in shown])}
    return label_figure(figure, results.time_axis.label(each.task for each in shown), y_label, drawn)


def draw_curves(
    results: Results, panel: Axes, lines: Sequence[tuple[SeedCurves, LineStyle]], kind: AxisKind, y_limits: Limits
) -> None:
    """Draw the curves in one panel, and give it its ranges and its ticks."""
    time_axis = results.time_axis
    for seeds, style in lines:
        seen = time_axis.visible(seeds.x)
        _draw_seeds(panel, seeds._replace(x=seeds.x[seen], values=seeds.values[:, seen]), style, kind, results.options)
    _, lowest, _, highest = panel.dataLim.extents
    if not lowest <= highest:  # Nothing was drawn.
        text = "no score yet" if time_axis.limits == NO_LIMITS else "no score here"
        panel.text(0.5, 0.5, text, ha="center", transform=panel.transAxes)
    elif kind == "ratio":
        panel.set_yscale("log")
    elif kind == "count":
        panel.set_ylim(0, 1.05 * highest + 1)
    elif kind == "share":
        panel.set_ylim(*_SHARE_LIMITS)
    elif lowest == highest:
        margin = min(abs(lowest), 1) or 1  # A small constant, such as a learning rate, must not look like 0.
        panel.set_ylim(lowest - margin, lowest + margin)
    set_limits(panel.yaxis, y_limits)
    end = max(_end(seeds, results.options.seed_lines) for seeds, _ in lines)
    time_axis.apply(panel, end, 5 if len(panel.figure.axes) > 2 else 8)
    short_ticks(panel.yaxis, 6, whole=kind == "count")
    # A lone dot is not clipped, so that it shows whole on the panel's edge. One beyond the edge must not show.
    for dot in (line for line in panel.lines if not line.get_clip_on()):
        dot.set_visible(any(panel.viewLim.contains(*point) for point in np.asarray(dot.get_xydata())))


def _on_one_axis(x: np.ndarray, seeds: Sequence[tuple[np.ndarray, np.ndarray]], is_averaged: np.ndarray) -> SeedCurves:
    """Read each seed's values, which come with their own sorted times, off straight lines at `x`."""
    values = [interpolate(times, own, x) if len(times) else np.full(len(x), np.nan) for times, own in seeds]
    return SeedCurves(x, np.array(values), is_averaged)


def _end(seeds: SeedCurves, with_seed_lines: bool) -> float:
    """Return where the last of the lines ends. That is the mean, unless the seeds have lines of their own."""
    has_line = ~np.isnan(seeds.values).all(axis=0) if with_seed_lines else ~np.isnan(seeds.averaged).any(axis=0)
    known = seeds.x[has_line]
    return max(known[-1] if len(known) else seeds.x[-1], 1)


def _draw_seeds(panel: Axes, curves: SeedCurves, style: LineStyle, kind: AxisKind, options: ReportOptions) -> None:
    x, seeds, _ = curves
    colour = style["color"]
    values = curves.averaged
    to_axis = np.exp if kind == "ratio" else np.asarray
    if kind == "ratio":
        values = np.log(np.where(values > 0, values, np.nan))
    mean = values.mean(axis=0)  # NaN unless every seed has a value, so the mean never jumps as one drops out.
    if edges := options.band.edges(values):
        panel.fill_between(x, to_axis(edges[0]), to_axis(edges[1]), color=colour, alpha=0.12, linewidth=0)
    is_dot = np.count_nonzero(~np.isnan(mean)) == 1  # A line of one point would not show.
    bold: LineStyle = {"linewidth": 1.6, "zorder": 3, "marker": "o" if is_dot else "", "clip_on": not is_dot}
    panel.plot(x, to_axis(mean), **bold | style)
    if len(seeds) > 1 and options.seed_lines:
        lines = [np.column_stack([x, curve]) for curve in seeds]
        panel.add_collection(
            LineCollection(lines, colors=colour, linestyles=[style["linestyle"]], linewidths=0.45, alpha=0.45)
        )
        for curve in seeds[np.count_nonzero(~np.isnan(seeds), axis=1) == 1]:
            panel.plot(x, curve, marker=".", markersize=3, color=colour, alpha=0.6, clip_on=False)
