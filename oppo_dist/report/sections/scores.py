"""The sections on raw scores: learning curves, tables of scores beside the published ones, and evaluations."""

from collections.abc import Iterator, Sequence

import numpy as np

from oppo_dist.errors import InputError
from oppo_dist.report import published
from oppo_dist.report.curves import CurvePanel, curve_figure, curve_panels, evaluation_curves, line_words
from oppo_dist.report.evaluations import ACTION_WORDS
from oppo_dist.report.loading import BUDGETS, LoadedRun
from oppo_dist.report.page import DataFile, Item, PageWarning, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.runs import group_by
from oppo_dist.report.statistics import spread
from oppo_dist.report.tables import Cell, Rivals, csv_bytes
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import abbreviate, assignments, listing


def learning_curves(results: Results) -> Iterator[Item]:
    """Yield the figure, and every run's curve as CSV, from which users can draw their own figures."""
    dashes = " Methods from files are dashed." if results.csv_methods else ""
    y_label = "Score" if results.csv_methods else "Raw training score"
    shown = curve_panels(results, "score")
    if results.time_axis.counts_episodes:
        if not shown:
            raise InputError("--x-axis cannot be episodes, since the files do not count theirs; choose frames or steps")
        if uncounted := dict.fromkeys(run.method for run in results.loaded if "episodes" not in run.curves):
            yield PageWarning(f"In no figure against episodes, since their files count none: {listing(uncounted)}.")
    yield Plot(
        name="curves",
        title="Learning curves",
        caption=f"The raw score {results.score_words(results.timelines)}. {line_words(results)}{dashes}",
        draw=lambda: curve_figure(results, shown, y_label, kind="score"),
        colours={method: style["color"] for method, style in results.styles.items()},
    )
    header = ["env", "method", "point", "seed", "window_frames", "frames", "raw_training_score", "estimator"]
    rows = (row for run in results.loaded for row in _curve_rows(results, run))
    yield DataFile("tables/curves.csv", csv_bytes(header, rows))


