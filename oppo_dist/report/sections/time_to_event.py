"""How long each seed took to find its first reward, or to reach the score that `--target` gives and keep it.

A seed that had not got there when it was last seen is censored: its time is only known to be longer than that.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from oppo_dist.config.privacy import shareable_settings
from oppo_dist.config.task import Task
from oppo_dist.report import drawing
from oppo_dist.report.drawing import LineStyle
from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.page import Item, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.runs import group_by
from oppo_dist.report.statistics import MedianTime, censored_median
from oppo_dist.report.tables import Cell, Rivals
from oppo_dist.report.tasks import ReportedTask, reported_tasks
from oppo_dist.report.wording import MISSING, abbreviate, setting_text

_MEDIAN_NOTE = (
    "The median is Kaplan and Meier's: a seed that never got there counts as waiting longer than it was watched. "
    "It is ∞ if it lies past the frames compared."
)
_HAPPENED: LineStyle = {"marker": "o", "markersize": 4.5, "markeredgewidth": 0, "linestyle": "", "alpha": 0.8}
_CENSORED_RIGHT: LineStyle = {"marker": ">", "markersize": 5, "markerfacecolor": "white", "linestyle": ""}
_CENSORED_UP: LineStyle = _CENSORED_RIGHT | {"marker": "^"}
_MEDIAN: LineStyle = {"marker": "|", "markersize": 13, "markeredgewidth": 1.4, "linestyle": ""}


class _EventTimes(NamedTuple):
    """One method's seeds in one task."""

    times: np.ndarray  # When each seed got there, or else how far it was watched.
    happened: np.ndarray

    @property
    def summary(self) -> MedianTime:
        return MedianTime(censored_median(self.times, self.happened), int(self.happened.sum()), len(self.happened))


class _SettingPanel(NamedTuple):
    """A panel of times against one setting, which is a key of a grid or what tells some tasks apart."""

    title: str
    key: str
    methods: dict[str, list[tuple[Any, list[LoadedRun]]]]  # For each method, each value of the key with its runs.


def first_reward(results: Results) -> Iterator[Item]:
    """Yield the figure and the table of the frames until each seed's first reward."""
    what = "the first positive reward in training, or on the bandit tile the first goal"
    rows: list[list[Cell]] = []
    drawn = {}
    for task, by_method in results.by_task(lambda run: not run.csv).items():
        final = results.timelines[task].final
        times = {method: _first_reward_times(runs, final) for method, runs in by_method.items()}
        medians = [times[method].summary if method in times else None for method in results.trained_methods]
        rows.append([task.title, final, *medians])
        # A task without a map is drawn only if a seed went without a reward for over 1% of training.
        has_map = any(run.visits for runs in by_method.values() for run in runs)
        if has_map or max(seeds.times.max() for seeds in times.values()) > 0.01 * final:
            drawn[task] = times
    if drawn:
        yield Plot(
            name="first_reward",
            title="Time to the first reward",
            caption=f"Each dot is a seed's wait for {what}. A seed that had none is an open arrow at the frame where "
            "it was last compared: its wait is longer, by an unknown amount. The bar is the Kaplan-Meier median, "
            "unless that lies past the frames compared. The numbers say how many seeds had a reward.",
            draw=lambda: _seeds_figure(results, drawn, "the first reward", "Found a reward"),
        )
    if rows:
        unit = f"Frames until {what}: the median over seeds (those that had one, of all)"
        header = ["Task", "Frames", *results.trained_methods]
        yield Table("first_reward", "Frames to the first reward", unit, header, rows, _MEDIAN_NOTE, Rivals(2, "lower"))


def target(results: Results) -> Iterator[Item]:
    """Yield the figures and the table of the time until the target, for the tasks that have one."""
    tasks = [task for task in results.timelines if task in results.targets]
    if not tasks:
        return
    score = results.score_words(tasks)
    rule = f"A seed has reached the target once its score {score} stays at or above it, up to the final frame."
    dots = f"{rule} Each dot is a seed, and an open arrow one that has not."
    times = {
        task: {method: _target_times(results, runs, "frames") for method, runs in by_method.items()}
        for task, by_method in results.by_task(lambda run: run.task in tasks).items()
    }
    if times:
        draw = partial(_seeds_figure, results, times, "the target", "Reached it")
        yield Plot("target", "Time to the target", f"{dots} The bar is the Kaplan-Meier median.", draw)

    if shown := [panel for panel in (*_task_panels(results, tasks), *_grid_panels(results, tasks)) if panel.methods]:
        for unit in ("frames",) if results.are_searches else ("frames", "episodes"):
            yield Plot(
                name=f"target_{unit}",
                title=f"{unit.capitalize()} to the target, by setting",
                caption=f"{dots} A line joins the Kaplan-Meier medians. Any other key of a grid has its winning value.",
                draw=partial(_setting_figure, results, shown, unit),
            )

    pairs = itertools.product(tasks, results.methods)
    rows = [_target_row(results, runs) for task, method in pairs for runs in _by_point(results, method, task)]
    header = [
        "Task",
        "Target",
        "Method",
        *(["Point"] if results.has_grid else []),
        "Frames",
        *([] if results.are_searches else ["Episodes"]),
        "Frames by seed",
    ]
    counted = "Frames" if results.are_searches else "Frames and training episodes"
    unit = f"{counted} until the target: the median over seeds (those that reached it, of all)"
    yield Table("target", "Time to the target", unit, header, rows, f"{rule} {_MEDIAN_NOTE}")


