"""The section that compares methods across tasks, with stratified bootstrap intervals (Agarwal et al. 2021)."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from oppo_dist.errors import many
from oppo_dist.report import drawing, statistics
from oppo_dist.report.comparison import HUMAN_NORMALISED, Comparison, by_range, compare
from oppo_dist.report.page import Item, PageWarning, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import Interval, Scores, bootstrap
from oppo_dist.report.tables import Cell, Rivals
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.wording import abbreviate_range, listing

_STATISTICS = {
    "Interquartile mean": statistics.interquartile_mean,
    "Median": statistics.median,
    "Mean": statistics.mean,
}
_INTERVALS = f"{statistics.CONFIDENCE:.0%} stratified bootstrap intervals"
_BAND_RESAMPLES = 1000
_BAND_POINTS = 40
_MOST_PAIRED = 12
"""With more methods than this, each is compared with the baseline only."""


class _Band(NamedTuple):
    """A curve with its confidence interval."""

    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def section(results: Results) -> Iterator[Item]:
    raw = compare(results.methods, results.timelines)
    if raw is None or len(raw.runs) == len(raw.tasks) == 1:
        return
    for sentence in raw.left_out:
        yield PageWarning(f"Aggregates: {sentence}")
    with_range = [task for task in raw.tasks if task in results.ranges]
    without_range = listing(task.title for task in raw.tasks if task not in with_range)
    cause = f"for want of a range of scores, which --score-range gives: {without_range}."
    if len(raw.tasks) == 1:
        yield from _final_scores(results, raw, raw.normalisation.definition)
    elif len(with_range) < 2:
        yield PageWarning(f"Aggregates: No score is averaged over tasks, {cause}")
    else:
        normalised = replace(raw, tasks=with_range, normalisation=by_range(results.ranges, with_range))
        note = normalised.normalisation.definition
        if without_range:
            note += f" Left out of the normalised scores, {cause}"
            yield PageWarning(f"Aggregates: Left out of the normalised scores, {cause}")
        yield from _final_scores(results, normalised, note)
        yield _normalised_curves(results, normalised, note)
    if len(raw.runs) > 1:
        yield from _probabilities(results, raw)


def _final_scores(results: Results, comparison: Comparison, note: str) -> Iterator[Item]:
    """Yield each of `_STATISTICS` of the final scores, and their performance profiles."""
    finals = {method: comparison.final_scores(method) for method in comparison.runs}
    score = comparison.normalisation.name.capitalize()
    unit = f"{score} {results.score_words()}, {_scope(comparison)}, with {_INTERVALS}"

    intervals: dict[str, dict[str, Interval]] = {name: {} for name in _STATISTICS}
    rows: list[list[Cell]] = []
    for method, scores in finals.items():
        for name, estimate in zip(_STATISTICS, bootstrap(_every_statistic, scores).T.tolist(), strict=True):
            intervals[name][method] = Interval(*estimate)
        rows.append([method, sum(map(len, scores)), *(intervals[name][method] for name in _STATISTICS)])
    title = "Aggregates of the final score"
    yield Plot("aggregates", title, f"{unit}. {note}", lambda: _interval_figure(results, intervals, score))
    yield Table("aggregates", title, unit, ["Method", "Runs", *_STATISTICS], rows, note, Rivals(2, are_rows=True))

    thresholds = _profile_thresholds(comparison)
    profile = partial(statistics.profile, thresholds=thresholds)
    profiles = {
        method: _Band(thresholds, *bootstrap(profile, scores, resamples=_BAND_RESAMPLES))
        for method, scores in finals.items()
    }
    yield Plot(
        name="profiles",
        title="Performance profiles",
        caption=f"The share of runs whose final score is above each threshold. {unit}.",
        draw=lambda: _band_figure(results, {"": profiles}, f"{score}, τ", "Share of runs above τ"),
    )


def _normalised_curves(results: Results, comparison: Comparison, note: str) -> Plot:
    """Return the plot of each of `_STATISTICS` against training time, bootstrapped at up to `_BAND_POINTS` points."""
    tasks = comparison.tasks
    time_axis = results.time_axis.shared_by(tasks)
    x = comparison.points / time_axis.frames_per_unit(tasks[0])
    visible = np.arange(len(x))[time_axis.visible(x)]
    bands: dict[str, dict[str, _Band]] = {name: {} for name in _STATISTICS}
    for method in comparison.runs:
        curves = comparison.curves(method)
        known = visible[~np.isnan(statistics.mean(curves)[visible])]
        evenly = np.linspace(0, len(known) - 1, min(len(known), _BAND_POINTS))
        chosen = known[np.unique(evenly.round().astype(int))]
        estimates = [
            bootstrap(_every_statistic, [task[at] for task in curves], resamples=_BAND_RESAMPLES) for at in chosen
        ]
        for name, band in zip(_STATISTICS, np.reshape(estimates, (-1, 3, len(_STATISTICS))).T, strict=True):
            bands[name][method] = _Band(x[chosen], *band)
    score = comparison.normalisation.name.capitalize()
    return Plot(
        name="normalised",
        title="Normalised curves",
        caption=f"{score} {results.score_words()}, over {many(len(tasks), 'task')}, with {_INTERVALS}. {note}",
        draw=lambda: _band_figure(results, bands, time_axis.label(tasks), score, time_axis),
    )


def _probabilities(results: Results, comparison: Comparison) -> Iterator[Item]:
    """Yield the probabilities that one method beats another. They need no range of scores, so every task counts."""
    finals = {method: comparison.final_scores(method) for method in comparison.runs}
    baseline = results.baseline if results.baseline in finals else next(iter(finals))
    others = [method for method in finals if method != baseline]
    pairs = [(method, baseline) for method in others]
    if len(finals) <= _MOST_PAIRED:
        pairs += itertools.combinations(others, 2)
    chances = {
        (one, other): Interval(*bootstrap(statistics.probability_of_improvement, finals[one], finals[other]).tolist())
        for one, other in pairs
    }
    title = "Probability of improvement"
    unit = (
        f"The probability that a run's raw score {results.score_words()} beats that of a run of the other method in "
        f"the same task, ties counting a half, {_scope(comparison)}, with {_INTERVALS}"
    )
    shown = {f"Against {baseline}": {method: chances[method, baseline] for method in others}}
    yield Plot("probability", title, f"{unit}.", lambda: _interval_figure(results, shown, title, is_probability=True))
    rows: list[list[Cell]] = [[*pair, chance] for pair, chance in chances.items()]
    yield Table("probability", title, unit, ["Method", "Against", "Probability"], rows, decimals=3)


def _every_statistic(scores: Scores) -> np.ndarray:
    """Return all of `_STATISTICS` along a last axis, so that one bootstrap serves them all."""
    return np.stack([statistic(scores) for statistic in _STATISTICS.values()], axis=-1)


def _scope(comparison: Comparison) -> str:
    """Say when and where the methods are compared, as in `at 10M frames, over 3 tasks`."""
    tasks = comparison.tasks
    where = f"over {len(tasks)} tasks" if len(tasks) > 1 else f"in {tasks[0].title}"
    return f"at {abbreviate_range([comparison.timelines[task].final for task in tasks])} frames, {where}"


def _profile_thresholds(comparison: Comparison) -> np.ndarray:
    """Return a profile's x axis. It stops at 8 × human, or a few tasks would squeeze the rest into a corner."""
    scores = np.concatenate([task for method in comparison.runs for task in comparison.final_scores(method)])
    if comparison.normalisation.name == HUMAN_NORMALISED and scores.min() < 8 and scores.max() > 0:
        scores = scores.clip(-0.5, 8)
    margin = 0.02 * np.ptp(scores) or 1
    return np.linspace(scores.min() - margin, scores.max() + margin, 161)


