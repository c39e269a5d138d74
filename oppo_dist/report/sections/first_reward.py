"""These parts show how long each seed took to find its first reward. A seed that found none is censored."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from oppo_dist.report.drawing import LineStyle, add_legend, given_size, label_axes, panels, text_inches, wrapped
from oppo_dist.report.parts import Cell, FirstReward, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import censored_median
from oppo_dist.report.wording import game_title, short

_AT_ONCE = 0.01
"""A game without a map is drawn only if a seed went without a reward for more than this share of training."""
_FOUND: LineStyle = {"marker": "o", "markersize": 4.5, "markeredgewidth": 0, "linestyle": "", "alpha": 0.8}
_CENSORED: LineStyle = {"marker": ">", "markersize": 5, "markerfacecolor": "white", "linestyle": ""}
_MEDIAN: LineStyle = {"marker": "|", "markersize": 13, "markeredgewidth": 1.4, "linestyle": ""}


class _Waits(NamedTuple):
    """These arrays describe a method's seeds in one game."""

    frames: np.ndarray  # When each seed found its first reward, or else how far it was watched.
    found: np.ndarray

    @property
    def summary(self) -> FirstReward:
        return FirstReward(censored_median(self.frames, self.found), int(self.found.sum()), len(self.found))


def parts(results: Results) -> Iterator[Plot | Table]:
    methods = results.own_methods
    waits = {game: own for game in results.timelines if (own := _waits(results, game))}
    if not waits:
        return
    title = "Frames to the first reward"
    what = "the first positive reward in training, or on the bandit tile the first goal"
    if sparse := {game: own for game, own in waits.items() if _is_worth_drawing(results, game, own)}:
        caption = (
            f"Each dot is a seed's wait for {what}. A seed that had none is an open arrow at the frame where it was "
            "last compared: its wait is longer, by an unknown amount. The bar is the Kaplan-Meier median, unless "
            "that lies past the frames compared. The numbers say how many seeds had a reward."
        )
        yield Plot("first_reward", "Time to the first reward", caption, partial(_figure, results, sparse))
    rows: list[list[Cell]] = [
        [game_title(game), results.timelines[game].final, *(own[m].summary if m in own else None for m in methods)]
        for game, own in waits.items()
    ]
    unit = f"Frames until {what}: the median over seeds (those that had one, of all)"
    note = (
        "The median is Kaplan and Meier's: a seed that had none counts as waiting longer than it was watched. "
        "It is ∞ if it lies past the frames compared."
    )
    yield Table("first_reward", title, unit, ["Game", "Frames", *methods], rows, note)


def _waits(results: Results, game: str) -> dict[str, _Waits]:
    waits = {}
    for method in results.own_methods:
        if runs := results.runs(method, game):
            watched = np.minimum([digest.run.reach for digest in runs], results.timelines[game].final)
            first = np.array([digest.first_reward for digest in runs])
            waits[method] = _Waits(np.minimum(first, watched), first <= watched)
    return waits


def _is_worth_drawing(results: Results, game: str, waits: dict[str, _Waits]) -> bool:
    has_map = any(digest.visits for method in waits for digest in results.runs(method, game))
    return has_map or max(own.frames.max() for own in waits.values()) > _AT_ONCE * results.timelines[game].final


def _figure(results: Results, waits: dict[str, dict[str, _Waits]]) -> Figure:
    methods = [method for method in results.own_methods if any(method in own for own in waits.values())]
    labels, styles = [wrapped(method, 24) for method in methods], results.styles
    row_inches = 0.14 + text_inches(max(label.count("\n") + 1 for label in labels))
    figure, axes = panels(list(map(game_title, waits)), height=0.7 + row_inches * len(methods))
    for panel, (game, own) in zip(axes, waits.items(), strict=True):
        per_unit = results.axis.frames_per_unit(results.timelines[game])
        for method, seeds in own.items():
            _draw(panel, methods.index(method), seeds, per_unit, styles[method]["color"])
        _log_axis(panel, min(seeds.frames.min() for seeds in own.values()) / per_unit, panel.dataLim.x1)
        spec = panel.get_subplotspec()
        panel.set_yticks(range(len(methods)), labels if spec and spec.is_first_col() else [""] * len(methods))
        panel.set_ylim(len(methods) - 0.5, -0.5)
        panel.tick_params(axis="y", length=0)
        panel.grid(visible=False, axis="y")
    unit = results.axis.unit_in(results.timelines[game] for game in waits)
    label_axes(figure, f"{unit.capitalize()} to the first reward", "")
    keys = {"Found a reward": _FOUND, "None by then": _CENSORED, "Median": _MEDIAN | {"markersize": 9}}
    add_legend(figure, {name: Line2D([], [], color="0.3", **style) for name, style in keys.items()})
    return figure


def _draw(panel: Axes, row: int, waits: _Waits, frames_per_unit: int, colour: str) -> None:
    """Draw a method's seeds one above another within its row, so that equal waits do not hide each other."""
    order = np.lexsort((waits.frames, ~waits.found))
    x, found, (median, count, seeds) = waits.frames[order] / frames_per_unit, waits.found[order], waits.summary
    y = row + (np.arange(seeds) - (seeds - 1) / 2) * min(0.6 / seeds, 0.2)
    panel.plot(x[found], y[found], color=colour, **_FOUND)
    panel.plot(x[~found], y[~found], color=colour, **_CENSORED)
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
