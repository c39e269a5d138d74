"""A figure of a given size gets the largest font in which its labels neither overlap nor leave the page."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

from matplotlib.figure import Figure
from matplotlib.text import Text

from oppo_dist.report.choices import Size
from oppo_dist.report.drawing import DPI, laid_out, styled
from oppo_dist.report.parts import Plot

LARGEST_POINTS, SMALLEST_POINTS = 8, 6
_SMALLEST_PANEL_INCHES = 0.2


def fitted(plot: Plot, size: Size) -> tuple[Plot, bool]:
    """Return the plot at exactly this size, and whether it is legible there."""
    for points in range(LARGEST_POINTS, SMALLEST_POINTS - 1, -1):
        plot = replace(plot, size=size, font_points=points)
        with styled(), warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "constrained_layout not applied")
            is_legible = _is_legible(laid_out(plot))
        if is_legible and not any("constrained_layout" in str(warning.message) for warning in caught):
            return plot, True
    return plot, False


def _is_legible(figure: Figure) -> bool:
    figure.draw_without_rendering()
    if any(max(panel.bbox.size) < _SMALLEST_PANEL_INCHES * DPI for panel in figure.axes):
        return False
    boxes = [text.get_window_extent() for text in _texts(figure) if text.get_visible() and text.get_text()]
    page = figure.bbox.padded(0.5)
    return all(page.count_contains(box.corners()) == 4 and box.padded(-0.5).count_overlaps(boxes) < 2 for box in boxes)


def _texts(figure: Figure) -> Iterator[Text]:
    yield from figure.texts
    for legend in figure.legends:
        yield from legend.get_texts()
    for panel in figure.axes:
        yield from (panel.title, *panel.texts)
        for axis in (panel.xaxis, panel.yaxis):
            low, high = sorted(axis.get_view_interval())
            yield axis.label
            for tick in axis.get_major_ticks(len(axis.get_majorticklocs())):
                yield from (tick.label1, tick.label2) if low <= tick.get_loc() <= high else ()