def stays_above_from(scores: np.ndarray, target: float) -> int:
    """Return the index from which the scores stay at or above the target, or their number if the last is not."""
    below = np.flatnonzero(~(scores >= target))  # A missing score counts as below.
    return int(below[-1]) + 1 if len(below) else 0


def _first_reward_times(runs: Sequence[LoadedRun], final: int) -> _EventTimes:
    watched = np.minimum([run.frames for run in runs], final)
    first = np.array([run.first_reward for run in runs])
    return _EventTimes(np.minimum(first, watched), first <= watched)


def _target_times(results: Results, runs: Sequence[LoadedRun], unit: str) -> _EventTimes:
    """Return how long these runs of one task took to reach its target, in "frames" or in "episodes"."""
    timeline = results.timelines[runs[0].task]
    times = []
    happened = []
    for run in runs:
        end = min(run.frames, timeline.final)
        watched = int(timeline.points.searchsorted(end, "right"))  # How many points of its curve count.
        index = stays_above_from(run.curves["score"][:watched], results.targets[run.task])
        happened.append(index < watched)
        if watched:
            times.append((timeline.points if unit == "frames" else run.curves["episodes"])[min(index, watched - 1)])
        else:
            times.append(end if unit == "frames" else run.episodes)
    return _EventTimes(np.array(times), np.array(happened))


def _by_point(results: Results, method: str, task: ReportedTask) -> list[list[LoadedRun]]:
    """Return the method's runs in the task, for each point of its grid and in the order of their seeds."""
    runs = (run for run in results.loaded if run.method == method and run.task == task)
    return [sorted(seeds, key=lambda run: run.seed) for seeds in group_by(runs, lambda run: run.grid_point).values()]


def _target_row(results: Results, runs: list[LoadedRun]) -> list[Cell]:
    run = runs[0]
    frames = _target_times(results, runs, "frames")
    counts_episodes = all("episodes" in each.curves for each in runs)
    episodes = _target_times(results, runs, "episodes").summary if counts_episodes else None
    return [
        run.task.title,
        results.targets[run.task],
        run.method,
        *([run.grid_point] if results.has_grid else []),
        frames.summary,
        *([] if results.are_searches else [episodes]),
        ", ".join(abbreviate(time) if happened else MISSING for time, happened in zip(*frames, strict=True)),
    ]


def _task_panels(results: Results, tasks: list[ReportedTask]) -> Iterator[_SettingPanel]:
    """Yield a panel for each series of tasks that differ only in one number, such as Deep Sea's size."""
    series: dict[tuple[str, Task], dict[ReportedTask, float]] = {}  # By the key, and by the rest of the task.
    for task in tasks:
        for key, value in shareable_settings(task.definition.settings, task.share).items():
            if type(value) in (int, float):
                rest = {other: each for other, each in task.definition.settings.items() if other != key}
                series.setdefault((key, Task(rest, task.definition.file_names)), {})[task] = value
    series = {name: values for name, values in series.items() if len(values) > 1}
    for (key, common), values in series.items():
        with_same_key = [other for other_key, other in series if other_key == key]
        title = reported_tasks(with_same_key, {}, share=results.sources.share)[common].title
        lines = {
            method: [
                (value, results.runs(method, task)) for task, value in values.items() if results.runs(method, task)
            ]
            for method in results.trained_methods
        }
        yield _SettingPanel(title, key, {method: line for method, line in lines.items() if line})


def _grid_panels(results: Results, tasks: list[ReportedTask]) -> Iterator[_SettingPanel]:
    """Yield a panel for each task and each key of the methods' grids, with the other keys at their winning values."""
    winners = {method: tuning.winner.grid for method, tuning in results.tunings.items()}
    keys = dict.fromkeys(key for winner in winners.values() for key in winner)
    for task, key in itertools.product(tasks, keys):
        lines: dict[str, list[tuple[Any, list[LoadedRun]]]] = {}
        for method, winner in winners.items():
            for runs in _by_point(results, method, task):
                if key in winner and runs[0].grid | {key: winner[key]} == winner:
                    lines.setdefault(method, []).append((runs[0].grid[key], runs))
        yield _SettingPanel(task.title, key, lines)


