"""These heat maps show where each method went in each quarter of training, on the task's cells or rooms."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from oppo_dist.errors import many
from oppo_dist.report.boards import OUTSIDE, WALL, Board, board_of, has_room_map
from oppo_dist.report.drawing import LineStyle, add_legend, given_size, new_figure, text_inches, wrapped_to
from oppo_dist.report.parts import Files, Plot
from oppo_dist.report.results import Results
from oppo_dist.report.table_formats import csv_bytes
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.visits import PERIODS, mean_shares, period_edges
from oppo_dist.report.wording import listing, short

_MOST_ACROSS = 6
"""With more methods than this, each has a row and not a column."""
_MOST_VECTOR_CELLS = 1024
_NARROW_INCHES = 4.5
"""A narrower figure has its colour bar below the maps."""
_COLOURS = ListedColormap(colormaps["YlOrRd"](np.linspace(0.08, 0.95, 256)))
_UNVISITED, _WALL = "#e6ebf0", "#3c3c3c"
_MARKER: LineStyle = {"linestyle": "", "markeredgecolor": "black", "markeredgewidth": 0.6}
_MARKS: dict[str, LineStyle] = {
    "S": _MARKER | {"marker": "o", "color": "white"},
    "G": _MARKER | {"marker": "*", "color": "#00c07a"},
    "g": _MARKER | {"marker": "^", "color": "#56b4e9"},
}


@dataclass(frozen=True)
class _Heat:
    """This is one method's heat map of one task."""

    board: Board
    places: np.ndarray
    shares: np.ndarray  # [PERIODS, places]
    seeds: np.ndarray  # [PERIODS] How many seeds each period's shares average.


def plots(results: Results) -> Iterator[Plot]:
    names: set[str] = set()
    for task, heats in _heats(results).items():
        stem = "visits_" + re.sub(r"[^a-z0-9]+", "_", task.name.lower())[:60].strip("_")
        name = next(each for n in itertools.count(1) if (each := stem + f"_{n}" * (n > 1)) not in names)
        names.add(name)
        place = "room" if has_room_map(task.env) else "cell"
        caption = (
            f"Of the training episodes that ended in each quarter of training, the share that visited a {place} at "
            "least once: the mean over seeds, on a logarithmic scale. It does not show how long the agent stayed."
        )
        if not any((heat.board.marks == "S").any() for heat in heats.values()):
            caption += (
                " The grid is drawn as far as any run got, and without walls or goals, which MiniGrid may place anew "
                "in each episode."
            )
        caption += f" Seeds: {'; '.join(f'{method}, {heat.seeds.max()}' for method, heat in heats.items())}."
        yield Plot(name, f"Visits in {task.title}", caption, partial(_figure, results, task, heats, place))


def files(results: Results) -> Files:
    """Return the heat maps' numbers as CSV. A place that a method never visited has no rows."""
    rows = []
    for task, heats in _heats(results).items():
        edges = period_edges(results.timelines[task].final).tolist()
        for (method, heat), period in itertools.product(heats.items(), range(PERIODS)):
            head = [task.name, method, edges[period], edges[period + 1], int(heat.seeds[period])]
            rows += [[*head, *pair] for pair in zip(heat.places.tolist(), heat.shares[period].tolist(), strict=True)]
    header = ["env", "method", "after_frames", "to_frames", "seeds", "cell_or_room", "share_of_episodes"]
    return {"tables/visits.csv": csv_bytes(header, rows)} if rows else {}


def warnings(results: Results) -> Iterator[str]:
    if lacking := [str(digest.run) for digest in results.digests if digest.lacks_visits]:
        yield (
            f"In no heat map or count of cells, since some episodes were stored without their cells or rooms, "
            f"{many(len(lacking), 'run')}: {listing(lacking, 4)}."
        )
    for task, heats in _heats(results).items():
        if off := {place for heat in heats.values() for place in np.setdiff1d(heat.places, heat.board.numbers)}:
            yield f"The map of {task.title} has no place for these numbers: {listing(map(str, sorted(off)))}."


