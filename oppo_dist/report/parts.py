"""A report is made of sections of tables and plots. Their strings are plain text, which each format escapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from oppo_dist.report.choices import Size
from oppo_dist.report.statistics import Interval, Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MedianWait(NamedTuple):
    """This holds the median over seeds of a wait, such as for the first reward, and how many seeds' waits ended."""

    median: float
    found: int
    seeds: int


class Gain(NamedTuple):
    """How far a method is above the baseline. The percent is NaN where the baseline is about 0."""

    percent: float
    difference: float


Cell = str | int | float | Spread | Interval | MedianWait | Gain | None
Files = dict[str, bytes]  # The content of each file, by its path in the report's folder.


@dataclass(frozen=True)
class Table:
    name: str
    """The table's files are named after this, so it is never made from a user's label."""
    title: str
    unit: str
    """This says which score the numbers are, and in what unit. Every format shows it."""
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    draw: Callable[[], "Figure"]
    """This is called only when the figure is saved, so that one figure is in memory at a time."""
    key: Mapping[str, str] = field(default_factory=dict)
    """This gives each label's colour, for a legend that stays in view beside a figure taller than the screen."""
    size: Size | None = None  # Without one, the figure is as large as its content needs.
    font_points: int | None = None  # The size of its text, if not the usual one.


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Table | Plot]
    warnings: list[str] = field(default_factory=list)
