"""Improvement in area under the curve over the baseline: figure 3 of Taïga et al."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullLocator

from oppo_dist.report.drawing import add_legend, new_figure, wrapped
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import improvement, spread
from oppo_dist.report.wording import game_title, short
from oppo_dist.study.game_sets import taxonomy_class

_CLASSES = {
    "human-optimal": ("Easy: human optimal", "#4393c3"),
    "score-exploit": ("Easy: score exploit", "#1b9e77"),
    "dense-reward": ("Hard: dense reward", "#f4a340"),
    "sparse-reward": ("Hard: sparse reward", "#d6301f"),
    "montezuma_revenge": ("Montezuma's Revenge", "#7b3294"),
    None: ("Not classified", "#aaaaaa"),
}
_LINEAR_PERCENT = 100
_DEFINITION = (
    "100 × (A − B) / |B|, where A and B are the areas under the mean learning curves of the method and the baseline. "
    "Better is positive for a negative baseline too. Against B = 0 it is 0 if A is 0, and otherwise infinite"
)

Percents = dict[str, float]


def areas(results: Results) -> Section:
    baseline = results.baseline
    heights = {
        method: {game: spread([run.area for run in runs]).mean for game, runs in games.items()}
        for method, games in results.methods.items()
    }
    base = {game: height for game, height in heights.pop(baseline, {}).items() if not math.isnan(height)}
    percents = {
        method: found
        for method, own in heights.items()
        if (
            found := {
                game: improvement(own[game], base[game]) for game in base if not math.isnan(own.get(game, math.nan))
            }
        )
    }
    if not percents:
        return Section("", [], [f"The baseline, {baseline}, shares no score with another method."] if heights else [])

    rows: list[list[Cell]] = [
        [game_title(game), taxonomy_class(game) or "", results.timelines[game].final, height]
        + [own.get(game) for own in percents.values()]
        for game, height in base.items()
    ]
    title = f"Improvement in area under the curve over {baseline}"
    unit = (
        f"Percent improvement over {baseline} in the area under the curve of raw training score. "
        "The baseline's area is given as its curve's mean height"
    )
    caption = f"{_DEFINITION}, which a hatched bar shows. Colours follow the taxonomy of Bellemare et al. 2016."
    header = ["Game", "Class", "Frames", "Baseline's area", *percents]
    plot = Plot("improvement", title, caption, lambda: _figure(percents, baseline))
    return Section("Area under the curve", [plot, Table("improvement", title, unit, header, rows, f"{_DEFINITION}.")])


def _figure(percents: dict[str, Percents], baseline: str) -> Figure:
    games = {game for own in percents.values() for game in own}
    name_inches = 0.075 * max(len(game_title(game)) for game in games)
    columns = max(1, min(len(percents), int(11.6 / max(2.3, 0.19 * len(games) + 0.7))))
    rows = math.ceil(len(percents) / columns)
    columns = math.ceil(len(percents) / rows)
    width = max(2.3 if columns > 2 else 7 / columns, 0.18 * len(games) + 0.8)
    titles = [wrapped(method, int(8 * width)) for method in percents]
    height = 2.3 + 0.17 * max(title.count("\n") for title in titles) + (name_inches if len(games) > 1 else 0.3)
    figure = new_figure(width * columns, height * rows)
    grid = figure.add_gridspec(rows, columns)

    finite = [value for own in percents.values() for value in own.values() if math.isfinite(value)]
    for number, (title, own) in enumerate(zip(titles, percents.values(), strict=True)):
        _bars(figure.add_subplot(grid[number], title=title), own, min([0, *finite]), max([0, *finite]))
    figure.supylabel("Improvement in area (%)")
    classes = {_class(game) for game in games}
    keys = {name: Patch(color=colour) for key, (name, colour) in _CLASSES.items() if key in classes}
    if classes != {None}:
        add_legend(figure, keys)
    figure.supxlabel(wrapped(f"Baseline: {baseline}", int(8 * width * columns)))
    return figure


def _bars(panel: Axes, percents: Percents, least: float, most: float) -> None:
    """All panels share their scale, which turns logarithmic past ±100% so that one game does not flatten the rest."""
    games = sorted(percents, key=percents.__getitem__)
    extent = max(-least, most, 1.0)
    room = 0.3 * min(extent, _LINEAR_PERCENT)
    low, high = min(1.3 * least, -room), max(1.3 * most, room)
    values = np.clip([percents[game] for game in games], low, high)
    bars = panel.bar(range(len(games)), values, color=[_CLASSES[_class(game)][1] for game in games])
    for place, (bar, game) in enumerate(zip(bars, games, strict=True)):
        if math.isinf(percents[game]):
            bar.set(hatch="////", edgecolor="white", linewidth=0)
            side = "top" if percents[game] < 0 else "bottom"
            panel.text(place, 0, "∞", ha="center", va="bottom" if side == "top" else "top")
    if extent > 3 * _LINEAR_PERCENT:
        panel.set_yscale("symlog", linthresh=_LINEAR_PERCENT, linscale=max(1, math.log10(extent) / 2))
        decades = range(2, math.ceil(math.log10(extent)) + 1, math.ceil(math.log10(extent) / 4))
        panel.set_yticks([0, *(sign * 10**power for power in decades for sign in (-1, 1))])
        panel.yaxis.set_minor_locator(NullLocator())
    panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value).replace("-", "−")))
    panel.set(ylim=(low, high), xlim=(-0.8 if len(games) > 2 else -1.2, len(games) + (-0.2 if len(games) > 2 else 0.2)))
    panel.set_xticks(range(len(games)), map(game_title, games), rotation=90 if len(games) > 1 else 0, fontsize=8.5)
    panel.axhline(0, color="black", linewidth=0.8)
    panel.grid(visible=False, axis="x")


def _class(game: str) -> str | None:
    return game if game in _CLASSES else taxonomy_class(game)
