"""Tables are written as CSV and as LaTeX here, and their cells are turned into the text that a reader sees."""

import csv
import io
import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from oppo_dist.report.parts import Cell, Gain, MedianWait, Table
from oppo_dist.report.statistics import Interval, Spread
from oppo_dist.report.wording import MISSING, decimal_text, decimals, short

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After the `\\` that ends a row these two would be its arguments, and hyphens would join into dashes.
    "[": "{[}",
    "*": "{*}",
    "-": "-{}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "ϵ": r"$\epsilon$",
    MISSING: "--",
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":  # pdfLaTeX has these only in mathematics.
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = f"$\\{_name.title() if _letter.isupper() else _name.lower()}$"
_LATEX |= {chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)}
_LATEX_CODES = str.maketrans(_LATEX)


def shown(cell: Cell) -> str:
    match cell:
        case Spread(mean, sd, seeds) if seeds:
            places = decimals(max(abs(mean), sd) if seeds > 1 else mean)
            return decimal_text(mean, places) + (f" ± {decimal_text(sd, places)}" if seeds > 1 else "") + f" ({seeds})"
        case Interval(value, low, high):
            places = decimals(value if math.isnan(low) else max(abs(low), abs(high)))
            ends = "" if math.isnan(low) else f" [{decimal_text(low, places)}, {decimal_text(high, places)}]"
            return decimal_text(value, places) + ends
        case MedianWait(median, found, seeds):
            return f"{short(median) if math.isfinite(median) else decimal_text(median)} ({found} of {seeds})"
        case Gain(percent, difference):
            text = decimal_text(difference) if math.isnan(percent) else f"{decimal_text(percent)}%"
            return f"+{text}" if difference > 0 else text
        case str():
            return cell
        case int():
            return f"{cell:,}"
        case float():
            return decimal_text(cell)
    return MISSING


def text_columns(table: Table) -> list[bool]:
    return [any(isinstance(row[column], str) for row in table.rows) for column in range(len(table.header))]


def as_latex(table: Table) -> bytes:
    """Return the table as a LaTeX `tabular` for the booktabs package."""

    def line(cells: Iterable[Cell]) -> str:
        return " & ".join(latex_text(shown(cell)) for cell in cells) + r" \\"

    lines = [
        f"% {latex_text(f'{table.title}. {table.note}')}",
        r"\begin{tabular}{" + "".join("l" if is_text else "r" for is_text in text_columns(table)) + "}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        rf"\multicolumn{{{len(table.header)}}}{{l}}{{\parbox[t]{{24em}}{{\footnotesize {latex_text(table.unit)}}}}} \\",
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""]).encode()


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_CODES)


def as_csv(table: Table) -> bytes:
    """Return the table as CSV at full precision. A cell of several numbers gets a column for each."""
    fields = [
        next((cell._fields for row in table.rows if isinstance(cell := row[column], tuple)), ("",))
        for column in range(len(table.header))
    ]
    header = [f"{name} {part}".strip() for name, parts in zip(table.header, fields, strict=True) for part in parts]
    rows = []
    for row in table.rows:
        cells = (cell if isinstance(cell, tuple) else [cell] * len(own) for cell, own in zip(row, fields, strict=True))
        rows.append([*itertools.chain(*cells), table.unit])
    return csv_bytes([*header, "unit"], rows)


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
    return None if value != value else value
