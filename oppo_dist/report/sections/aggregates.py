"""This section compares the methods across tasks, with stratified bootstrap intervals (Agarwal et al. 2021)."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from oppo_dist.errors import many
from oppo_dist.report import statistics
from oppo_dist.report.curve_panels import score_words
from oppo_dist.report.drawing import (
    LineStyle,
    given_size,
    label_figure,
    new_figure,
    panels,
    short_ticks,
    wrapped,
    wrapped_to,
)
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.pool import Pool, pool_of
from oppo_dist.report.results import Results
from oppo_dist.report.scales import RangeScale, RawScale, Scale
from oppo_dist.report.statistics import Interval, Scores, bootstrap
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.wording import listing, short_range

_STATISTICS = {
    "Interquartile mean": statistics.interquartile_mean,
    "Median": statistics.median,
    "Mean": statistics.mean,
}
_SHORT_TITLES = {"Interquartile mean": "IQM"}
_INTERVALS = f"{statistics.CONFIDENCE:.0%} stratified bootstrap intervals"
_BAND_RESAMPLES, _BAND_POINTS = 1000, 40
_LEAST_INCHES = 1.4
"""Panels of intervals that would be narrower than this are put one above another, if the height is free."""
_MOST_PAIRED = 12
"""With more methods than this, each is compared with the baseline only."""


class Band(NamedTuple):
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def section(results: Results) -> Section:
    pool = pool_of(results.methods, results.timelines)
    if pool is None or len(pool.runs) == len(pool.tasks) == 1:
        return Section("", [])
    warnings = list(pool.left_out)
    parts: list[Plot | Table] = []
    ranges = {task: results.ranges[task] for task in pool.tasks if task in results.ranges}
    if len(pool.tasks) == 1:
        parts += _summaries(results, pool, RawScale())
    else:
        without = listing(task.title for task in pool.tasks if task not in ranges)
        lack = f"for want of a range of scores, which --score-range gives: {without}."
        if len(ranges) > 1:
            left_out = f"Left out of the normalised scores, {lack}" if without else ""
            parts += _summaries(results, pool.on(list(ranges)), RangeScale(ranges), left_out)
            warnings += [left_out] if without else []
        else:
            warnings.append(f"No score is averaged over tasks, {lack}")
    parts += _probabilities(results, pool)
    return Section("Across tasks and seeds", parts, [f"Aggregates: {sentence}" for sentence in warnings])


def _summaries(results: Results, pool: Pool, scale: Scale, left_out: str = "") -> Iterator[Plot | Table]:
    styles = results.styles
    tasks = pool.tasks
    finals = {method: pool.finals(method, scale) for method in pool.runs}
    name = scale.name.capitalize()
    unit = f"{name} {score_words(results)}, {_scope(pool)}, with {_INTERVALS}"
    note = f"{scale.definition} {left_out}".strip()

    estimates = {method: list(map(Interval._make, bootstrap(_all, own).T.tolist())) for method, own in finals.items()}
    titled = {title: {method: own[at] for method, own in estimates.items()} for at, title in enumerate(_STATISTICS)}
    title = "Aggregates of the final score"
    yield Plot("aggregates", title, f"{unit}. {note}", lambda: _interval_figure(titled, styles, name))
    rows: list[list[Cell]] = [[method, sum(map(len, finals[method])), *own] for method, own in estimates.items()]
    yield Table("aggregates", title, unit, ["Method", "Runs", *_STATISTICS], rows, note)

    is_human = isinstance(scale, RangeScale) and scale.is_human
    thresholds = _thresholds([task for own in finals.values() for task in own], is_human)
    profile = partial(statistics.profile, thresholds=thresholds)
    profiles = {
        method: Band(thresholds, *bootstrap(profile, own, resamples=_BAND_RESAMPLES)) for method, own in finals.items()
    }
    labels = f"{name}, τ", "Share of runs above τ"
    caption = f"The share of runs whose final score is above each threshold. {unit}."
    yield Plot("profiles", "Performance profiles", caption, lambda: _band_figure({"": profiles}, styles, *labels))

    if len(tasks) > 1:
        timelines = [pool.timelines[task] for task in tasks]
        axis = results.axis.shared_by(timelines)
        x = pool.points / axis.frames_per_unit(timelines[0])
        curves = {method: _curve_bands(pool.curves(method, scale), x, axis.in_view(x)) for method in pool.runs}
        shown = {title: {method: own[at] for method, own in curves.items()} for at, title in enumerate(_STATISTICS)}
        axes = axis.label(timelines), name
        caption = f"{name} {score_words(results)}, over {many(len(tasks), 'task')}, with {_INTERVALS}. {note}"
        yield Plot("normalised", "Normalised curves", caption, lambda: _band_figure(shown, styles, *axes, axis))


def _probabilities(results: Results, pool: Pool) -> Iterator[Plot | Table]:
    """Yield the probabilities that one method beats another. They need no scale, so every task of the pool counts."""
    baseline = results.baseline if results.baseline in pool.runs else next(iter(pool.runs))
    others = [method for method in pool.runs if method != baseline]
    pairs = [(method, baseline) for method in others]
    pairs += itertools.combinations(others, 2) if len(pool.runs) <= _MOST_PAIRED else []
    if not pairs:
        return
    raw = {method: pool.finals(method, RawScale()) for method in pool.runs}
    chances = {
        (first, second): Interval(*bootstrap(statistics.probability_of_improvement, raw[first], raw[second]).tolist())
        for first, second in pairs
    }
    title, styles = "Probability of improvement", results.styles
    unit = (
        f"The probability that a run's raw score {score_words(results)} beats that of a run of the other method in the "
        f"same task, ties counting a half, {_scope(pool)}, with {_INTERVALS}"
    )
    shown = {f"Against {baseline}": {method: chances[method, baseline] for method in others}}
    yield Plot("probability", title, f"{unit}.", lambda: _interval_figure(shown, styles, title, even=0.5))
    rows: list[list[Cell]] = [[*pair, chance] for pair, chance in chances.items()]
    yield Table("probability", title, unit, ["Method", "Against", "Probability"], rows)


def _all(scores: Scores) -> np.ndarray:
    return np.stack([statistic(scores) for statistic in _STATISTICS.values()], axis=-1)


def _scope(pool: Pool) -> str:
    at = short_range([pool.timelines[task].final for task in pool.tasks])
    where = f"over {len(pool.tasks)} tasks" if len(pool.tasks) > 1 else f"in {pool.tasks[0].title}"
    return f"at {at} frames, {where}"


def _thresholds(scores: Scores, is_human: bool) -> np.ndarray:
    """Return a profile's x axis. It stops at 8 × human, or a few tasks would squeeze the rest into a corner."""
    pooled = np.concatenate(scores)
    low, high = pooled.min(), pooled.max()
    if is_human and low < 8 and high > 0:
        low, high = max(low, -0.5), min(high, 8)
    margin = 0.02 * (high - low) or 1
    return np.linspace(low - margin, high + margin, 161)


