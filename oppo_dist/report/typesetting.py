"""Laying a `Table` out for a reader: its cells as text, with even decimals, the best in bold, and either way round.

The page and the LaTeX file both show the result. A table's CSV file is for programs, so none of this changes it.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from oppo_dist.errors import many
from oppo_dist.report.bands import DEVIATION, ErrorBar
from oppo_dist.report.statistics import Gain, Interval, MedianTime, Spread
from oppo_dist.report.tables import Better, Cell, Rivals, Table
from oppo_dist.report.wording import MISSING, abbreviate, decimal_places, decimal_text

Entry = TypeVar("Entry")

_TIME_DIGITS = 4  # The significant digits of a median time.
_MOST_PLACES_FOR_SMALL_ROWS = 2


class TableStyle(NamedTuple):
    """What the user asked of the tables in which methods stand side by side."""

    methods_as_rows: bool | None = None  # None leaves each table as its section made it.
    decimals: int | None = None
    error_bar: ErrorBar = DEVIATION


DEFAULT_STYLE = TableStyle()


class CellText(NamedTuple):
    """A cell as it is printed."""

    text: str
    is_number: bool = False
    is_bold: bool = False


class TypesetTable(NamedTuple):
    """A table as it is printed."""

    header: Sequence[CellText]
    rows: Sequence[Sequence[CellText]]
    footnote: str  # The table's unit, and how to read its cells.

    @property
    def text_columns(self) -> list[bool]:
        """Whether each column holds text, which is aligned to the left."""
        return [not any(row[column].is_number for row in self.rows) for column in range(len(self.header))]


def typeset(table: Table, style: TableStyle = DEFAULT_STYLE) -> TypesetTable:
    header = [CellText(name) for name in table.header]
    rows = [[CellText(cell_text(cell, table.decimals), _is_number(cell)) for cell in row] for row in table.rows]
    rivals = table.rivals
    if rivals is None:
        return TypesetTable(header, rows, f"{table.unit}.")

    compared, footnote = _typeset_rivals(table, rivals, style)
    rows = [[*row[: rivals.first_column], *texts] for row, texts in zip(rows, compared, strict=True)]
    if style.methods_as_rows in (None, rivals.are_rows):
        return TypesetTable(header, rows, footnote)
    corner = CellText("Method" if style.methods_as_rows else "")
    header, *rows = _transposed([[corner, *header[1:]], *rows])
    return TypesetTable(header, rows, footnote)


def cell_text(cell: Cell, places: int | None = None, with_seeds: bool = True) -> str:
    """Return a cell's text, with this many decimal places or else as many as the cell needs by itself."""
    if places is None:
        places = decimal_places(_size(cell))
    match cell:
        case Spread(mean, sd, seeds) if seeds:
            text = decimal_text(mean, places) + (f" ± {decimal_text(sd, places)}" if seeds > 1 else "")
            return f"{text} ({seeds})" if with_seeds else text
        case Interval(value, low, _) if math.isnan(low):
            return decimal_text(value, places)
        case Interval(value, low, high):
            return f"{decimal_text(value, places)} [{decimal_text(low, places)}, {decimal_text(high, places)}]"
        case MedianTime(median, found, seeds):
            return f"{abbreviate(median, _TIME_DIGITS) if math.isfinite(median) else '∞'} ({found} of {seeds})"
        case Gain(percent, difference):
            text = decimal_text(difference, places) if math.isnan(percent) else f"{decimal_text(percent, 1)}%"
            return f"+{text}" if difference > 0 else text
        case str():
            return cell
        case int():
            return f"{cell:,}"
        case float():
            return decimal_text(cell, places)
    return MISSING


