"""The section that sets the scores on held-out tasks and levels beside those on the task that was trained on.

A held-out score is an evaluation of fixed weights. It stands beside the same weights' evaluation on the training task
if every run has those, and otherwise beside the score of the training episodes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oppo_dist.config.task import Task
from oppo_dist.report import drawing
from oppo_dist.report.curves import draw_curves, evaluation_curves, line_words, run_curves
from oppo_dist.report.drawing import LineStyle
from oppo_dist.report.evaluations import ACTION_WORDS, MeanEvaluation
from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.options import NO_LIMITS
from oppo_dist.report.page import DataFile, Item, PageWarning, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.runs import group_by
from oppo_dist.report.statistics import spread
from oppo_dist.report.tables import Cell, Rivals, csv_bytes
from oppo_dist.report.tasks import ReportedTask, reported_tasks
from oppo_dist.report.wording import abbreviate_range, listing

_TRAINING: LineStyle = {"linestyle": "-"}
_HELD_OUT: LineStyle = {"linestyle": (0, (2.5, 1.3)), "markerfacecolor": "white"}
_SAME_TIME = 0.05
"""Methods whose evaluations are further apart than this share of their frames draw a warning."""

_Evaluations = Mapping[LoadedRun, Sequence[MeanEvaluation]]


class _Pairing(NamedTuple):
    """A training task with one held-out task and one kind of actions. It gets a panel, and two rows of the table."""

    task: ReportedTask
    held_out: str  # The held-out task's title.
    greedy: bool
    methods: Mapping[str, _Evaluations]  # The evaluations on the held-out task.

    def own_evaluations(self, run: LoadedRun) -> list[MeanEvaluation]:
        """Return the run's evaluations of the same kind on the training task."""
        return [each for each in run.evaluations if each.greedy == self.greedy]


def section(results: Results) -> Iterator[Item]:
    held_out = _held_out_tasks(results)
    pairings = list(_pairings(results, held_out))
    if not pairings:
        return
    finals = [_final_evaluations(results, pairing) for pairing in pairings]
    is_evaluated = all(
        final.frames in (own.frames for own in pairing.own_evaluations(run))
        for pairing, of_pairing in zip(pairings, finals, strict=True)
        for run, final in of_pairing.items()
    )
    actions = ", or ".join(dict.fromkeys(ACTION_WORDS[pairing.greedy] for pairing in pairings))
    if is_evaluated:
        unit = f"Raw score of fixed weights with {actions}, on the task that they were trained on and on a held-out one"
    else:
        window = results.window_words(pairing.task for pairing in pairings)
        unit = f"Raw score of the training episodes of {window}, and of fixed weights with {actions} on a held-out task"
    yield from _warnings(results, pairings, finals)
    yield Plot(
        name="generalisation",
        title="Training and held-out scores",
        caption=f"{unit}. Held-out scores are dashed, or an open dot if there is only one. {line_words(results)}",
        draw=partial(_figure, results, pairings, is_evaluated),
    )
    yield _table(results, pairings, finals, is_evaluated, unit)
    header = ["env", "held_out_env", "method", "point", "seed", "greedy", "frames", "episodes", "raw_evaluation_score"]
    rows = (
        [run.task.name, held_out[each.task].name, run.method, run.grid_point, run.seed, *each.evaluation]
        for run in results.loaded
        for each in run.held_out
    )
    yield DataFile("tables/held_out.csv", csv_bytes([*header, "training_episodes"], rows))


def _held_out_tasks(results: Results) -> dict[Task, ReportedTask]:
    """Name the held-out tasks by what tells them from each other and from the training tasks."""
    scores = [each for run in results.loaded for each in run.held_out]
    names = {each.task: each.name for each in scores if each.name}
    tasks = [*(task.definition for task in results.timelines), *dict.fromkeys(each.task for each in scores)]
    return reported_tasks(tasks, names, share=results.sources.share)


def _pairings(results: Results, held_out: Mapping[Task, ReportedTask]) -> Iterator[_Pairing]:
    by_task = results.by_task(lambda run: run.held_out)
    runs = [run for by_method in by_task.values() for seeds in by_method.values() for run in seeds]
    has_both_kinds = len({each.evaluation.greedy for run in runs for each in run.held_out}) > 1
    for task, of_task in group_by(runs, lambda run: run.task).items():
        groups: dict[tuple[Task, bool], dict[str, dict[LoadedRun, list[MeanEvaluation]]]] = {}
        for run in of_task:
            for other, _, evaluation in run.held_out:
                methods = groups.setdefault((other, evaluation.greedy), {})
                methods.setdefault(run.method, {}).setdefault(run, []).append(evaluation)
        for (other, greedy), methods in groups.items():
            title = held_out[other].title_beside(task)
            yield _Pairing(task, f"{title}, {ACTION_WORDS[greedy]}" if has_both_kinds else title, greedy, methods)


def _final_evaluations(results: Results, pairing: _Pairing) -> dict[LoadedRun, MeanEvaluation]:
    """Return the held-out evaluations for the table: each method's nearest to the final frame, of the seeds with it."""
    final = results.timelines[pairing.task].final
    chosen: dict[LoadedRun, MeanEvaluation] = {}
    for seeds in pairing.methods.values():
        times = {each.frames for evaluations in seeds.values() for each in evaluations}
        nearest = min(times, key=lambda frames: (abs(frames - final), frames))
        chosen |= {run: each for run, evaluations in seeds.items() for each in evaluations if each.frames == nearest}
    return chosen


