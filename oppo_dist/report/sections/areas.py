"""This section shows each method's gain over the baseline in area under the curve, as in Taïga et al.'s figure 3."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullLocator

from oppo_dist.report.curve_panels import score_words
from oppo_dist.report.drawing import add_legend, given_size, label_axes, new_figure, wrapped, wrapped_to
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import improvement, spread
from oppo_dist.report.wording import game_title, short
from oppo_dist.study.game_sets import taxonomy_class

_DEFINITION = (
    "100 × (A − B) / |B|, where A and B are the areas under the mean learning curves of the method and the baseline. "
    "Better is positive for a negative baseline too. Against B = 0 it is 0 if A is 0, and otherwise infinite"
)
_CLASSES = {
    "human-optimal": ("Easy: human optimal", "#4393c3"),
    "score-exploit": ("Easy: score exploit", "#1b9e77"),
    "dense-reward": ("Hard: dense reward", "#f4a340"),
    "sparse-reward": ("Hard: sparse reward", "#d6301f"),
    "montezuma_revenge": ("Montezuma's Revenge", "#7b3294"),
    None: ("Not classified", "#aaaaaa"),
}
_LINEAR_PERCENT = 100
_PAGE_INCHES = 11.6


class _Bar(NamedTuple):
    percent: float
    name: str
    game: str


def section(results: Results) -> Section:
    baseline = results.baseline
    heights = {
        method: {game: spread([run.area for run in runs]).mean for game, runs in games.items()}
        for method, games in results.methods.items()
    }
    base = {game: height for game, height in heights.pop(baseline, {}).items() if not math.isnan(height)}
    percents = {}
    for method, own in heights.items():
        if shared := [game for game in base if not math.isnan(own.get(game, math.nan))]:
            percents[method] = {game: improvement(own[game], base[game]) for game in shared}
    if not percents:
        return Section("", [], [f"The baseline, {baseline}, shares no score with another method."] if heights else [])

    rows: list[list[Cell]] = []
    for game, height in base.items():
        cells = [own.get(game) for own in percents.values()]
        rows.append([game_title(game), taxonomy_class(game) or "", results.timelines[game].final, height, *cells])
    title = f"Improvement in area under the curve over {baseline}"
    unit = (
        f"Percent improvement over {baseline} in the area under the curve of raw score {score_words(results)}. "
        "The baseline's area is given as its curve's mean height"
    )
    caption = f"{_DEFINITION}, which a hatched bar shows. Colours follow the taxonomy of Bellemare et al. 2016."
    starred = {game for study in results.sources.studies for game in study.index.tuned_on if game in base}
    caption += " A star marks a game that the methods were tuned on." if starred else ""
    header = ["Game", "Class", "Frames", "Baseline's area", *percents]
    plot = Plot("improvement", title, caption, lambda: _figure(percents, baseline, starred))
    return Section("Area under the curve", [plot, Table("improvement", title, unit, header, rows, f"{_DEFINITION}.")])


def _figure(percents: Mapping[str, Mapping[str, float]], baseline: str, starred: set[str]) -> Figure:
    """Draw each method's percent in each game as sorted bars, coloured by the game's class in the taxonomy.

    Each method has its own panel, except that a few methods in a single game share one.
    """
    names = {game: game_title(game) + (" ★" if game in starred else "") for own in percents.values() for game in own}
    if is_one_panel := len(names) == 1 and len(percents) <= 8:
        ((game, title),) = names.items()
        shown = {title: [_Bar(own[game], wrapped(method, 14), game) for method, own in percents.items()]}
        least_width = 1.3 * len(percents) + 1
        names_height = 0.16 * max(bar.name.count("\n") + 1 for bar in shown[title])
    else:
        shown = {method: [_Bar(own[game], names[game], game) for game in own] for method, own in percents.items()}
        least_width = max(0.18 * len(names) + 0.8, min(0.13 * max(map(len, shown)), 3.8), 2.3)
        names_height = 0.075 * max(map(len, names.values()))
    size = given_size()
    page = 1.5 * size.width if size else _PAGE_INCHES  # A figure of a given size may shrink its text.
    rows = math.ceil(len(shown) / max(1, int(page / least_width)))
    columns = math.ceil(len(shown) / rows)
    width = size.width / columns if size else max(least_width, 7 / columns)
    titles = [wrapped_to(title, 0.6 * width) for title in shown]
    height = (1.4 if size else 2.3) + 0.17 * max(title.count("\n") for title in titles) + names_height
    figure = new_figure(width * columns, height * rows + 0.4)
    grid = figure.add_gridspec(rows, columns)

    finite = [0, *(bar.percent for bars in shown.values() for bar in bars if math.isfinite(bar.percent))]
    for number, (title, bars) in enumerate(zip(titles, shown.values(), strict=True)):
        panel = figure.add_subplot(grid[number])
        panel.set_title(title, fontweight="bold")
        _set_scale(panel, min(finite), max(finite))
        _draw(panel, sorted(bars), rotation=0 if is_one_panel else 90)
    scale = f". The scale is logarithmic past ±{_LINEAR_PERCENT}%." if panel.get_yscale() == "symlog" else ""
    label_axes(figure, f"Baseline: {baseline}{scale}", "Improvement in area (%)")
    if (classes := set(map(_class, names))) != {None}:
        add_legend(figure, {name: Patch(color=colour) for key, (name, colour) in _CLASSES.items() if key in classes})
    return figure


def _set_scale(panel: Axes, least: float, most: float) -> None:
    """Set the y axis, which is the same in every panel. It turns logarithmic where one game would flatten the rest."""
    extent = max(-least, most, 1.0)
    if extent > 3 * _LINEAR_PERCENT:
        decades = math.log10(extent / _LINEAR_PERCENT)
        panel.set_yscale("symlog", linthresh=_LINEAR_PERCENT, linscale=max(0.8, decades / 2))
        powers = [100 * 10**power for power in range(0, math.ceil(decades) + 1, math.ceil(decades / 3))]
        sizes = powers + ([50, 300] if decades < 1 else [])
        panel.set_yticks([0, *(sign * size for size in sizes for sign in (-1, 1))])
        panel.yaxis.set_minor_locator(NullLocator())
    panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value).replace("-", "−")))
    room = 0.3 * min(extent, _LINEAR_PERCENT)
    panel.set_ylim(min(1.3 * least, -room), max(1.3 * most, room))


def _draw(panel: Axes, bars: list[_Bar], rotation: int) -> None:
    heights = np.clip([bar.percent for bar in bars], *panel.get_ylim())
    patches = panel.bar(range(len(bars)), heights, color=[_CLASSES[_class(bar.game)][1] for bar in bars])
    for place, (patch, bar) in enumerate(zip(patches, bars, strict=True)):
        if math.isinf(bar.percent):
            patch.set(hatch="////", edgecolor="white", linewidth=0)
            panel.text(place, 0, "∞", ha="center", va="bottom" if bar.percent < 0 else "top", fontsize="large")
    margin = max(0.7, (4 - len(bars)) / 2)
    panel.set_xlim(-margin, len(bars) - 1 + margin)
    panel.set_xticks(
        range(len(bars)), [bar.name for bar in bars], rotation=rotation, fontsize=0.94 * rcParams["font.size"]
    )
    panel.axhline(0, color="black", linewidth=0.8)
    panel.grid(visible=False, axis="x")


def _class(game: str) -> str | None:
    return game if game in _CLASSES else taxonomy_class(game)
