"""A table as LaTeX that goes into a paper as it is. It needs only the package booktabs."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from oppo_dist.report.tables import Table
from oppo_dist.report.typesetting import DEFAULT_STYLE, CellText, TableStyle, cell_text, typeset
from oppo_dist.report.wording import MISSING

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
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "ϵ": r"$\epsilon$",
    MISSING: "--",
    **{subscript: f"$_{digit}$" for digit, subscript in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":  # pdfLaTeX has these only in mathematics.
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = f"$\\{_name.title() if _letter.isupper() else _name.lower()}$"
_LATEX_CODES = str.maketrans(_LATEX)


def as_latex(table: Table, style: TableStyle = DEFAULT_STYLE) -> bytes:
    """Return one box: a `tabular`, and under it the footnote, which is wrapped to the table's own width."""
    printed = typeset(_without_constant_columns(table), style)
    lines = [
        f"% {latex_text(f'{table.title}. {table.note}')}",
        r"\begin{lrbox}{0}",
        r"\begin{tabular}{" + "".join("l" if is_text else "r" for is_text in printed.text_columns) + "}",
        r"\toprule",
        _row(printed.header),
        r"\midrule",
        *map(_row, printed.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{lrbox}%",
        r"\begin{minipage}{\wd0}",
        r"\usebox0\par\smallskip",
        rf"\footnotesize\raggedright {latex_text(printed.footnote)}\par",
        r"\end{minipage}%",
    ]
    return "\n".join([*lines, ""]).encode()


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_CODES)


def _row(cells: Iterable[CellText]) -> str:
    texts = (rf"\textbf{{{latex_text(cell.text)}}}" if cell.is_bold else latex_text(cell.text) for cell in cells)
    return " & ".join(texts) + r" \\"


def _without_constant_columns(table: Table) -> Table:
    """Move each column that says the same of every row, as the frames may, into the unit. A paper is short of width."""
    if table.rivals is None:
        return table
    texts = {column: {cell_text(row[column]) for row in table.rows} for column in range(1, table.rivals.first_column)}
    constant = {column: found.pop() for column, found in texts.items() if len(found) == 1}
    kept = [column for column in range(len(table.header)) if column not in constant]
    return replace(
        table,
        unit=". ".join([table.unit, *(f"{table.header[column]}: {text}" for column, text in constant.items() if text)]),
        header=[table.header[column] for column in kept],
        rows=[[row[column] for column in kept] for row in table.rows],
        rivals=table.rivals._replace(first_column=table.rivals.first_column - len(constant)),
    )