def _heats(results: Results) -> dict[ReportedTask, dict[str, _Heat]]:
    """Return the heat maps by task and method. They hold the runs that got as far as the task's final frame."""
    heats = {}
    for task, timeline in results.timelines.items():
        seeds = {
            method: own
            for method in results.methods
            if (own := [d.visits for d in results.runs(method, task) if d.visits and d.run.reach >= timeline.final])
        }
        means = {method: mean_shares(own) for method, own in seeds.items()}
        if means and len(visited := np.concatenate([places for places, _ in means.values()])):
            heats[task] = {
                method: _Heat(
                    board_of(results.runs(method, task)[0].run, visited),
                    *means[method],
                    np.count_nonzero([seed.episodes for seed in own], axis=0),
                )
                for method, own in seeds.items()
            }
    return heats


def _figure(results: Results, task: ReportedTask, heats: dict[str, _Heat], place: str) -> Figure:
    timeline = results.timelines[task]
    edges = period_edges(timeline.final) / results.axis.frames_per_unit(timeline)
    unit = results.axis.unit_in([timeline])
    periods = [f"{short(start)}\N{EN DASH}{short(end)} {unit}" for start, end in itertools.pairwise(edges)]
    figure, grid, inches = _grid(list(heats), periods, max(_aspect(heat.board) for heat in heats.values()))

    least = min(np.min(heat.shares, initial=1, where=heat.shares > 0) for heat in heats.values())
    decades = max(math.ceil(-math.log10(least)), 1)
    scale = ScalarMappable(LogNorm(10.0**-decades, 1), _COLOURS)
    for panels, heat in zip(grid, heats.values(), strict=True):
        cell_points = 72 * inches / heat.board.marks.shape[1]
        for panel, shares, seeds in zip(panels, heat.shares, heat.seeds, strict=True):
            if seeds:
                _draw(panel, heat.board, heat.board.spread(heat.places, shares), scale, cell_points, place)
            else:
                panel.text(0.5, 0.5, wrapped_to("no episode ended", inches), ha="center", va="center", color="0.4")
            panel.set(xticks=[], yticks=[], frame_on=False, box_aspect=_aspect(heat.board))
    _add_colour_bar(figure, scale, decades, place)
    add_legend(figure, _keys("".join(mark for heat in heats.values() for mark in heat.board.marks.flat), place))
    return figure


def _aspect(board: Board) -> float:
    """Return a map's height over its width. Cells are square, except in a corridor that would be too thin to see."""
    rows, columns = board.marks.shape
    return min(max(rows / columns, 0.12), 3)


def _is_narrow() -> bool:
    return bool((size := given_size()) and size.width < _NARROW_INCHES)


def _grid(methods: list[str], periods: list[str], aspect: float) -> tuple[Figure, np.ndarray, float]:
    """Return a figure, its labelled panels as `[methods, periods]`, and about how many inches wide each is."""
    size = given_size()
    if size and size.height:  # The way round that gives the larger maps.
        shapes = (len(methods), PERIODS), (PERIODS, len(methods))
        widths = [min(size.width / columns, size.height / rows / aspect) for columns, rows in shapes]
        is_across = widths[0] >= widths[1]
    else:
        is_across = 1 < len(methods) <= _MOST_ACROSS
    across, down = (methods, periods) if is_across else (periods, methods)

    is_flat = aspect < 0.6  # Such a map is too low for an upright label beside it.
    label_inches = 0.6 if is_across or _is_narrow() else 1.6
    beside = (label_inches + 0.1 if is_flat else 0.4) + (0 if _is_narrow() else 0.9)
    above_and_below = 0.9 if _is_narrow() else 0.4
    width = max(size.width - beside, 0.5) / len(across) if size else 2.4 if is_flat else 1.7 if aspect < 1.5 else 1.1
    height = max(size.height - above_and_below - 0.3, 0.3) / len(down) if size and size.height else width * aspect
    names = [wrapped_to(title, label_inches if is_flat else max(height, 0.7)) for title in down]
    if is_flat:
        height = max(height, text_inches(max(name.count("\n") + 1 for name in names)))
    figure = new_figure(width * len(across) + beside, (height + 0.08) * len(down) + above_and_below)
    figure.set_layout_engine("constrained", w_pad=0.03, h_pad=0.03, hspace=0, wspace=0)
    grid = figure.subplots(len(down), len(across), squeeze=False)
    for panel, title in zip(grid[0], across, strict=True):
        panel.set_title(wrapped_to(title, width), fontsize="medium")
    for panel, name in zip(grid[:, 0], names, strict=True):
        panel.set_ylabel(name, **LineStyle(rotation=0, ha="right", va="center") if is_flat else {})
    return figure, grid.T if is_across else grid, min(width, height / aspect)


