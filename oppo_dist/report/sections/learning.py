"""These two sections show the learning curves, and the scores at fixed budgets beside the published ones."""

from collections.abc import Iterator

from oppo_dist.report import published
from oppo_dist.report.curve_panels import BANDS, curve_figure, score_words, task_panels
from oppo_dist.report.digest import BUDGETS
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import Spread, spread
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import assignments, listing, short

SPREAD = "mean ± standard deviation over seeds (their number)"


def curves(results: Results) -> Section:
    caption = f"The raw score {score_words(results, results.timelines.values())}. {BANDS}"
    caption += " Methods from files are dashed." if results.file_methods else ""
    unit = "Score" if results.file_methods else "Raw training score"
    shown = task_panels(results, "score")
    key = {method: style["color"] for method, style in results.styles.items()}
    plot = Plot("curves", "Learning curves", caption, lambda: curve_figure(results, shown, unit), key)
    return Section("Learning curves", [plot])


def scores(results: Results) -> Section:
    rows: list[list[Cell]] = []
    for task, timeline in results.timelines.items():
        finals = results.by_method(task, lambda runs: spread([run.final for run in runs]))
        rows.append([task.title, timeline.final, timeline.final // timeline.frames_per_step, *finals])
    unit = f"Raw score {score_words(results, results.timelines.values())}: {SPREAD}"
    final = Table("scores_final", "Final scores", unit, ["Task", "Frames", "Steps", *results.methods], rows)
    return Section("Scores", [final, *_at_budgets(results)])


def _at_budgets(results: Results) -> Iterator[Table]:
    for budget in BUDGETS:
        reached = {task: timeline for task, timeline in results.timelines.items() if timeline.points[-1] >= budget}
        if not reached:
            return
        columns = [("Task", [task.title for task in reached]), *_columns(results, list(reached), budget)]
        per_step = {timeline.frames_per_step for timeline in reached.values()}
        at = f"{short(budget)} frames" + (f" ({short(budget / per_step.pop())} steps)" if len(per_step) == 1 else "")
        unit, note = f"Raw score at {at}, {score_words(results, reached.values())}: {SPREAD}", ""
        if len(columns) > 1 + len(results.methods):
            unit += ". Published scores are Taïga et al.'s for Rainbow"
            note = _published_note(results)
        if others := [task.title for task in reached if published.is_of_another_task(task)]:
            note += (
                f" Taïga et al.'s scores are not shown for {listing(others)}: they played the game as it comes, with "
                f"{assignments(published.PROTOCOL.items())}."
            )
        header, cells = zip(*columns, strict=True)
        yield Table(
            f"scores_{short(budget)}", f"Scores at {at}", unit, header, list(zip(*cells, strict=True)), note.strip()
        )


def _columns(results: Results, tasks: list[ReportedTask], budget: int) -> Iterator[tuple[str, list[Cell]]]:
    """Yield each method's column, then that of its published agent. If no method has one, all six come last."""

    def theirs(agent: str) -> Iterator[tuple[str, list[Cell]]]:
        cells: list[Cell] = [published.published_score(task, agent, budget) for task in tasks]
        if any(cell is not None for cell in cells):
            yield f"Published {published.AGENTS[agent]}", cells

    agents: dict[str, str | None] = dict.fromkeys(results.methods)
    agents |= {method: published.published_agent(results.example(method).settings) for method in results.own_methods}
    last_of_its_kind = {agent: method for method, agent in agents.items() if agent}
    for method, agent in agents.items():
        yield method, [_score(results, method, task, budget) for task in tasks]
        if agent and last_of_its_kind[agent] == method:
            yield from theirs(agent)
    for agent in () if last_of_its_kind else published.AGENTS:
        yield from theirs(agent)


def _score(results: Results, method: str, task: ReportedTask, budget: int) -> Spread:
    index = results.timelines[task].index(budget)
    return spread([run.curves["score"][index] for run in results.runs(method, task)])


def _published_note(results: Results) -> str:
    if not results.own_methods:
        return f"They come from {published.CREDIT}."
    note = f"They come from {published.CREDIT}, and are matched by learner and bonus, not by settings."
    if results.estimator != "papers":
        note += " Theirs is the mean of the episodes that ended in the window, which --estimator papers gives."
    return note