def _seeds_figure(
    results: Results, times: Mapping[ReportedTask, Mapping[str, _EventTimes]], event: str, dot_label: str
) -> Figure:
    """Draw a panel for each task, with a row for each method and a mark for each seed, on a logarithmic time axis."""
    methods = results.methods_in(times.values())
    labels = [drawing.wrap(method, 24) for method in methods]
    height = 0.7 + (0.14 + drawing.text_height(labels)) * len(methods)
    figure, axes = drawing.panels([task.title for task in times], height=height)
    for panel, (task, by_method) in zip(axes, times.items(), strict=True):
        per_unit = results.time_axis.frames_per_unit(task)
        for method, seeds in by_method.items():
            row = methods.index(method)
            colour = results.styles[method]["color"]
            median, found, count = seeds.summary  # After sorting, the first `found` seeds are those that got there.
            x = seeds.times[np.lexsort((seeds.times, ~seeds.happened))] / per_unit
            # The seeds are spread over the row, so that equal times do not hide each other.
            y = row + (np.arange(count) - (count - 1) / 2) * min(0.6 / count, 0.2)
            panel.plot(x[:found], y[:found], color=colour, **_HAPPENED)
            panel.plot(x[found:], y[found:], color=colour, **_CENSORED_RIGHT)
            if math.isfinite(median):
                panel.plot(median / per_unit, row, color=colour, **_MEDIAN)
            beside = panel.get_yaxis_transform()
            panel.text(0.99, row, f"{found}/{count}", transform=beside, ha="right", va="center_baseline")
        _log_time_axis(panel, earliest=min(seeds.times.min() for seeds in by_method.values()) / per_unit)
        place = panel.get_subplotspec()
        drawing.label_rows(panel, labels if place and place.is_first_col() else [""] * len(labels))
        panel.tick_params(axis="y", length=0)
        panel.grid(visible=False, axis="y")
    drawing.label_axes(figure, f"{results.time_axis.unit_name(times).capitalize()} to {event}")
    keys = {dot_label: _HAPPENED, "Not by then": _CENSORED_RIGHT, "Median": _MEDIAN | {"markersize": 9}}
    return drawing.add_legend(figure, {name: style | {"color": "0.3"} for name, style in keys.items()})


def _log_time_axis(panel: Axes, earliest: float) -> None:
    """Make the x axis span at least a factor of 10, with room on the right for the numbers of seeds."""
    latest = panel.dataLim.x1
    span = max(latest / earliest, 10)
    low = latest / span**1.06
    high = latest * span ** (0.3 if drawing.GIVEN_SIZE.get() else 0.22)
    panel.set(xscale="log", xlim=(low, high))
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=6))
    panel.xaxis.set_major_formatter(lambda value, _: abbreviate(value))
    panel.xaxis.set_minor_locator(NullLocator())


def _setting_figure(results: Results, shown: list[_SettingPanel], unit: str) -> Figure:
    """Draw each seed's time to the target against a setting, with a line through each method's medians."""
    figure, axes = drawing.panels([each.title for each in shown])
    for panel, (_, key, methods) in zip(axes, shown, strict=True):
        places = drawing.setting_axis(panel, key, (value for line in methods.values() for value, _ in line))
        for number, (method, line) in enumerate(methods.items()):
            style = results.styles[method]
            # The methods are set a little apart, so that equal times do not hide each other.
            offset = (number - (len(methods) - 1) / 2) * min(0.4 / len(methods), 0.08)
            runs_at = {places[setting_text(value)] + offset: runs for value, runs in line}
            times_at = {x: _target_times(results, runs_at[x], unit) for x in sorted(runs_at)}
            for x, (times, happened) in times_at.items():
                panel.plot([x] * happened.sum(), times[happened], color=style["color"], **_HAPPENED)
                panel.plot([x] * (~happened).sum(), times[~happened], color=style["color"], **_CENSORED_UP)
            panel.plot(list(times_at), [seeds.summary.median for seeds in times_at.values()], linewidth=1.6, **style)
        panel.set_ylim(bottom=0)
        drawing.short_ticks(panel.yaxis, 6)
    figure.supylabel(f"{unit.capitalize()} to the target")
    keys = {method: results.styles[method] for method in results.methods_in([each.methods for each in shown])}
    return drawing.add_legend(figure, keys | {"Not by then": _CENSORED_UP | {"color": "0.3"}})
