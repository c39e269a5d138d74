"""This section shows what the agents found (rooms, goals, a first reward) and how the bonus compares with counts."""

import math
import statistics
from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from oppo_dist.report.curve_panels import BANDS, LOG_BANDS, curve_figure, game_panels, window_words
from oppo_dist.report.digest import RATIOS, Digest
from oppo_dist.report.parts import Cell, FirstReward, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.sections.learning import SPREAD
from oppo_dist.report.statistics import spread
from oppo_dist.report.wording import game_title, short

_RATIO_TITLES = dict(zip(RATIOS, ("Novelty, unscaled", "Bonus, as the learner uses it"), strict=True))


def section(results: Results) -> Section:
    rooms = _found(results, "rooms", "Rooms found", "Distinct rooms that a run has entered in training so far")
    what = "Distinct squares of 8 by 8 pixels, in any room, on which the player has been in training so far"
    positions = _found(results, "positions", "Positions reached", what)
    return Section("Exploration", [*rooms, *positions, *_goals(results), _first_reward(results)])


def _found(results: Results, curve: str, title: str, what: str) -> Iterator[Plot | Table]:
    if not (shown := game_panels(results, curve)):
        return
    yield Plot(curve, title, f"{what}. {BANDS}", lambda: curve_figure(results, shown, title))
    rows: list[list[Cell]] = []
    for name, (game, _) in shown.items():
        timeline = results.timelines[game]
        at = timeline.index(timeline.final)
        seeds = (results.runs(method, game) for method in results.methods)
        cells = [spread([run.curves[curve][at] for run in runs if curve in run.curves]) for runs in seeds]
        rows.append([name, timeline.final, *cells])
    yield Table(curve, title, f"{what}: {SPREAD}", ["Game", "Frames", *results.methods], rows)


def _goals(results: Results) -> Iterator[Plot]:
    if not (shown := game_panels(results, "goal")):
        return
    ((game, _),) = shown.values()
    window, title = window_words([results.timelines[game]]), "True mean of the goal reached"
    caption = f"The score without its noise, over the training episodes of {window}; 0 where none was reached. {BANDS}"
    yield Plot("goal", title, caption, lambda: curve_figure(results, shown, title))
    if ratios := {heading: (game, name) for name, heading in _RATIO_TITLES.items() if game_panels(results, name)}:
        caption = (
            f"The mean of bonus × n over {window}, where n counts the run's visits to the state so far: figure 3 of "
            f"Imagawa et al. 2019. A bonus of exactly 1/n would lie on the dashed line. {LOG_BANDS}"
        )
        yield Plot("bonus_ratio", "Ratio of the bonus to 1/n", caption, lambda: _ratio_figure(results, ratios))


def _ratio_figure(results: Results, shown: dict[str, tuple[str, str]]) -> Figure:
    figure = curve_figure(results, shown, "Ratio to 1/n", logarithmic=True)
    for panel in figure.axes:
        low, high = min(panel.dataLim.minposy, 1), max(panel.dataLim.y1, 1)
        panel.set_ylim(low / 2, high * 2)
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
        panel.yaxis.set_minor_formatter(NullFormatter())
        panel.axhline(1, color="0.4", linestyle="--", linewidth=0.8)
    return figure


def _first_reward(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [game_title(game), timeline.final, *results.by_method(game, partial(_median_first_reward, by=timeline.final))]
        for game, timeline in results.timelines.items()
    ]
    unit = (
        "Frames until the first positive reward in training, or on the bandit tile the first goal: "
        "the median over seeds (those that had one, of all)"
    )
    note = "A seed that had none counts as ∞, and so the median is ∞ unless most seeds had one."
    return Table("first_reward", "Frames to the first reward", unit, ["Game", "Frames", *results.methods], rows, note)


def _median_first_reward(runs: list[Digest], by: int) -> FirstReward | None:
    frames = [run.first_reward if run.first_reward <= by else math.inf for run in runs if run.counts]
    return FirstReward(statistics.median(frames), sum(map(math.isfinite, frames)), len(frames)) if frames else None