def _warnings(
    results: Results, pairings: Sequence[_Pairing], finals: Sequence[Mapping[LoadedRun, MeanEvaluation]]
) -> Iterator[PageWarning]:
    lacking = []
    uneven = []
    for pairing, of_pairing in zip(pairings, finals, strict=True):
        runs = (run for method in pairing.methods for run in results.runs(method, pairing.task))
        lacking += [f"{run} on {pairing.held_out}" for run in runs if run not in of_pairing]
        frames = [each.frames for each in of_pairing.values()]
        if min(frames) < (1 - _SAME_TIME) * max(frames):
            uneven.append(f"{pairing.task.title} on {pairing.held_out}, at {abbreviate_range(frames)} frames")
    if lacking:
        yield PageWarning(f"These seeds lack their method's last held-out evaluation: {listing(lacking, 4)}.")
    if uneven:
        yield PageWarning(f"The methods' held-out scores are from different times: {listing(uneven, 4)}.")


def _table(
    results: Results,
    pairings: Sequence[_Pairing],
    finals: Sequence[Mapping[LoadedRun, MeanEvaluation]],
    is_evaluated: bool,
    unit: str,
) -> Table:
    def training_score(pairing: _Pairing, run: LoadedRun, frames: int) -> float:
        if is_evaluated:
            return next(each.score for each in pairing.own_evaluations(run) if each.frames == frames)
        trained_frames = run.search_frames + run.summary["frames"]
        if trained_frames > frames > run.frames:  # It trained on past its study's budget, where its curve ends.
            return math.nan
        points = results.timelines[run.task].points
        return float(np.interp(min(frames, run.frames), points, run.curves["score"], left=math.nan))

    methods = results.methods_in([pairing.methods for pairing in pairings])
    titles = {pairing.held_out for pairing in pairings}
    if len(titles) == 1:  # Said once, its title does not widen the table.
        unit += f": {pairings[0].held_out}"
    rows: dict[str, list[Cell]] = {}  # By their text, so that several held-out tasks share a training row.
    for pairing, of_pairing in zip(pairings, finals, strict=True):
        frames = abbreviate_range([each.frames for each in of_pairing.values()])
        training = {run: training_score(pairing, run, each.frames) for run, each in of_pairing.items()}
        held_out = {run: each.score for run, each in of_pairing.items()}
        held_out_words = f"Held out: {pairing.held_out}" if len(titles) > 1 else "Held out"
        for played, scores in (("Training", training), (held_out_words, held_out)):
            cells = (spread([score for run, score in scores.items() if run.method == method]) for method in methods)
            row: list[Cell] = [pairing.task.title, played, frames, *cells]
            rows[repr(row)] = row
    header = ["Task", "Score", "Frames", *methods]
    return Table(
        "generalisation", "Final training and held-out scores", unit, header, list(rows.values()), rivals=Rivals(3)
    )


def _figure(results: Results, pairings: Sequence[_Pairing], is_evaluated: bool) -> Figure:
    """Draw a panel for each pairing. Panels of one environment share their y axis, so that their gaps compare."""
    held_out = {pairing.held_out for pairing in pairings}
    titles = [each.task.title + (f" → {each.held_out}" if len(held_out) > 1 else "") for each in pairings]
    figure, axes = drawing.panels(titles)
    for panel, pairing in zip(axes, pairings, strict=True):
        lines = []
        for method, seeds in pairing.methods.items():
            own = {run: pairing.own_evaluations(run) for run in seeds}
            training = evaluation_curves(results, own) if is_evaluated else run_curves(results, list(seeds), "score")
            lines.append((training, results.styles[method] | _TRAINING))
            lines.append((evaluation_curves(results, seeds), results.styles[method] | _HELD_OUT))
        draw_curves(results, panel, lines, "score", results.y_limits.get(pairing.task, NO_LIMITS))
    free = [(panel, each.task) for panel, each in zip(axes, pairings, strict=True) if each.task not in results.y_limits]
    for alike in group_by(free, lambda pair: pair[1].env).values():
        _share_y_range([panel for panel, _ in alike])
    x_label = results.time_axis.label(each.task for each in pairings)
    return drawing.label_figure(figure, x_label, "Raw score", _legend(results, pairings, is_evaluated))


def _share_y_range(axes: Sequence[Axes]) -> None:
    """Give the panels one range, which fits what is drawn in any of them."""
    low = min(panel.dataLim.y0 for panel in axes)
    high = max(panel.dataLim.y1 for panel in axes)
    if low < high:
        margin = 0.05 * (high - low)
        for panel in axes:
            panel.set_ylim(low - margin, high + margin)


def _legend(results: Results, pairings: Sequence[_Pairing], is_evaluated: bool) -> dict[str, LineStyle]:
    """Return a key for each method's colour, and a grey one for each dash. A lone method gets its two lines instead."""
    titles = {pairing.held_out for pairing in pairings}
    curves = (each for pairing in pairings for seeds in pairing.methods.values() for each in seeds.values())
    as_dot: LineStyle = {"marker": "o", "linestyle": ""} if all(len(each) == 1 for each in curves) else {}
    dashes = {
        "training task" if is_evaluated else "training episodes": _TRAINING,
        f"held out: {titles.pop()}" if len(titles) == 1 else "held out": _HELD_OUT | as_dot,
    }
    methods = results.methods_in([pairing.methods for pairing in pairings])
    if len(methods) == 1:
        return {f"{methods[0]}, {words}": results.styles[methods[0]] | dash for words, dash in dashes.items()}
    colours = {method: results.styles[method] | _TRAINING for method in methods}
    return colours | {words[0].upper() + words[1:]: dash | {"color": "0.5"} for words, dash in dashes.items()}
