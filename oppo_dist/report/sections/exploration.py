"""This section shows what the agents found (cells, rooms, goals) and how the bonus compares with counts."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from oppo_dist.report.curve_panels import BANDS, LOG_BANDS, curve_figure, task_panels, window_words
from oppo_dist.report.digest import RATIOS
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.sections import first_reward, heat_maps
from oppo_dist.report.sections.learning import SPREAD
from oppo_dist.report.statistics import spread
from oppo_dist.report.tasks import ReportedTask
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
    """Yield the figure for the tasks in which the number varies. In Deep Sea, every episode visits equally many."""
    shown = {}
    for title, (task, name) in task_panels(results, "cells").items():
        values = np.concatenate([d.curves[name] for d in results.digests if d.run.task == task and name in d.curves])
        if len(np.unique(values[~np.isnan(values)])) > 1:
            shown[title] = task, name
    if shown:
        window, title = window_words(results.timelines[task] for task, _ in shown.values()), "Cells per episode"
        caption = f"Distinct cells that an episode visits, over the training episodes of {window}. {BANDS}"
        yield Plot("episode_cells", title, caption, lambda: curve_figure(results, shown, title))


def _found(results: Results, curve: str, title: str, what: str) -> Iterator[Plot | Table]:
    if not (shown := task_panels(results, curve)):
        return
    yield Plot(curve, title, f"{what}. {BANDS}", lambda: curve_figure(results, shown, title))
    rows: list[list[Cell]] = []
    for name, (task, _) in shown.items():
        timeline = results.timelines[task]
        at = timeline.index(timeline.final)
        seeds = (results.runs(method, task) for method in results.own_methods)
        cells = [spread([run.curves[curve][at] for run in runs if curve in run.curves]) for runs in seeds]
        rows.append([name, timeline.final, *cells])
    yield Table(curve, title, f"{what}: {SPREAD}", ["Task", "Frames", *results.own_methods], rows)


def _goals(results: Results) -> Iterator[Plot]:
    if not (shown := task_panels(results, "goal")):
        return
    window = window_words(results.timelines[task] for task, _ in shown.values())
    title = "True mean of the goal reached"
    caption = f"The score without its noise, over the training episodes of {window}; 0 where none was reached. {BANDS}"
    yield Plot("goal", title, caption, lambda: curve_figure(results, shown, title))
    ratios = {
        f"{task.title}: {heading}" if len(shown) > 1 else heading: (task, name)
        for name, heading in _RATIO_TITLES.items()
        for task, _ in task_panels(results, name).values()
    }
    if ratios:
        caption = (
            f"The mean of bonus × n over {window}, where n counts the run's visits to the state so far: figure 3 of "
            f"Imagawa et al. 2019. A bonus of exactly 1/n would lie on the dashed line. {LOG_BANDS}"
        )
        yield Plot("bonus_ratio", "Ratio of the bonus to 1/n", caption, lambda: _ratio_figure(results, ratios))


def _ratio_figure(results: Results, shown: dict[str, tuple[ReportedTask, str]]) -> Figure:
    figure = curve_figure(results, shown, "Ratio to 1/n", logarithmic=True)
    for panel in figure.axes:
        low, high = min(panel.dataLim.minposy, 1), max(panel.dataLim.y1, 1)
        panel.set_ylim(low / 2, high * 2)
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
        panel.yaxis.set_minor_formatter(NullFormatter())
        panel.axhline(1, color="0.4", linestyle="--", linewidth=0.8)
    return figure