def _curve_bands(whole_curves: Scores, x: np.ndarray, seen: slice) -> list[Band]:
    curves = [task[seen] for task in whole_curves]
    known = np.flatnonzero(~np.isnan(statistics.mean(curves)))
    chosen = known[np.unique(np.linspace(0, len(known) - 1, min(len(known), _BAND_POINTS)).round().astype(int))]
    estimates = [bootstrap(_all, [task[at] for task in curves], resamples=_BAND_RESAMPLES) for at in chosen]
    return [Band(x[seen][chosen], *own) for own in np.reshape(estimates, (-1, 3, len(_STATISTICS))).T]


def _interval_figure(
    shown: dict[str, dict[str, Interval]], styles: dict[str, LineStyle], unit: str, even: float | None = None
) -> Figure:
    """Draw a panel for each title, with an interval for each method. `even` marks where neither side is favoured."""
    methods = list(next(iter(shown.values())))
    size = given_size()
    is_stacked = bool(size and not size.height and size.width < _LEAST_INCHES * len(shown))
    rows, columns = (len(shown), 1) if is_stacked else (1, len(shown))
    if size:
        labels = [wrapped_to(method, 0.35 * size.width) for method in methods]
        titles = [wrapped_to(_SHORT_TITLES.get(title, title), 0.65 * size.width / columns) for title in shown]
    else:
        labels, titles = list(map(wrapped, methods)), [wrapped(title, 36) for title in shown]
    row_inches = 0.2 + 0.16 * max(label.count("\n") + 1 for label in labels)
    label_inches = 0.085 * max(len(line) for label in labels for line in label.splitlines() or [""])
    height = 1.0 + 0.17 * max(title.count("\n") for title in titles) + row_inches * len(methods)
    figure = new_figure(label_inches + (5.0 if len(shown) == 1 else 2.9 * len(shown)), rows * height - 0.6 * (rows - 1))
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, title, own in zip(axes, titles, shown.values(), strict=True):
        for row, (method, (value, low, high)) in enumerate(own.items()):
            colour = styles[method]["color"]
            panel.plot([low, high], [row, row], color=colour, linewidth=11, alpha=0.45, solid_capstyle="butt")
            panel.plot(value, row, color=colour, marker="|", markersize=14, markeredgewidth=2.2)
        if even is not None:
            panel.axvline(even, color="0.4", linestyle="--", linewidth=0.8)
            panel.set_xlim(-0.02, 1.02)
        short_ticks(panel.xaxis, 4 if len(shown) > 1 else 5)
        panel.set_title(title)
        panel.tick_params(axis="y", length=0)
    axes[0].set_yticks(range(len(methods)), labels)
    axes[0].set_ylim(len(methods) - 0.5, -0.5)
    axes[-1 if is_stacked else columns // 2].set_xlabel(unit)
    return figure


def _band_figure(
    shown: dict[str, dict[str, Band]],
    styles: dict[str, LineStyle],
    x_label: str,
    y_label: str,
    axis: TimeAxis | None = None,
) -> Figure:
    """Draw a panel for each title, with a line and its confidence band for each method. `axis` is for an x of time."""
    figure, axes = panels(list(shown))
    for panel, own in zip(axes, shown.values(), strict=True):
        for method, band in own.items():
            panel.fill_between(band.x, band.low, band.high, color=styles[method]["color"], alpha=0.15, linewidth=0)
            panel.plot(band.x, band.value, linewidth=1.5, marker="o" if len(band.x) == 1 else "", **styles[method])
        panel.margins(x=0)
        short_ticks(panel.xaxis, 5 if len(axes) > 1 else 9)
        if axis:
            axis.frame(panel, max(band.x.max(initial=1) for band in own.values()), 5)
        short_ticks(panel.yaxis, 6)
    return label_figure(figure, x_label, y_label, {method: styles[method] for method in next(iter(shown.values()))})
