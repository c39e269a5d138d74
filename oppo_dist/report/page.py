"""The report is one HTML page, which runs no script and loads nothing from elsewhere."""

import base64
import struct
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from oppo_dist.report.parts import Cell, Files, Plot, Section, Table
from oppo_dist.report.table_formats import shown, text_columns

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_OPEN_ROWS = 20
"""A longer table starts folded."""
_PIXELS_PER_DOT, _SCREEN_PIXELS = 2 / 3, 1000


def page(title: str, facts: dict[str, str], warnings: list[str], sections: list[Section], made: Files) -> bytes:
    """Return the page as HTML. The figures' PNG files are taken from `made` and embedded."""
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{escape(title)}</title>",
        f"<style>\n{files('oppo_dist.report').joinpath('page.css').read_text('utf-8')}</style>",
        f"<h1>{escape(title)}</h1>\n<nav>",
        *(f'<a href="#s{number}">{escape(section.title)}</a>' for number, section in enumerate(sections)),
        "</nav>\n<dl>",
        *(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in facts.items()),
        "</dl>",
    ]
    if warnings:
        lines += ['<ul class="warnings">', *(f"<li>{escape(warning)}</li>" for warning in warnings), "</ul>"]
    for number, section in enumerate(sections):
        lines.append(f'<h2 id="s{number}">{escape(section.title)}</h2>')
        for part in section.parts:
            lines += _figure(part, made[f"figures/{part.name}.png"]) if isinstance(part, Plot) else _table(part)
    return "\n".join([*lines, "</html>\n"]).encode()


def _figure(plot: Plot, png: bytes) -> Iterator[str]:
    width, height = (round(dots * _PIXELS_PER_DOT) for dots in struct.unpack(">II", png[16:24]))
    yield f"<figure>\n<figcaption><b>{escape(plot.title)}.</b> {escape(plot.caption)}"
    yield f"{_links('figures', plot.name, 'pdf', 'png')}</figcaption>"
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    yield f'<img alt="{escape(plot.title)}" width="{width}" src="{source}">'
    if plot.key and height > _SCREEN_PIXELS:
        entries = (f'<span><i style="background: {c}"></i>{escape(label)}</span>' for label, c in plot.key.items())
        yield f'<div class="key">{" ".join(entries)}</div>'
    yield "</figure>"


def _table(table: Table) -> Iterator[str]:
    classes = [' class="text"' if is_text else "" for is_text in text_columns(table)]

    def row(tag: str, cells: Sequence[Cell]) -> str:
        pairs = zip(classes, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{class_}>{_cell(cell)}</{tag}>" for class_, cell in pairs) + "</tr>"

    is_short = len(table.rows) <= _OPEN_ROWS
    size = "" if is_short else f" ({len(table.rows):,} rows)"
    yield f"<details{' open' if is_short else ''}>\n<summary><b>{escape(table.title)}</b>{size}</summary>"
    yield f"<p>{escape(f'{table.unit}. {table.note}')} {_links('tables', table.name, 'csv', 'tex')}</p>"
    yield f'<div class="scroll"><table>\n<thead>{row("th", table.header)}</thead>\n<tbody>'
    yield from (row("td", cells) for cells in table.rows)
    yield "</tbody></table></div>\n</details>"


def _cell(cell: Cell) -> str:
    """Return a cell as HTML. Numbers stay on one line, except that a wide table may break before the ±."""
    text = escape(shown(cell))
    return text if isinstance(cell, str) else text.replace(" ", "&nbsp;").replace("&nbsp;±", " ±")


def _links(folder: str, name: str, *suffixes: str) -> str:
    return " ".join(f'<a class="file" href="{folder}/{name}.{suffix}">{name}.{suffix}</a>' for suffix in suffixes)
