"""All figures share this matplotlib style, and these ways to lay out panels, ticks and legends and to be saved."""

import io
import math
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib.style
from matplotlib import rc_context, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from oppo_dist.report.choices import Limits, Size
from oppo_dist.report.parts import Plot
from oppo_dist.report.wording import short

DPI = 150
PRINT_DPI = 600  # For the parts of a PDF that are pixels: large heat maps.
STYLE: Any = [
    "default",  # Whatever the user's matplotlibrc says.
    {
        "text.parse_math": False,  # A label is text, dollars included.
        "pdf.fonttype": 42,  # Conferences refuse Type 3 fonts.
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.titley": 1.0,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "0.92",
        "legend.frameon": False,
        "figure.dpi": DPI,
        "figure.labelsize": 10,
        "figure.constrained_layout.h_pad": 0.08,
        "figure.constrained_layout.w_pad": 0.08,
    },
]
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
_FILE_DASHES = ((0, (3, 1.2)), (0, (3, 1, 1, 1, 1, 1)), (0, (6, 1.5)), (0, (1, 2.5)))
_LETTER_WIDTH, _LINE_HEIGHT = 0.62, 1.3  # In units of the font's size.
_LONGEST_WORD = 16
_PANEL_INCHES = 1.5
"""In a figure of a given width, panels are at least about this wide."""
_SIZE: ContextVar[Size | None] = ContextVar("size", default=None)
"""This is the size of the plot that is being drawn. Like matplotlib's own style, it holds for all that draws it."""

LineStyle = dict[str, Any]


def line_styles(
    names: Collection[str], baseline: str, chosen: Mapping[str, str], dashed: Collection[str]
) -> dict[str, LineStyle]:
    """Return a colour and a dash for each name. The baseline is black, and no other looks like a `chosen` colour."""
    taken = list(map(to_rgb, chosen.values()))
    free = [own for own in _COLOURS if all(math.dist(to_rgb(own), other) > 0.2 for other in taken)] or list(_COLOURS)
    others = [name for name in names if name != baseline and name not in chosen]
    styles = {}
    for name in names:
        lap, number = divmod(others.index(name), len(free)) if name in others else (0, None)
        colour = chosen.get(name, "#222222") if number is None else free[number]
        styles[name] = {"color": colour, "linestyle": (_FILE_DASHES if name in dashed else _DASHES)[lap % 4]}
    return styles


def wrapped(label: str, width: int = 32) -> str:
    return textwrap.fill(label, width, break_on_hyphens=False)


def wrapped_to(label: str, inches: float) -> str:
    """Wrap a label to lines of at most about this length in the present font. An ordinary word stays whole."""
    letters = int(inches * 72 / (_LETTER_WIDTH * rcParams["font.size"]))
    breaks_words = max(map(len, label.split()), default=0) > _LONGEST_WORD
    return textwrap.fill(label, max(letters, 8), break_on_hyphens=False, break_long_words=breaks_words)


def text_inches(lines: int) -> float:
    return lines * _LINE_HEIGHT * rcParams["font.size"] / 72


def given_size() -> Size | None:
    return _SIZE.get()


def new_figure(width: float, height: float) -> Figure:
    """Return a figure of the size that its content needs, except for a side that the user gave."""
    if size := given_size():
        width, height = size.width, size.height or height
    figure = Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def panels(titles: Sequence[str], extra_height: float = 0, height: float | None = None) -> tuple[Figure, list[Axes]]:
    """Return a figure and its grid of panels, one for each title. `height` is a panel's, in inches."""
    columns = _columns(len(titles))
    width, usual = {1: (7.0, 4.0), 2: (4.8, 3.3), 3: (3.7, 2.7)}.get(columns, (2.9, 2.0))
    if size := given_size():
        width = size.width / columns
        usual = max(width * (0.57 if columns == 1 else 0.7), 1.4)
    titles = [wrapped_to(title, 0.85 * width) if size else wrapped(title, int(width * 8)) for title in titles]
    rows, lines = math.ceil(len(titles) / columns), max(title.count("\n") for title in titles)
    figure = new_figure(width * columns, ((height or usual) + extra_height + 0.17 * lines) * rows + 0.3)
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[number], title=title) for number, title in enumerate(titles)]


def _columns(count: int) -> int:
    if (size := given_size()) is None:
        return count if count < 4 else 2 if count == 4 else 3 if count < 10 else 4
    if (height := size.height) is None:
        return math.ceil(count / math.ceil(count / max(int(size.width / _PANEL_INCHES), 1)))
    # The grid that has room for the largest panels of the usual shape.
    return max(range(1, count + 1), key=lambda n: min(size.width / n / 1.3, height / math.ceil(count / n)))


class _RoomyLocator(MaxNLocator):
    """This places at most so many ticks, and fewer on an axis that is too short for their labels."""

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

    def label(value: float, _: int) -> str:
        ticks = axis.get_majorticklocs()
        is_exact = all(short(tick) == short(tick, 10) for tick in ticks)
        return short(value, 4 if is_exact else 10).replace("-", "−")

    axis.set_major_locator(_RoomyLocator(most, whole))
    axis.set_major_formatter(FuncFormatter(label))