def _interval_figure(
    results: Results, shown: Mapping[str, Mapping[str, Interval]], x_label: str, is_probability: bool = False
) -> Figure:
    """Draw a panel for each title, with an interval for each method."""
    methods = list(next(iter(shown.values())))
    size = drawing.GIVEN_SIZE.get()
    # Panels that would be narrower than 1.4 inches are put one above another, if the height is free.
    is_stacked = size and not size.height and size.width < 1.4 * len(shown)
    rows, columns = (len(shown), 1) if is_stacked else (1, len(shown))
    if size:
        labels = [drawing.wrap_to_inches(method, 0.35 * size.width) for method in methods]
        short_titles = ("IQM" if title == "Interquartile mean" else title for title in shown)
        titles = [drawing.wrap_to_inches(title, 0.65 * size.width / columns) for title in short_titles]
    else:
        labels = [drawing.wrap(method) for method in methods]
        titles = [drawing.wrap(title, 36) for title in shown]
    label_width = 0.085 * max(len(line) for label in labels for line in label.splitlines() or [""])
    width = label_width + (5.0 if len(shown) == 1 else 2.9 * len(shown))
    height = 1.0 + 0.17 * (drawing.most_lines(titles) - 1) + (0.2 + 0.16 * drawing.most_lines(labels)) * len(methods)
    figure = drawing.new_figure(width, rows * height - 0.6 * (rows - 1))
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, title, intervals in zip(axes, titles, shown.values(), strict=True):
        for row, (method, (value, low, high)) in enumerate(intervals.items()):
            colour = results.styles[method]["color"]
            panel.plot([low, high], [row, row], color=colour, linewidth=11, alpha=0.45, solid_capstyle="butt")
            panel.plot(value, row, color=colour, marker="|", markersize=14, markeredgewidth=2.2)
        if is_probability:
            panel.axvline(0.5, **drawing.REFERENCE_LINE)
            panel.set_xlim(-0.02, 1.02)
        drawing.short_ticks(panel.xaxis, 4 if len(shown) > 1 else 5)
        panel.set_title(title)
        panel.tick_params(axis="y", length=0)
    drawing.label_rows(axes[0], labels)
    axes[-1 if is_stacked else columns // 2].set_xlabel(x_label)
    return figure


def _band_figure(
    results: Results,
    shown: Mapping[str, Mapping[str, _Band]],
    x_label: str,
    y_label: str,
    time_axis: TimeAxis | None = None,
) -> Figure:
    """Draw a panel for each title, with a line and its confidence band for each method."""
    styles = {method: results.styles[method] for method in next(iter(shown.values()))}
    figure, axes = drawing.panels(list(shown))
    for panel, bands in zip(axes, shown.values(), strict=True):
        for method, band in bands.items():
            panel.fill_between(band.x, band.low, band.high, color=styles[method]["color"], alpha=0.15, linewidth=0)
            panel.plot(band.x, band.value, linewidth=1.5, marker="o" if len(band.x) == 1 else "", **styles[method])
        if time_axis:
            time_axis.apply(panel, max(band.x.max(initial=1) for band in bands.values()))
        else:
            panel.margins(x=0)
            drawing.short_ticks(panel.xaxis, 9)
        drawing.short_ticks(panel.yaxis, 6)
    return drawing.label_figure(figure, x_label, y_label, styles)