def _add_colour_bar(figure: Figure, scale: ScalarMappable, decades: int, place: str) -> None:
    is_below = _is_narrow()
    inches = figure.get_figwidth() if is_below else figure.get_figheight()
    powers = [10.0**-power for power in range(0, decades + 1, math.ceil(decades / 4))]
    bar = figure.colorbar(
        scale,
        ax=figure.axes,
        location="bottom" if is_below else "right",
        aspect=max(8 * inches, 10),
        shrink=0.8,
        pad=0.02,
    )
    bar.set_ticks(powers, labels=[f"{100 * power:.{decades}f}".rstrip("0").rstrip(".") + "%" for power in powers])
    bar.minorticks_off()
    bar.set_label(wrapped_to(f"Episodes that visited the {place}", inches - 0.3))


def _draw(panel: Axes, board: Board, shares: np.ndarray, scale: ScalarMappable, cell_points: float, place: str) -> None:
    colours = np.array(scale.to_rgba(np.ma.masked_where(~(shares > 0), shares)))
    colours[~(shares > 0)] = to_rgba(_UNVISITED)
    colours[board.marks == WALL] = to_rgba(_WALL)
    colours[board.marks == OUTSIDE] = to_rgba("white")
    edges: LineStyle = (
        {"edgecolors": "white", "linewidth": min(cell_points / 12, 1)} if place == "room" else {"edgecolors": "face"}
    )
    panel.pcolormesh(colours, rasterized=shares.size > _MOST_VECTOR_CELLS, **LineStyle(linewidth=0.1) | edges)
    if place == "room":
        for (row, column), number in np.ndenumerate(board.numbers):
            if number >= 0 and cell_points >= 9:
                ink = "white" if colours[row, column, :3].mean() < 0.45 else "black"
                points = min(0.48 * cell_points, rcParams["font.size"])
                panel.text(column + 0.5, row + 0.53, str(number), ha="center", va="center", color=ink, size=points)
    else:
        for mark, style in _MARKS.items():
            rows, columns = np.nonzero(board.marks == mark)
            points = min(max(0.6 * cell_points, 3), 9) * (1.6 if mark == "G" else 1)
            panel.plot(columns + 0.5, rows + 0.5, markersize=points, clip_on=False, in_layout=False, **style)
    panel.set(xlim=(0, shares.shape[1]), ylim=(shares.shape[0], 0))


def _keys(marks: str, place: str) -> dict[str, Artist]:
    keys: dict[str, Artist] = {"Not visited": Patch(color=_UNVISITED)}
    keys |= {"Wall": Patch(color=_WALL)} if WALL in marks else {}
    names = {"S": "Start", "G": "High goal" if "g" in marks else "Goal", "g": "Low goal"} if place == "cell" else {}
    sizes = {"S": 5, "G": 9, "g": 6}
    return keys | {
        name: Line2D([], [], markersize=sizes[mark], **_MARKS[mark]) for mark, name in names.items() if mark in marks
    }
