"""Figures of estimates with their intervals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from oppo_dist.report.drawing import Pen, add_legend, line_keys, new_figure, panels, short_ticks, wrapped
from oppo_dist.report.statistics import Interval


class Band(NamedTuple):
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def intervals(
    shown: Mapping[str, Mapping[str, Interval]], pens: Mapping[str, Pen], unit: str, even: float | None = None
) -> Figure:
    """A panel for each title, with a row for each method. `even` marks where a probability favours neither."""
    methods = list(next(iter(shown.values())))
    labels, titles = list(map(wrapped, methods)), [wrapped(title, 36) for title in shown]
    row_inches = 0.2 + 0.16 * max(label.count("\n") + 1 for label in labels)
    label_inches = 0.085 * max(len(line) for label in labels for line in label.splitlines() or [""])
    height = 1.0 + 0.17 * max(title.count("\n") for title in titles) + row_inches * len(methods)
    figure = new_figure(label_inches + (5.0 if len(shown) == 1 else 2.9 * len(shown)), height)
    axes = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for panel, title, own in zip(axes, titles, shown.values(), strict=True):
        for row, (method, (value, low, high)) in enumerate(own.items()):
            colour = pens[method]["color"]
            panel.plot([low, high], [row, row], color=colour, linewidth=11, alpha=0.45, solid_capstyle="butt")
            panel.plot(value, row, color=colour, marker="|", markersize=14, markeredgewidth=2.2)
        if even is not None:
            panel.axvline(even, color="0.4", linestyle="--", linewidth=0.8)
            panel.set_xlim(-0.02, 1.02)
        short_ticks(panel.xaxis, 4 if len(shown) > 1 else 5)
        panel.set_title(title)
        panel.tick_params(axis="y", length=0)
    axes[0].set_yticks(range(len(methods)), labels)
    axes[0].set_ylim(len(methods) - 0.5, -0.5)
    axes[len(axes) // 2].set_xlabel(unit)
    return figure


def bands(shown: Mapping[str, Mapping[str, Band]], pens: Mapping[str, Pen], x_label: str, y_label: str) -> Figure:
    """A panel for each title, with a line for each method."""
    figure, axes = panels(list(shown))
    for panel, own in zip(axes, shown.values(), strict=True):
        for method, band in own.items():
            panel.fill_between(band.x, band.low, band.high, color=pens[method]["color"], alpha=0.15, linewidth=0)
            panel.plot(band.x, band.value, linewidth=1.5, **pens[method])
        panel.margins(x=0)
        short_ticks(panel.xaxis, 5 if len(axes) > 1 else 9)
        short_ticks(panel.yaxis, 6)
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    add_legend(figure, line_keys({method: pens[method] for method in next(iter(shown.values()))}))
    return figure