def set_limits(axis: Axis, limits: Limits) -> None:
    """Move the ends of the axis that the user gave. The other end gives way, so that the axis never turns round."""
    if limits != (None, None):
        (low, high), (own_low, own_high) = limits, axis.get_view_interval()
        if low is None:
            assert high is not None
            low = own_low if own_low < high else high - (own_high - own_low)
        elif high is None:
            high = own_high if own_high > low else low + (own_high - own_low)
        (axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim)(low, high)


def label_axes(figure: Figure, x_label: str, y_label: str) -> None:
    """Give a figure the axis labels that its panels share."""
    width, height = figure.get_size_inches()
    x_label, y_label = wrapped_to(x_label, 0.9 * width), wrapped_to(y_label, 0.9 * height)
    if len(figure.axes) == 1:
        figure.axes[0].set_xlabel(x_label, size=rcParams["figure.labelsize"])
        figure.axes[0].set_ylabel(y_label, size=rcParams["figure.labelsize"])
    else:
        figure.supxlabel(x_label)
        if y_label:
            figure.supylabel(y_label)


def label_figure(figure: Figure, x_label: str, y_label: str, styles: Mapping[str, LineStyle]) -> Figure:
    """Give a figure of curves the axis labels that its panels share, and a legend with a line for each style."""
    label_axes(figure, x_label, y_label)
    add_legend(figure, {name: Line2D([], [], **LineStyle(linewidth=2) | style) for name, style in styles.items()})
    return figure


def add_legend(figure: Figure, keys: Mapping[str, Artist]) -> None:
    """Add a legend above the panels, in as many columns as fit. The figure grows, unless its height was given."""
    (width, height), size = figure.get_size_inches(), given_size()
    # Each number of rows gets the fewest columns that hold the keys, so that the rows are evenly filled.
    for columns in sorted({math.ceil(len(keys) / rows) for rows in range(1, len(keys) + 1)} - {0}, reverse=True):
        if columns > 8:
            continue
        # The labels are set afterwards, because matplotlib drops one that begins with an underscore.
        legend = figure.legend(keys.values(), ["x"] * len(keys), loc="outside upper center", ncols=columns)
        for text, name in zip(legend.get_texts(), keys, strict=True):
            text.set_text(wrapped_to(name, min(width - 0.6, 2.5)))
        box = legend.get_window_extent()
        if box.width / DPI < width - 0.15 or columns == 1:
            if not (size and size.height):
                figure.set_size_inches(width, height + box.height / DPI + 0.1)
            return
        legend.remove()


@contextmanager
def styled() -> Iterator[None]:
    """Apply `STYLE`, and keep back two of matplotlib's warnings, which the report gives once in its own words."""
    with matplotlib.style.context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        warnings.filterwarnings("ignore", "constrained_layout not applied")
        yield


def laid_out(plot: Plot) -> Figure:
    """Draw the plot and fix its layout, so that it is not solved again for each format. Call this under `STYLE`."""
    token = _SIZE.set(plot.size)
    try:
        with rc_context(_paper_style(plot.font_points) if plot.font_points else {}):
            figure = plot.draw()
            if engine := figure.get_layout_engine():
                engine.execute(figure)
    finally:
        _SIZE.reset(token)
    figure.set_layout_engine(None)
    return figure


def _paper_style(points: int) -> Any:
    """A figure of a given size has one size of text, and less space around its parts."""
    sizes = ("font.size", "axes.titlesize", "figure.labelsize", "xtick.labelsize", "ytick.labelsize")
    pads = {f"figure.constrained_layout.{side}_pad": 0.03 for side in "hw"}
    pads["figure.constrained_layout.hspace"] = 0.05
    legend = {"columnspacing": 1.0, "handlelength": 1.6, "handletextpad": 0.5, "labelspacing": 0.25, "borderpad": 0.1}
    return dict.fromkeys(sizes, points) | pads | {f"legend.{key}": value for key, value in legend.items()}


def rendered(plot: Plot) -> dict[str, bytes]:
    """Return the plot as PNG and as PDF, by file suffix. The same results give the same bytes."""
    files = {}
    with styled():
        figure = laid_out(plot)
        for suffix, metadata in (("png", None), ("pdf", {"CreationDate": None})):
            dpi = PRINT_DPI if suffix == "pdf" else DPI
            figure.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata, dpi=dpi)
            files[suffix] = buffer.getvalue()
    return files


def undrawable(labels: Iterable[str]) -> list[str]:
    """Return the labels that have a character which the figures' font lacks."""
    known = get_font(findfont(FontProperties(family=["DejaVu Sans"]))).get_charmap()
    return [label for label in labels if any(ord(character) not in known for character in wrapped(label, 10**6))]
