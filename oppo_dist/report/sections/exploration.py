"""This section shows what the agents found (cells, rooms, goals) and how the bonus compares with counts."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from oppo_dist.report.curve_panels import BANDS, LOG_BANDS, curve_figure, game_panels, window_words
from oppo_dist.report.digest import RATIOS
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.sections import first_reward, heat_maps
from oppo_dist.report.sections.learning import SPREAD
from oppo_dist.report.statistics import spread
from oppo_dist.report.wording import short

_RATIO_TITLES = dict(zip(RATIOS, ("Novelty, unscaled", "Bonus, as the learner uses it"), strict=True))


def section(results: Results) -> Section:
    rooms = _found(results, "rooms", "Rooms found", "Distinct rooms that a run has entered in training so far")
    what = "Distinct squares of 8 by 8 pixels, in any room, on which the player has been in training so far"
    positions = _found(results, "positions", "Positions reached", what)
    what = "Distinct cells that a run has visited, in the training episodes that have ended so far"
    cells = [*_found(results, "coverage", "Cells visited", what), *_episode_cells(results)]
    parts = [*heat_maps.plots(results), *cells, *rooms, *positions, *_goals(results), *first_reward.parts(results)]
    return Section("Exploration", parts, list(heat_maps.warnings(results)))


def _episode_cells(results: Results) -> Iterator[Plot]:
    """Yield the figure for the games in which the number varies. In Deep Sea, every episode visits equally many."""
    shown = {}
    for title, (game, name) in game_panels(results, "cells").items():
        values = np.concatenate([d.curves[name] for d in results.digests if d.run.env == game and name in d.curves])
        if len(np.unique(values[~np.isnan(values)])) > 1:
            shown[title] = game, name
    if shown:
        window, title = window_words(results.timelines[game] for game, _ in shown.values()), "Cells per episode"
        caption = f"Distinct cells that an episode visits, over the training episodes of {window}. {BANDS}"
        yield Plot("episode_cells", title, caption, lambda: curve_figure(results, shown, title))


def _found(results: Results, curve: str, title: str, what: str) -> Iterator[Plot | Table]:
    if not (shown := game_panels(results, curve)):
        return
    yield Plot(curve, title, f"{what}. {BANDS}", lambda: curve_figure(results, shown, title))
    rows: list[list[Cell]] = []
    for name, (game, _) in shown.items():
        timeline = results.timelines[game]
        at = timeline.index(timeline.final)
        seeds = (results.runs(method, game) for method in results.own_methods)
        cells = [spread([run.curves[curve][at] for run in runs if curve in run.curves]) for runs in seeds]
        rows.append([name, timeline.final, *cells])
    yield Table(curve, title, f"{what}: {SPREAD}", ["Game", "Frames", *results.own_methods], rows)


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
