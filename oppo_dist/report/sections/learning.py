"""These two sections show the learning curves, and the scores at fixed budgets beside the published ones."""

from collections.abc import Iterator

from oppo_dist.report import published
from oppo_dist.report.curve_panels import BANDS, curve_figure, game_panels, score_words
from oppo_dist.report.digest import BUDGETS
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import Spread, spread
from oppo_dist.report.wording import assignments, game_title, short

SPREAD = "mean ± standard deviation over seeds (their number)"


def curves(results: Results) -> Section:
    caption = f"The raw score {score_words(results, results.timelines.values())}. {BANDS}"
    caption += " Methods from files are dashed." if results.file_methods else ""
    unit = "Score" if results.file_methods else "Raw training score"
    shown = game_panels(results, "score")
    key = {method: style["color"] for method, style in results.styles.items()}
    plot = Plot("curves", "Learning curves", caption, lambda: curve_figure(results, shown, unit), key)
    return Section("Learning curves", [plot])


def scores(results: Results) -> Section:
    rows: list[list[Cell]] = []
    for game, timeline in results.timelines.items():
        finals = results.by_method(game, lambda runs: spread([run.final for run in runs]))
        rows.append([game_title(game), timeline.final, timeline.final // timeline.frames_per_step, *finals])
    unit = f"Raw score {score_words(results, results.timelines.values())}: {SPREAD}"
    final = Table("scores_final", "Final scores", unit, ["Game", "Frames", "Steps", *results.methods], rows)
    return Section("Scores", [final, *_at_budgets(results)])


def _at_budgets(results: Results) -> Iterator[Table]:
    for budget in BUDGETS:
        reached = {game: timeline for game, timeline in results.timelines.items() if timeline.points[-1] >= budget}
        if not reached:
            return
        columns = [("Game", [game_title(game) for game in reached]), *_columns(results, list(reached), budget)]
        per_step = {timeline.frames_per_step for timeline in reached.values()}
        at = f"{short(budget)} frames" + (f" ({short(budget / per_step.pop())} steps)" if len(per_step) == 1 else "")
        unit, note = f"Raw score at {at}, {score_words(results, reached.values())}: {SPREAD}", ""
        if len(columns) > 1 + len(results.methods):
            unit, note = f"{unit}. Published scores are Taïga et al.'s for Rainbow", _published_note(results)
        header, cells = zip(*columns, strict=True)
        yield Table(f"scores_{short(budget)}", f"Scores at {at}", unit, header, list(zip(*cells, strict=True)), note)


def _columns(results: Results, games: list[str], budget: int) -> Iterator[tuple[str, list[Cell]]]:
    """Yield each method's column, then that of its published agent. If no method has one, all six come last."""

    def theirs(agent: str) -> Iterator[tuple[str, list[Cell]]]:
        cells: list[Cell] = [published.published_scores().get((game, agent, budget)) for game in games]
        if any(cell is not None for cell in cells):
            yield f"Published {published.AGENTS[agent]}", cells

    agents: dict[str, str | None] = dict.fromkeys(results.methods)
    agents |= {method: published.published_agent(results.example(method).settings) for method in results.own_methods}
    last_of_its_kind = {agent: method for method, agent in agents.items() if agent}
    for method, agent in agents.items():
        yield method, [_score(results, method, game, budget) for game in games]
        if agent and last_of_its_kind[agent] == method:
            yield from theirs(agent)
    for agent in () if last_of_its_kind else published.AGENTS:
        yield from theirs(agent)


def _score(results: Results, method: str, game: str, budget: int) -> Spread:
    index = results.timelines[game].index(budget)
    return spread([run.curves["score"][index] for run in results.runs(method, game)])


def _published_note(results: Results) -> str:
    protocols = (digest.run.protocol for digest in results.digests)
    if not (ours := next((each for each in protocols if each.keys() & published.PROTOCOL), None)):
        return f"They come from {published.CREDIT}."
    note = f"They come from {published.CREDIT}, and are matched by learner and bonus, not by settings."
    if results.estimator != "papers":
        note += " Theirs is the mean of the episodes that ended in the window, which --estimator papers gives."
    if different := [(key, value) for key, value in published.PROTOCOL.items() if ours.get(key) != value]:
        note += f" They are not comparable with these runs: theirs had {assignments(different)}."
    return note
