"""Drawing numbers on the map of a task's cells or rooms, for the heat maps of policies and the maps of searches."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.patches import Patch

from oppo_dist.report.drawing import LineStyle
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.visits import OUTSIDE, ROOM_MAPS, WALL, TaskMap

_MOST_VECTOR_CELLS = 1024
"""A larger map goes into the PDF as pixels."""
MAP_COLOURS = ListedColormap(colormaps["YlOrRd"](np.linspace(0.08, 0.95, 256)))
_UNVISITED_COLOUR = "#e6ebf0"
_WALL_COLOUR = "#3c3c3c"
_MARKER: LineStyle = {"linestyle": "", "markeredgecolor": "black", "markeredgewidth": 0.6}
_MARKERS: dict[str, LineStyle] = {  # For a map's start, goal and low goal. The sizes are those of the legend.
    "S": _MARKER | {"marker": "o", "color": "white", "markersize": 5},
    "G": _MARKER | {"marker": "*", "color": "#00c07a", "markersize": 9},
    "g": _MARKER | {"marker": "^", "color": "#56b4e9", "markersize": 6},
}


def place_word(task: ReportedTask) -> str:
    return "room" if task.env in ROOM_MAPS else "cell"


def bare_grid_words(layouts: Sequence[TaskMap]) -> str:
    """Return what a caption adds about maps that the task's settings do not fix, and otherwise nothing."""
    if not all((layout.marks == ".").all() for layout in layouts):
        return ""
    return (
        " The grid is drawn as far as any run got, and without walls or goals, which MiniGrid may place anew in each "
        "episode."
    )


def aspect_of(layout: TaskMap) -> float:
    """Return a map's height over its width. Cells are square, except in a corridor that would be too thin to see."""
    rows, columns = layout.marks.shape
    return min(max(rows / columns, 0.12), 3)


def map_keys(layouts: Sequence[TaskMap], place: str, grey_label: str) -> dict[str, Artist | LineStyle]:
    """Return the legend's keys for these maps."""
    marks = {mark for layout in layouts for mark in layout.marks.flat}
    keys: dict[str, Artist | LineStyle] = {grey_label: Patch(color=_UNVISITED_COLOUR)}
    if WALL in marks:
        keys["Wall"] = Patch(color=_WALL_COLOUR)
    if place == "cell":
        names = {"S": "Start", "G": "High goal" if "g" in marks else "Goal", "g": "Low goal"}
        keys |= {name: _MARKERS[mark] for mark, name in names.items() if mark in marks}
    return keys


def draw_map(
    panel: Axes,
    layout: TaskMap,
    places: np.ndarray,
    values: np.ndarray,
    scale: ScalarMappable,
    width: float,
    place: str,
) -> None:
    """Draw a value for each of `places` on a map of this width in inches. A place without one, or with 0, is grey.

    Rooms show their numbers, and cells the start and the goals.
    """
    value_of = dict(zip(places.tolist(), values.tolist(), strict=True))
    shown = np.array([[value_of.get(number, 0.0) for number in row] for row in layout.numbers.tolist()])
    cell_points = 72 * width / shown.shape[1]
    colours = np.array(scale.to_rgba(np.ma.masked_equal(shown, 0)))
    colours[shown == 0] = to_rgba(_UNVISITED_COLOUR)
    colours[layout.marks == WALL] = to_rgba(_WALL_COLOUR)
    colours[layout.marks == OUTSIDE] = to_rgba("white")
    rasterized = shown.size > _MOST_VECTOR_CELLS
    if place == "room":
        panel.pcolormesh(colours, rasterized=rasterized, edgecolors="white", linewidth=min(cell_points / 12, 1))
        font_points = min(0.48 * cell_points, rcParams["font.size"])
        for (row, column), number in np.ndenumerate(layout.numbers):
            if number >= 0 and cell_points >= 9:
                ink = "white" if colours[row, column, :3].mean() < 0.45 else "black"
                panel.text(column + 0.5, row + 0.53, str(number), ha="center", va="center", color=ink, size=font_points)
    else:
        panel.pcolormesh(colours, rasterized=rasterized, edgecolors="face", linewidth=0.1)
        for mark, style in _MARKERS.items():
            rows, columns = np.nonzero(layout.marks == mark)
            points = min(max(0.6 * cell_points, 3), 9) * (1.6 if mark == "G" else 1)  # A star looks smaller.
            sized = LineStyle(style, markersize=points)
            panel.plot(columns + 0.5, rows + 0.5, clip_on=False, in_layout=False, **sized)
    panel.set(xlim=(0, shown.shape[1]), ylim=(shown.shape[0], 0))
