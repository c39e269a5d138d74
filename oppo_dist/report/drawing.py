"""All figures share this matplotlib style, and these ways to lay out panels, ticks and legends and to be saved."""

import io
import math
import textwrap
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from oppo_dist.report.parts import Plot
from oppo_dist.report.wording import short

DPI = 150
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

LineStyle = dict[str, Any]


def line_styles(names: Collection[str], baseline: str) -> dict[str, LineStyle]:
    """Return a colour and a dash for each name. The baseline is black."""
    styles = {name: {"color": "#222222", "linestyle": "-"} for name in names}
    for number, name in enumerate(name for name in names if name != baseline):
        styles[name] = {"color": _COLOURS[number % 10], "linestyle": _DASHES[number // 10 % 4]}
    return styles


def wrapped(label: str, width: int = 32) -> str:
    return textwrap.fill(label, width, break_on_hyphens=False)


def new_figure(width: float, height: float) -> Figure:
    figure = Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def panels(titles: Sequence[str], extra_height: float = 0) -> tuple[Figure, list[Axes]]:
    """Return a figure and its grid of panels, one for each title."""
    columns = len(titles) if len(titles) < 4 else 2 if len(titles) == 4 else 3 if len(titles) < 10 else 4
    width, height = {1: (7.0, 4.0), 2: (4.8, 3.3), 3: (3.7, 2.7), 4: (2.9, 2.0)}[columns]
    titles = [wrapped(title, int(width * 8)) for title in titles]
    rows, lines = math.ceil(len(titles) / columns), max(title.count("\n") for title in titles)
    figure = new_figure(width * columns, (height + extra_height + 0.17 * lines) * rows + 0.3)
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[number], title=title) for number, title in enumerate(titles)]


def short_ticks(axis: Axis, most: int = 5, *, whole: bool = False) -> None:
    """Label the axis with ticks such as `50M` and `2k`, with as many digits as tell neighbours apart."""

    def label(value: float, _: int) -> str:
        ticks = axis.get_majorticklocs()
        is_exact = all(short(tick) == short(tick, 10) for tick in ticks)
        return short(value, 4 if is_exact else 10).replace("-", "−")

    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10], integer=whole))
    axis.set_major_formatter(FuncFormatter(label))


def label_figure(figure: Figure, x_label: str, y_label: str, styles: Mapping[str, LineStyle]) -> Figure:
    """Give a figure of curves the axis labels that its panels share, and a legend with a line for each style."""
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    add_legend(figure, {name: Line2D([], [], **LineStyle(linewidth=2) | style) for name, style in styles.items()})
    return figure


def add_legend(figure: Figure, keys: Mapping[str, Artist]) -> None:
    """Add a legend above the panels, in as many columns as fit, and make the figure taller to hold it."""
    width, height = figure.get_size_inches()
    for columns in range(min(len(keys), 8), 0, -1):
        # The labels are set afterwards, because matplotlib drops one that begins with an underscore.
        legend = figure.legend(keys.values(), ["x"] * len(keys), loc="outside upper center", ncols=columns)
        for text, name in zip(legend.get_texts(), keys, strict=True):
            text.set_text(wrapped(name))
        box = legend.get_window_extent()
        if box.width / DPI < width - 0.2 or columns == 1:
            figure.set_size_inches(width, height + box.height / DPI + 0.1)
            return
        legend.remove()


def laid_out(plot: Plot) -> Figure:
    """Draw the plot and fix its layout, so that it is not solved again for each format. Call this under `STYLE`."""
    figure = plot.draw()
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    return figure


def rendered(plot: Plot) -> dict[str, bytes]:
    """Return the plot as PNG and as PDF, by file suffix. The same results give the same bytes."""
    files = {}
    with matplotlib.style.context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # `undrawable` says it once.
        figure = laid_out(plot)
        for suffix, metadata in (("png", None), ("pdf", {"CreationDate": None})):
            figure.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata)
            files[suffix] = buffer.getvalue()
    return files


def undrawable(labels: Iterable[str]) -> list[str]:
    """Return the labels that have a character which the figures' font lacks."""
    known = get_font(findfont(FontProperties(family=["DejaVu Sans"]))).get_charmap()
    return [label for label in labels if any(ord(character) not in known for character in wrapped(label, 10**6))]