def _typeset_rivals(table: Table, rivals: Rivals, style: TableStyle) -> tuple[list[list[CellText]], str]:
    """Return, for each row, the cells in which the methods are compared. Return the table's footnote too."""
    cells = [[_with_error_bar(cell, style.error_bar) for cell in row[rivals.first_column :]] for row in table.rows]
    contests = _transposed(cells) if rivals.are_rows else cells  # Each has the methods' cells for one task or measure.
    seeds = {cell.seeds for contest in contests for cell in contest if isinstance(cell, Spread) and cell.seeds}
    fixed = table.decimals if style.decimals is None else style.decimals
    decimals = _even_places(contests) if fixed is None else [fixed] * len(contests)
    printed = []
    for contest, places in zip(contests, decimals, strict=True):
        texts = (cell_text(cell, places, with_seeds=len(seeds) > 1) for cell in contest)
        best = _are_best([_printed_value(cell, places) for cell in contest], rivals.better)
        printed.append([CellText(text, True, is_best) for text, is_best in zip(texts, best, strict=True)])

    footnote = f"{table.unit}."
    if seeds == {1}:
        footnote += " Each number is of one seed."
    elif seeds:
        over = "seeds (their number)" if len(seeds) > 1 else many(max(seeds), "seed")
        footnote += f" Mean ± {style.error_bar.name} over {over}."
    if any(cell.is_bold for contest in printed for cell in contest):
        footnote += f" The {'highest' if rivals.better == 'higher' else 'lowest'} is in bold."
    return _transposed(printed) if rivals.are_rows else printed, footnote


def _with_error_bar(cell: Cell, error_bar: ErrorBar) -> Cell:
    """Return the cell with the distance to print after its ± in place of its standard deviation."""
    if isinstance(cell, Spread) and cell.seeds > 1:
        return cell._replace(sd=cell.sd * error_bar.per_deviation(cell.seeds))
    return cell


def _even_places(contests: Sequence[Sequence[Cell]]) -> list[int]:
    """Return the decimal places of each contest. They are equal, except where that would leave only zeros.

    They show three significant digits of the table's largest number. Contests of smaller numbers may raise them to two.
    """
    sizes = [max(map(_size, contest), default=0.0) for contest in contests]
    needs = [decimal_places(size) for size in sizes if size] or [1]
    shared = max(min(needs), min(max(needs), _MOST_PLACES_FOR_SMALL_ROWS))
    return [decimal_places(size) if size and not round(size, shared) else shared for size in sizes]


def _size(cell: Cell) -> float:
    """Return the largest magnitude among those of a cell's numbers whose decimal places may vary, or else 0."""
    numbers: Iterable[float] = ()
    match cell:
        case Spread(mean, sd, _):
            numbers = (mean, sd)
        case Interval():
            numbers = cell
        case Gain(percent, difference) if math.isnan(percent):
            numbers = (difference,)
        case float():
            numbers = (cell,)
    return max((abs(number) for number in numbers if math.isfinite(number)), default=0.0)


def _printed_value(cell: Cell, places: int) -> float:
    """Return the value by which a cell competes, rounded as it is printed. It is NaN if the cell does not compete."""
    match cell:
        case Spread(value, _, _) | Interval(value, _, _) | float(value):
            return round(value, places)
        case MedianTime(median, _, _):
            return float(f"{median:.{_TIME_DIGITS}g}")
        case Gain(percent, difference):  # The baseline has no cell. It beats every loss, so none of those may lead.
            return max(round(difference, places) if math.isnan(percent) else round(percent, 1), 0)
    return math.nan


def _are_best(values: Sequence[float], better: Better) -> list[bool]:
    """Return whether each value is the best or ties with it. None is, unless it beats another."""
    distinct = {value for value in values if not math.isnan(value)}
    if better == "neither" or len(distinct) < 2:
        return [False] * len(values)
    best = max(distinct) if better == "higher" else min(distinct)
    return [value == best for value in values]


def _is_number(cell: Cell) -> bool:
    return cell is not None and not isinstance(cell, str)


def _transposed(rows: Sequence[Sequence[Entry]]) -> list[list[Entry]]:
    return [list(column) for column in zip(*rows, strict=True)]
