"""The section on exploration: the cells, rooms and goals that agents found, and how a bonus compares with counts."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from oppo_dist.report.curves import CurvePanel, curve_figure, curve_panels, line_words
from oppo_dist.report.drawing import REFERENCE_LINE
from oppo_dist.report.loading import RATIOS
from oppo_dist.report.page import Item, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.sections.heat_maps import heat_maps
from oppo_dist.report.sections.time_to_event import first_reward
from oppo_dist.report.statistics import spread
from oppo_dist.report.tables import Cell, Rivals
from oppo_dist.report.wording import abbreviate

_COUNTS = {
    "coverage": (
        "Cells visited",
        "Distinct cells that a run has visited, in the training episodes that have ended so far",
    ),
    "rooms": ("Rooms found", "Distinct rooms that a run has entered in training so far"),
    "positions": (
        "Positions reached",
        "Distinct squares of 8 by 8 pixels, in any room, on which the player has been in training so far",
    ),
}
"""The title and the definition of each curve that counts what a run has found so far."""
_RATIO_TITLES = ("Novelty, unscaled", "Bonus, as the learner uses it")  # One for each of `RATIOS`.


def section(results: Results) -> Iterator[Item]:
    yield from heat_maps(results)
    yield from _count(results, "coverage")
    yield from _cells_per_episode(results)
    yield from _count(results, "rooms")
    yield from _count(results, "positions")
    yield from _goals(results)
    yield from first_reward(results)


def _count(results: Results, name: str) -> Iterator[Item]:
    """Yield the curves of one of `_COUNTS`, and a table of their final values."""
    title, definition = _COUNTS[name]
    rows: list[list[Cell]] = []
    for task, by_method in results.by_task(lambda run: name in run.curves).items():
        timeline = results.timelines[task]
        seeds = (by_method.get(method, []) for method in results.trained_methods)
        counts = (spread([run.curves[name][timeline.final_index] for run in runs]) for runs in seeds)
        rows.append([task.title, timeline.final, *counts])
    if rows:
        shown = curve_panels(results, name)
        caption = f"{definition}. {line_words(results)}"
        yield Plot(name, title, caption, lambda: curve_figure(results, shown, title, kind="count"))
        header = ["Task", "Frames", *results.trained_methods]
        yield Table(name, title, definition, header, rows, rivals=Rivals(first_column=2))


def _cells_per_episode(results: Results) -> Iterator[Plot]:
    """Yield the figure for the tasks in which the number varies. In Deep Sea, every episode visits equally many."""

    def varies(panel: CurvePanel) -> bool:
        runs = (run for run in results.loaded if run.task == panel.task)
        values = np.concatenate([run.curves["cells"] for run in runs if "cells" in run.curves])
        return len(np.unique(values[~np.isnan(values)])) > 1

    if shown := list(filter(varies, curve_panels(results, "cells"))):
        title = "Cells per episode"
        window = results.window_words(panel.task for panel in shown)
        caption = (
            f"Distinct cells that an episode visits, over the training episodes of {window}. {line_words(results)}"
        )
        yield Plot("episode_cells", title, caption, lambda: curve_figure(results, shown, title))


def _goals(results: Results) -> Iterator[Plot]:
    """Yield the figures of a task with goals, such as the bandit tile."""
    goals = curve_panels(results, "goal")
    if not goals:
        return
    title = "True mean of the goal reached"
    window = results.window_words(panel.task for panel in goals)
    caption = f"The score without its noise, over the training episodes of {window}; 0 where none was reached."
    yield Plot("goal", title, f"{caption} {line_words(results)}", lambda: curve_figure(results, goals, title))
    ratios = [
        panel._replace(title=f"{panel.title}: {heading}" if len(goals) > 1 else heading)
        for name, heading in zip(RATIOS, _RATIO_TITLES, strict=True)
        for panel in curve_panels(results, name)
    ]
    if ratios:
        yield Plot(
            name="bonus_ratio",
            title="Ratio of the bonus to 1/n",
            caption=f"The mean of bonus × n over {window}, where n counts the run's visits to the state so far: figure "
            f"3 of Imagawa et al. 2019. A bonus of exactly 1/n would lie on the dashed line. "
            f"{line_words(results)} Means and deviations are those of the logarithms.",
            draw=lambda: _ratio_figure(results, ratios),
        )


def _ratio_figure(results: Results, shown: list[CurvePanel]) -> Figure:
    figure = curve_figure(results, shown, "Ratio to 1/n", kind="ratio")
    for panel in figure.axes:
        low = min(panel.dataLim.minposy, 1)
        high = max(panel.dataLim.y1, 1)
        panel.set_ylim(low / 2, high * 2)
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
        panel.yaxis.set_major_formatter(lambda value, _: abbreviate(value))
        panel.yaxis.set_minor_formatter(NullFormatter())
        panel.axhline(1, **REFERENCE_LINE)
    return figure
