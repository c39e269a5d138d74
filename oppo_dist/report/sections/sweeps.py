"""This section shows how the final score depends on each key of a method's grid, and which point wins."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from oppo_dist.config.privacy import WITHHELD
from oppo_dist.report.drawing import LineStyle, add_legend, label_figure, panels, short_ticks
from oppo_dist.report.grid_axis import value_places, value_ticks
from oppo_dist.report.parts import Cell, Files, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.tuning import Tuning
from oppo_dist.report.withholding import shareable_entry, shareable_grid
from oppo_dist.report.wording import setting
from oppo_dist.store.study_index import Method, StudyIndex, study_yaml

_RULE = (
    "The rule is that of Taïga et al., appendix A. Points whose mean final score is within one standard error of the "
    "best are comparable, and of these the one whose mean curve first gets that high wins."
)
_WINNER: LineStyle = {"color": "#d55e00", "linewidth": 2, "zorder": 4}
_COMPARABLE: LineStyle = {"color": "#0072b2", "linewidth": 1.1, "zorder": 3}
_OTHER: LineStyle = {"color": "0.7", "linewidth": 0.8, "zorder": 2}
_STAR: LineStyle = {"color": "#d55e00", "marker": "*", "markersize": 13, "linestyle": "", "zorder": 4}
_BEST: LineStyle = {"color": "#0072b2", "marker": "o", "markersize": 4, "zorder": 3}
_DOT: LineStyle = {"color": "0.7", "marker": "o", "markersize": 3, "linestyle": ""}


def section(results: Results) -> Section:
    tunings = results.tunings
    if not tunings:
        return Section("", [])
    scales = {tuning.scale.name: tuning.scale.definition for tuning in tunings.values()}
    score, definitions = " or ".join(scales), " ".join(scales.values())
    rows: list[list[Cell]] = []
    for method, tuning in tunings.items():
        for point in tuning.ranking:
            verdict = "winner" if point is tuning.winner else "comparable" if point.comparable else ""
            frames = int(point.frames_to_reach) if math.isfinite(point.frames_to_reach) else None
            rows.append([method, point.name, verdict, point.runs, point.final, point.error, frames])
    header = ["Method", "Point", "Verdict", "Runs", "Final score", "Standard error", "Frames to get there"]
    unit = f"Final {score} of training episodes: the mean over seeds, and then over tasks"
    note = f"{_RULE} {definitions} winners.yaml, beside this page, runs the winners on fresh seeds."
    parts: list[Plot | Table] = [
        Plot("sensitivity", "Sensitivity", f"{unit}. {definitions}", lambda: _sensitivity(tunings, score)),
        Plot(
            "grid_curves",
            "Curves of the grid",
            f"Each point's mean {score}.",
            lambda: _grid_curves(tunings, score, results.axis),
        ),
        Table("grid", "Points of the grid, ranked", unit, header, rows, note),
    ]
    warnings = [
        "Outside the section on grids, a method with a grid is its winning point. That point was chosen on these same "
        "runs, so its scores are optimistic: for a fair comparison run winners.yaml, which has fresh seeds.",
        *(f"The grid of {method}: {text}" for method, tuning in tunings.items() for text in tuning.pool.left_out),
        *(
            f"Every point in the grid of {method} has the same final score, so its winner says little."
            for method, tuning in tunings.items()
            if len(tuning.ranking) > 1 and len({point.final for point in tuning.ranking}) == 1
        ),
    ]
    return Section("Grids", parts, warnings)


def winner_files(results: Results) -> Files:
    """Return a study file that reruns the winners of each study with a grid, on all of its tasks."""
    files: Files = {}
    for study in results.sources.studies:
        tunings = {name: results.tunings[label] for name, label in study.labels.items() if label in results.tunings}
        if not tunings:
            continue
        text = study_yaml(_shareable(_with_winners(study.index, tunings), results.sources.share))
        if WITHHELD in text:
            text = f"# Before running this, put its value in place of each {WITHHELD} ...>.\n{text}"
        runs = [run for run in results.sources.runs if run.method in study.labels.values() and run.grid]
        if open_runs := sum(run.state != "done" for run in runs):
            text = f"# Provisional: {open_runs:,} of the grid's {len(runs):,} runs were not done.\n{text}"
        files[f"winners{f'-{len(files) + 1}' if files else ''}.yaml"] = text.encode()
    return files


def _with_winners(index: StudyIndex, tunings: dict[str, Tuning]) -> StudyIndex:
    """Fix each tuned method at its winning point. What its grid says of the tasks stays."""
    methods = dict(index.methods)
    for name, tuning in tunings.items():
        over_tasks = {key: values for key, values in methods[name].grid.items() if key not in tuning.winner.grid}
        methods[name] = Method(methods[name].settings | tuning.winner.grid, over_tasks)
    first = max(index.seeds) + 1  # On the seeds that chose them, the winners would look too good.
    seeds = list(range(first, first + len(index.seeds)))
    return replace(index, name=f"{index.name}-winners", methods=methods, seeds=seeds)


def _shareable(index: StudyIndex, share: Collection[str]) -> StudyIndex:
    def entries(tasks: list[Any]) -> list[Any]:
        return [shareable_entry(task, share) if isinstance(task, dict) else task for task in tasks]

    methods = {
        name: Method(shareable_entry(method.settings, share), shareable_grid(method.grid, share))
        for name, method in index.methods.items()
    }
    return replace(
        index,
        envs=entries(index.envs),
        tuned_on=entries(index.tuned_on),
        base=shareable_entry(index.base, share),
        grid=shareable_grid(index.grid, share),
        methods=methods,
    )


def _sensitivity(tunings: dict[str, Tuning], score: str) -> Figure:
    shown = [(method, key) for method, tuning in tunings.items() for key in tuning.winner.grid]
    figure, axes = panels([method for method, _ in shown], extra_height=0.8)
    for panel, (method, key) in zip(axes, shown, strict=True):
        _key_panel(panel, tunings[method], key)
    figure.supylabel(f"Final {score}")
    keys = {"Winner": _STAR, "Best point with this value, ± standard error": _BEST}
    keys |= {"Other points": _DOT} if len(shown) > len(tunings) else {}
    add_legend(figure, {name: Line2D([], [], **style) for name, style in keys.items()})
    return figure


def _key_panel(panel: Axes, tuning: Tuning, key: str) -> None:
    places = value_places(point.grid.get(key) for point in tuning.ranking)
    place = {point.name: places[setting(point.grid.get(key))] for point in tuning.ranking}
    best = {place[point.name]: point for point in sorted(tuning.ranking, key=lambda point: point.final)}
    panel.plot(list(place.values()), [point.final for point in tuning.ranking], **_DOT)
    line = [best[at] for at in sorted(best)]
    panel.errorbar(sorted(best), [point.final for point in line], [point.error for point in line], capsize=2, **_BEST)
    panel.plot(place[tuning.winner.name], tuning.winner.final, **_STAR)
    value_ticks(panel, key, list(places))
    short_ticks(panel.yaxis, 6)


def _grid_curves(tunings: dict[str, Tuning], score: str, axis: TimeAxis) -> Figure:
    timelines = [tuning.pool.timelines[task] for tuning in tunings.values() for task in tuning.pool.tasks]
    axis = axis.shared_by(timelines)
    figure, axes = panels([f"{method}: {tuning.winner.name}" for method, tuning in tunings.items()])
    for panel, tuning in zip(axes, tunings.values(), strict=True):
        seen = axis.in_view(x := tuning.pool.points / axis.frames_per_unit(timelines[0]))
        for point in tuning.ranking:
            style = _WINNER if point is tuning.winner else _COMPARABLE if point.comparable else _OTHER
            panel.plot(x[seen], point.curve[seen], **style)
        axis.frame(panel, x[-1], 5)
        short_ticks(panel.yaxis, 6)
    styles = {"Winner, as in the title": _WINNER, "Comparable": _COMPARABLE, "Others": _OTHER}
    return label_figure(figure, axis.label(timelines), score.capitalize(), styles)