def score_tables(results: Results) -> Iterator[Item]:
    """Yield the final scores, and the scores at each of `BUDGETS` that a task has reached."""
    rows: list[list[Cell]] = []
    for task, timeline in results.timelines.items():
        scores = [spread([run.final_score for run in results.runs(method, task)]) for method in results.methods]
        rows.append([task.title, timeline.final, timeline.final // task.family.frames_per_step, *scores])
    unit = f"Raw score {results.score_words(results.timelines)}"
    header = ["Task", "Frames", "Steps", *results.methods]
    yield Table("scores_final", "Final scores", unit, header, rows, rivals=Rivals(first_column=3))
    for budget in BUDGETS:
        if tasks := [task for task, timeline in results.timelines.items() if timeline.points[-1] >= budget]:
            yield _budget_table(results, tasks, budget)


def evaluations(results: Results) -> Iterator[Item]:
    """Yield the curves of the evaluations that `eval_every` made during training, and their scores as CSV."""
    rows = [
        [run.task.name, run.method, run.grid_point, run.seed, *evaluation]
        for run in results.loaded
        for evaluation in run.evaluations
    ]
    if rows:
        header = ["env", "method", "point", "seed", "greedy", "frames", "episodes", "raw_evaluation_score"]
        header.append("training_episodes")
        yield DataFile("tables/evaluations.csv", csv_bytes(header, rows))

    # Greedy and sampled evaluations measure different things, so they never share a panel.
    groups: dict[tuple[ReportedTask, bool], list[LoadedRun]] = {}
    lacking = []
    for task, by_method in results.by_task(lambda run: run.evaluations).items():
        lacking += [run for method in by_method for run in results.runs(method, task) if not run.evaluations]
        for run in (run for runs in by_method.values() for run in runs):
            for greedy in sorted({evaluation.greedy for evaluation in run.evaluations}):
                groups.setdefault((task, greedy), []).append(run)
    if not groups:
        return
    if lacking:
        yield PageWarning(
            f"These seeds have no evaluations, and are not in their methods' evaluation curves: {listing(lacking, 4)}."
        )
    kinds = dict.fromkeys(ACTION_WORDS[greedy] for _, greedy in groups)
    shown = []
    for (task, greedy), runs in groups.items():
        curves = {}
        for method, seeds in group_by(runs, lambda run: run.method).items():
            of_kind = {run: [each for each in run.evaluations if each.greedy == greedy] for run in seeds}
            curves[method] = evaluation_curves(results, of_kind)
        shown.append(
            CurvePanel(f"{task.title}, {ACTION_WORDS[greedy]}" if len(kinds) > 1 else task.title, task, curves)
        )
    yield Plot(
        name="evaluations",
        title="Evaluation curves",
        caption=f"The mean raw score of each evaluation's episodes, with {', or '.join(kinds)}, against how long "
        f"its weights had trained. Straight lines join the evaluations. {line_words(results)}",
        draw=lambda: curve_figure(results, shown, "Evaluation score", kind="score"),
    )


def _curve_rows(results: Results, run: LoadedRun) -> Iterator[list[Cell]]:
    timeline = results.timelines[run.task]
    is_given = run.csv and run.csv.is_given
    window = None if is_given else timeline.window
    estimator = "file" if is_given else results.options.estimator
    known = ~np.isnan(run.curves["score"])
    for frames, score in zip(timeline.points[known].tolist(), run.curves["score"][known].tolist(), strict=True):
        yield [run.task.name, run.method, run.grid_point, run.seed, window, frames, score, estimator]


def _budget_table(results: Results, tasks: list[ReportedTask], budget: int) -> Table:
    columns = [("Task", [task.title for task in tasks]), *_budget_columns(results, tasks, budget)]
    at = f"{abbreviate(budget)} frames"
    frames_per_step = {task.family.frames_per_step for task in tasks}
    if len(frames_per_step) == 1:
        at += f" ({abbreviate(budget / frames_per_step.pop())} steps)"
    unit = f"Raw score at {at}, {results.score_words(tasks)}"
    notes = []
    if len(columns) > 1 + len(results.methods):  # Some columns hold published scores.
        unit += ". Published scores are Taïga et al.'s for Rainbow"
        matching = ", and are matched by learner and bonus, not by settings" if results.trained_methods else ""
        notes.append(f"They come from {published.CREDIT}{matching}.")
        if results.trained_methods and results.options.estimator != "papers":
            notes.append("Theirs is the mean of the episodes that ended in the window, which --estimator papers gives.")
    if changed := [task.title for task in tasks if published.is_changed_game(task)]:
        notes.append(
            f"Taïga et al.'s scores are not shown for {listing(changed)}: they played the game as it comes, with "
            f"{assignments(published.PROTOCOL.items())}."
        )
    header, cells = zip(*columns, strict=True)
    rows = list(zip(*cells, strict=True))
    return Table(f"scores_{abbreviate(budget)}", f"Scores at {at}", unit, header, rows, " ".join(notes), Rivals(1))


def _budget_columns(results: Results, tasks: list[ReportedTask], budget: int) -> Iterator[tuple[str, Sequence[Cell]]]:
    """Yield each method's column, and each published agent's after the last method that is like it.

    If no method is like any of them, all the published agents come last.
    """

    def published_column(agent: str) -> Iterator[tuple[str, Sequence[Cell]]]:
        scores = [published.published_score(task, agent, budget) for task in tasks]
        if any(score is not None for score in scores):
            yield f"Published {published.AGENTS[agent]}", scores

    agents = {
        method: published.published_agent(results.first_run(method).settings) for method in results.trained_methods
    }
    last_method = {agent: method for method, agent in agents.items() if agent}
    index = {task: results.timelines[task].points.searchsorted(budget) for task in tasks}
    for method in results.methods:
        scores = ([run.curves["score"][index[task]] for run in results.runs(method, task)] for task in tasks)
        yield method, list(map(spread, scores))
        if (agent := agents.get(method)) and last_method[agent] == method:
            yield from published_column(agent)
    if not last_method:
        for agent in published.AGENTS:
            yield from published_column(agent)
