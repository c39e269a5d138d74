"""What a report is made of. Every string here is plain text, which each format escapes for itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from oppo_dist.report.statistics import Interval, Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Arrival(NamedTuple):
    """When seeds first got somewhere, if they did."""

    median: float
    found: int
    seeds: int


Cell = str | int | float | Spread | Interval | Arrival | None


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files. Never made from a label."""
    title: str
    unit: str
    """Which score and unit the numbers are. It goes into every format."""
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    draw: Callable[[], "Figure"]
    """Called when the figure is saved, so that only one is in memory."""
    key: Mapping[str, str] = field(default_factory=dict)
    """Each label's colour, which the page keeps in view beside a figure that is taller than a screen."""


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Table | Plot]
    warnings: list[str] = field(default_factory=list)
