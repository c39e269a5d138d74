"""What all figures share: colours, grids of panels, ticks, labels and legends."""

import itertools
import math
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from oppo_dist.report.options import Limits, Size
from oppo_dist.report.wording import abbreviate, setting_text

LineStyle = dict[str, Any]
"""Keyword arguments for matplotlib's `plot`."""
REFERENCE_LINE: LineStyle = {"color": "0.4", "linestyle": "--", "linewidth": 0.8}
GIVEN_SIZE: ContextVar[Size | None] = ContextVar("size", default=None)
"""The size that the user gave, if any. Like matplotlib's own style, it is set while a plot is being drawn."""

_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#7b3294",
    "#8c6d31",
    "#e7298a",
    "#99a820",
)
_DASHES = ("-", "--", ":", "-.")
_CSV_DASHES = ((0, (3, 1.2)), (0, (3, 1, 1, 1, 1, 1)), (0, (6, 1.5)), (0, (1, 2.5)))
_MOST_LEGEND_COLUMNS = 8


def line_styles(
    names: Collection[str], baseline: str, chosen: Mapping[str, str], dashed: Collection[str]
) -> dict[str, LineStyle]:
    """Return a colour and a dash for each name.

    The baseline is black, and no other name gets a colour that is near a `chosen` one. When the colours run out, they
    repeat with the next dash.
    """
    free = [own for own in _COLOURS if all(math.dist(to_rgb(own), to_rgb(other)) > 0.2 for other in chosen.values())]
    unused = itertools.cycle(itertools.product(range(len(_DASHES)), free or _COLOURS))
    fixed = {baseline: "#222222", **chosen}
    styles = {}
    for name in names:
        dash, colour = (0, fixed[name]) if name in fixed else next(unused)
        styles[name] = {"color": colour, "linestyle": _CSV_DASHES[dash] if name in dashed else _DASHES[dash]}
    return styles


def wrap(label: str, letters: int = 32) -> str:
    return textwrap.fill(label, letters, break_on_hyphens=False)


def wrap_to_inches(label: str, inches: float) -> str:
    """Wrap a label to lines of about this length in the present font. Words of up to 16 letters stay whole."""
    letters = int(inches * 72 / (0.62 * rcParams["font.size"]))  # A letter is about 0.62 of the font's size wide.
    has_long_word = any(len(word) > 16 for word in label.split())
    return textwrap.fill(label, max(letters, 8), break_on_hyphens=has_long_word, break_long_words=has_long_word)


def most_lines(labels: Iterable[str]) -> int:
    """Return the number of lines in the tallest label."""
    return max(label.count("\n") + 1 for label in labels)


def text_height(labels: Iterable[str]) -> float:
    """Return the height of the tallest label in the present font, in inches."""
    return most_lines(labels) * 1.3 * rcParams["font.size"] / 72


def font_lacks(label: str) -> bool:
    """Return whether the label has a character that the figures' font lacks."""
    known = get_font(findfont("DejaVu Sans")).get_charmap()
    return any(ord(character) not in known for character in wrap(label, 10**6))


def new_figure(width: float, height: float) -> Figure:
    """Return a figure of this many inches, except for a side that the user gave."""
    size = GIVEN_SIZE.get()
    figure = Figure((size.width, size.height or height) if size else (width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def panels(titles: Sequence[str], extra_height: float = 0, height: float | None = None) -> tuple[Figure, list[Axes]]:
    """Return a figure and its grid of panels, one for each title. The heights are a panel's, in inches."""
    columns = _count_columns(len(titles))
    rows = math.ceil(len(titles) / columns)
    if size := GIVEN_SIZE.get():
        width = size.width / columns
        usual_height = max(width * (0.57 if columns == 1 else 0.7), 1.4)
        titles = [wrap_to_inches(title, 0.85 * width) for title in titles]
    else:
        width, usual_height = {1: (7.0, 4.0), 2: (4.8, 3.3), 3: (3.7, 2.7), 4: (2.9, 2.0)}[columns]
        titles = [wrap(title, int(width * 8)) for title in titles]
    row_height = (height or usual_height) + extra_height + 0.17 * (most_lines(titles) - 1)
    figure = new_figure(width * columns, row_height * rows + 0.3)
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[number], title=title) for number, title in enumerate(titles)]


def _count_columns(count: int) -> int:
    """Return the number of columns in a grid of `count` panels."""
    if (size := GIVEN_SIZE.get()) is None:
        return {1: 1, 2: 2, 4: 2}.get(count, 3 if count < 10 else 4)
    if (height := size.height) is None:  # Panels are at least about 1.5 inches wide, and the rows are evenly filled.
        rows = math.ceil(count / max(int(size.width / 1.5), 1))
        return math.ceil(count / rows)
    # The grid that has room for the largest panels which are 1.3 times as wide as high.
    return max(range(1, count + 1), key=lambda n: min(size.width / n / 1.3, height / math.ceil(count / n)))


