"""`Table`, which holds numbers at full precision, and its CSV file. `typesetting` lays it out for a reader."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from oppo_dist.report.statistics import Gain, Interval, MedianTime, Spread

Cell = str | int | float | Spread | Interval | MedianTime | Gain | None
Better = Literal["higher", "lower", "neither"]
"""Which values of a measure are the better ones. For a measure such as entropy, neither are."""


class Rivals(NamedTuple):
    """The part of a table in which methods stand side by side. It gets even decimals, and its best are in bold."""

    first_column: int  # The columns before it say what is compared, such as the task and its frames.
    better: Better = "higher"
    are_rows: bool = False  # Whether each method has a row, and not a column.


@dataclass(frozen=True)
class Table:
    """A table of a page. Its strings are plain text, which each format escapes."""

    name: str  # The name of its files, so never made from a user's label.
    title: str
    unit: str  # Which score the numbers are, and in what unit. Every format shows it.
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    rivals: Rivals | None = None  # None for a list, such as that of the runs.
    decimals: int | None = None  # The decimal places, if the numbers' kind fixes them.

    @classmethod
    def from_records(cls, name: str, title: str, unit: str, records: list[dict[str, Cell]], note: str = "") -> "Table":
        """Return a table with a row for each record. There must be one, and all must have the same keys."""
        return cls(name, title, unit, list(records[0]), [list(record.values()) for record in records], note)


def as_csv(table: Table) -> bytes:
    """Return the table as CSV at full precision. A cell of several numbers, as a `Spread` is, gets a column each."""
    columns = []
    for number, name in enumerate(table.header):
        cells = [row[number] for row in table.rows]
        record = next((cell for cell in cells if isinstance(cell, tuple)), None)
        for place, field in enumerate(record._fields if record else [""]):
            values = (_field_of(cell, place) for cell in cells)
            columns.append([f"{name} {field}".strip(), *values])
    header, *rows = zip(*columns, strict=True)
    return csv_bytes([*header, "unit"], ([*row, table.unit] for row in rows))


def _field_of(cell: Cell, place: int) -> Any:
    """Return one of a cell's numbers. A lone value, such as a published mean, stands only in the first place."""
    if isinstance(cell, tuple):
        return cell[place]
    return cell if place == 0 else None


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return the rows as CSV with a byte-order mark, without which spreadsheets misread UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_csv_value, header))
    writer.writerows(map(_csv_value, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _csv_value(value: Any) -> Any:
    if isinstance(value, str):  # The apostrophe keeps a spreadsheet from reading a formula.
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return None if value != value else value  # NaN is an empty field.
