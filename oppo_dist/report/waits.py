"""A wait is how long a seed took to get somewhere. It is censored if the seed had not got there when last seen."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from oppo_dist.report.drawing import LineStyle, add_legend, given_size, label_axes, panels, text_inches, wrapped
from oppo_dist.report.parts import MedianWait
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import censored_median
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import short

MEDIAN_NOTE = (
    "The median is Kaplan and Meier's: a seed that never got there counts as waiting longer than it was watched. "
    "It is ∞ if it lies past the frames compared."
)
FOUND: LineStyle = {"marker": "o", "markersize": 4.5, "markeredgewidth": 0, "linestyle": "", "alpha": 0.8}
CENSORED: LineStyle = {"marker": ">", "markersize": 5, "markerfacecolor": "white", "linestyle": ""}
_MEDIAN: LineStyle = {"marker": "|", "markersize": 13, "markeredgewidth": 1.4, "linestyle": ""}


class Waits(NamedTuple):
    """These arrays describe a method's seeds in one task."""

    times: np.ndarray  # When each seed got there, or else how far it was watched.
    found: np.ndarray

    @property
    def summary(self) -> MedianWait:
        return MedianWait(censored_median(self.times, self.found), int(self.found.sum()), len(self.found))


def waits_figure(results: Results, waits: dict[ReportedTask, dict[str, Waits]], goal: str, found: str) -> Figure:
    """Draw each seed's wait in frames, by task and method. `goal` ends the axis's label, and `found` names a dot."""
    methods = [method for method in results.methods if any(method in own for own in waits.values())]
    labels, styles = [wrapped(method, 24) for method in methods], results.styles
    row_inches = 0.14 + text_inches(max(label.count("\n") + 1 for label in labels))
    figure, axes = panels([task.title for task in waits], height=0.7 + row_inches * len(methods))
    for panel, (task, own) in zip(axes, waits.items(), strict=True):
        per_unit = results.axis.frames_per_unit(results.timelines[task])
        for method, seeds in own.items():
            _draw(panel, methods.index(method), seeds, per_unit, styles[method]["color"])
        _log_axis(panel, min(seeds.times.min() for seeds in own.values()) / per_unit, panel.dataLim.x1)
        spec = panel.get_subplotspec()
        panel.set_yticks(range(len(methods)), labels if spec and spec.is_first_col() else [""] * len(methods))
        panel.set_ylim(len(methods) - 0.5, -0.5)
        panel.tick_params(axis="y", length=0)
        panel.grid(visible=False, axis="y")
    unit = results.axis.unit_in(results.timelines[task] for task in waits)
    label_axes(figure, f"{unit.capitalize()} to {goal}", "")
    keys = {found: FOUND, "Not by then": CENSORED, "Median": _MEDIAN | {"markersize": 9}}
    add_legend(figure, {name: Line2D([], [], color="0.3", **style) for name, style in keys.items()})
    return figure


def _draw(panel: Axes, row: int, waits: Waits, frames_per_unit: int, colour: str) -> None:
    """Draw a method's seeds one above another within its row, so that equal waits do not hide each other."""
    order = np.lexsort((waits.times, ~waits.found))
    x, found, (median, count, seeds) = waits.times[order] / frames_per_unit, waits.found[order], waits.summary
    y = row + (np.arange(seeds) - (seeds - 1) / 2) * min(0.6 / seeds, 0.2)
    panel.plot(x[found], y[found], color=colour, **FOUND)
    panel.plot(x[~found], y[~found], color=colour, **CENSORED)
    if math.isfinite(median):
        panel.plot(median / frames_per_unit, row, color=colour, **_MEDIAN)
    panel.text(0.99, row, f"{count}/{seeds}", transform=panel.get_yaxis_transform(), ha="right", va="center_baseline")


def _log_axis(panel: Axes, low: float, high: float) -> None:
    """Span at least a factor of 10, and leave room on the right for the numbers of seeds."""
    span = max(high / low, 10)
    low, high = high / span**1.06, high * span ** (0.3 if given_size() else 0.22)
    panel.set(xscale="log", xlim=(low, high))
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=6))
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
    panel.xaxis.set_minor_locator(NullLocator())