class _FittingLocator(MaxNLocator):
    """Places at most `most` ticks, and fewer on an axis that is too short for their labels."""

    def __init__(self, most: int, whole: bool) -> None:
        super().__init__(most, steps=[1, 2, 2.5, 5, 10], integer=whole)
        self._most = most

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        room = self.axis.get_tick_space() * (0.8 if self.axis is self.axis.axes.xaxis else 1.2)
        self.set_params(nbins=max(min(self._most, int(room)), 2))
        return super().__call__()


def short_ticks(axis: Axis, most: int = 5, *, whole: bool = False) -> None:
    """Label the axis with ticks such as `50M` and `2k`, with as many digits as tell neighbours apart."""

    def label(value: float, _: float) -> str:
        is_exact = all(abbreviate(tick) == abbreviate(tick, 10) for tick in axis.get_majorticklocs())
        return abbreviate(value, 4 if is_exact else 10).replace("-", "−")

    axis.set_major_locator(_FittingLocator(most, whole))
    axis.set_major_formatter(label)


def setting_axis(panel: Axes, key: str, values: Iterable[Any]) -> dict[str, int]:
    """Make the x axis show a setting's values, and return the place of each by its `setting_text`.

    The values are spaced evenly, since sweeps are often geometric, or hold 0 or a name. Numbers come first, in order.
    """
    ordered = sorted(
        values, key=lambda value: (0, value) if isinstance(value, int | float) else (1, setting_text(value))
    )
    texts = list(dict.fromkeys(map(setting_text, ordered)))
    labels = [text if len(text) <= 14 else f"…{text[-13:]}" for text in texts]
    stride = math.ceil(len(labels) / 14)
    letters = len(labels) * (max(map(len, labels)) + 1)
    is_crowded = letters > (60 if len(panel.figure.axes) == 1 else 28)
    panel.set_xticks(range(0, len(labels), stride), labels[::stride], rotation=90 if is_crowded else 0)
    panel.set(xlabel=key, xlim=(-0.5, len(labels) - 0.5))
    return {text: place for place, text in enumerate(texts)}


def label_rows(panel: Axes, labels: Sequence[str]) -> None:
    """Give the y axis a row for each label, from the top down."""
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(len(labels) - 0.5, -0.5)


def set_limits(axis: Axis, limits: Limits) -> None:
    """Move the ends of the axis that the user gave. An open end gives way, so that the axis never turns round."""
    set_ends = axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim
    own_low, own_high = axis.get_view_interval()
    low, high = limits
    if low is not None and high is not None:
        set_ends(low, high)
    elif low is not None:
        set_ends(low, own_high if own_high > low else low + (own_high - own_low))
    elif high is not None:
        set_ends(own_low if own_low < high else high - (own_high - own_low), high)


def label_axes(figure: Figure, x_label: str, y_label: str = "") -> None:
    """Give a figure the axis labels that its panels share."""
    x_label = wrap_to_inches(x_label, 0.9 * figure.get_figwidth())
    y_label = wrap_to_inches(y_label, 0.9 * figure.get_figheight())
    if len(figure.axes) == 1:
        figure.axes[0].set_xlabel(x_label, size=rcParams["figure.labelsize"])
        figure.axes[0].set_ylabel(y_label, size=rcParams["figure.labelsize"])
    else:
        figure.supxlabel(x_label)
        if y_label:
            figure.supylabel(y_label)


def label_figure(figure: Figure, x_label: str, y_label: str, styles: Mapping[str, LineStyle]) -> Figure:
    """Give a figure of curves the axis labels that its panels share, and a legend with a bold line for each style."""
    label_axes(figure, x_label, y_label)
    return add_legend(figure, {name: {"linewidth": 2, **style} for name, style in styles.items()})


def add_legend(figure: Figure, keys: Mapping[str, Artist | LineStyle]) -> Figure:
    """Add a legend above the panels, in as many columns as fit. The figure grows, unless its height was given."""
    width, height = figure.get_size_inches()
    handles = [key if isinstance(key, Artist) else Line2D([], [], **key) for key in keys.values()]
    # Each number of rows gets the fewest columns that hold the keys, so that the rows are evenly filled.
    column_counts = {math.ceil(len(keys) / rows) for rows in range(1, len(keys) + 1)}
    for columns in sorted((count for count in column_counts if count <= _MOST_LEGEND_COLUMNS), reverse=True):
        # The labels are set afterwards, because matplotlib drops one that begins with an underscore.
        legend = figure.legend(handles, ["x"] * len(keys), loc="outside upper center", ncols=columns)
        for text, name in zip(legend.get_texts(), keys, strict=True):
            text.set_text(wrap_to_inches(name, min(width - 0.6, 2.5)))
        box = legend.get_window_extent()
        if box.width / figure.dpi < width - 0.15 or columns == 1:
            size = GIVEN_SIZE.get()
            figure.set_figheight(size.height if size and size.height else height + box.height / figure.dpi + 0.1)
            break
        legend.remove()
    return figure
