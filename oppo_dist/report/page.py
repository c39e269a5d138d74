"""Rendering sections as one HTML page, with a file for each format of each plot and table.

The page runs no script and loads nothing from elsewhere. Reports and probes both use it.
"""

import struct
from base64 import b64encode
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from html import escape
from importlib import resources
from types import MappingProxyType
from typing import NamedTuple

from oppo_dist.errors import InputError, suggestion
from oppo_dist.report.latex import as_latex
from oppo_dist.report.options import Size
from oppo_dist.report.output import PAGE, Files
from oppo_dist.report.rendering import FONT_POINTS, Plot, render_plot
from oppo_dist.report.tables import Table, as_csv
from oppo_dist.report.typesetting import DEFAULT_STYLE, CellText, TableStyle, typeset

_CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_UNFOLDED_ROWS = 25
_SCREEN_HEIGHT = 1000  # In CSS pixels.


class DataFile(NamedTuple):
    """A file that is written beside the page and not shown on it."""

    path: str
    data: bytes


class PageWarning(NamedTuple):
    """A warning that a section adds to those at the top of the page."""

    text: str


Item = Plot | Table | DataFile | PageWarning


class Section(NamedTuple):
    """A heading and what stands under it. Without a plot or a table, the heading is not shown."""

    title: str
    items: Sequence[Item]


class Page(NamedTuple):
    """A rendered page: the facts and the warnings at its top, and all its files."""

    facts: dict[str, str]
    warnings: list[str]
    files: Files


def render_page(
    title: str,
    facts: dict[str, str],
    warnings: Sequence[str],
    sections: Sequence[Section],
    sizes: Mapping[str, Size] = MappingProxyType({}),
    table_style: TableStyle = DEFAULT_STYLE,
) -> Page:
    """Draw the plots, and return the page with all its files. `sizes` are as in `ReportOptions`."""
    plots = [item.name for section in sections for item in section.items if isinstance(item, Plot)]
    size_of = _sizes_by_plot(sizes, plots)
    page = Page(facts, list(warnings), {})
    bodies: dict[str, list[str]] = {}  # The lines of HTML under each heading that has any.
    for section in sections:
        if body := [line for item in section.items for line in _add_item(page, item, size_of, table_style)]:
            bodies[section.title] = body
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_POLICY}">',
        f"<title>{escape(title)}</title>",
        f"<style>\n{resources.files('oppo_dist.report').joinpath('page.css').read_text('utf-8')}</style>",
        f"<h1>{escape(title)}</h1>\n<nav>",
        *(f'<a href="#s{number}">{escape(heading)}</a>' for number, heading in enumerate(bodies)),
        "</nav>\n<dl>",
        *(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in facts.items()),
        "</dl>",
    ]
    if page.warnings:
        lines += ['<ul class="warnings">', *(f"<li>{escape(warning)}</li>" for warning in page.warnings), "</ul>"]
    for number, (heading, body) in enumerate(bodies.items()):
        lines += [f'<h2 id="s{number}">{escape(heading)}</h2>', *body]
    page.files[PAGE] = "\n".join([*lines, "</html>\n"]).encode()
    return page


def _sizes_by_plot(sizes: Mapping[str, Size], plots: Sequence[str]) -> dict[str, Size]:
    """Return the size of each plot that has one. Its own name wins over a pattern, and that over the size of all."""
    size_of: dict[str, Size] = {}
    for pattern in sorted(sizes, key=lambda pattern: (pattern in plots, bool(pattern))):
        matched = [name for name in plots if fnmatchcase(name, pattern or "*")]
        if pattern and not matched:
            raise InputError(
                f"--size {pattern!r} is not among this report's figures{suggestion(pattern, plots)}. "
                f"They are {', '.join(plots)}"
            )
        size_of |= dict.fromkeys(matched, sizes[pattern])
    return size_of


def _add_item(page: Page, item: Item, size_of: Mapping[str, Size], table_style: TableStyle) -> list[str]:
    """Add an item's files and warnings to the page, and return its lines of HTML."""
    match item:
        case Plot(name):
            png, pdf, is_legible = render_plot(item, size_of.get(name))
            page.files.update({f"figures/{name}.png": png, f"figures/{name}.pdf": pdf})
            if not is_legible:
                page.warnings.append(
                    f"The figure {name} has the size asked for, but its labels do not fit even at {FONT_POINTS[-1]} "
                    f"points. Give it a larger size with --size {name}=WxH, a width alone, fewer methods or shorter "
                    "names."
                )
            return _plot_html(item, png)
        case Table(name):
            page.files.update({f"tables/{name}.csv": as_csv(item), f"tables/{name}.tex": as_latex(item, table_style)})
            return _table_html(item, table_style)
        case DataFile(path, data):
            page.files[path] = data
        case PageWarning(text):
            page.warnings.append(text)
    return []


def _plot_html(plot: Plot, png: bytes) -> list[str]:
    # Bytes 16 to 24 of a PNG hold its size. Three of its dots are shown as two CSS pixels.
    width, height = (round(dots * 2 / 3) for dots in struct.unpack(">II", png[16:24]))
    lines = [
        f"<figure>\n<figcaption><b>{escape(plot.title)}.</b> {escape(plot.caption)}",
        f"{_links('figures', plot.name, 'pdf', 'png')}</figcaption>",
        f'<img alt="{escape(plot.title)}" width="{width}" src="data:image/png;base64,{b64encode(png).decode()}">',
    ]
    if plot.colours and height > _SCREEN_HEIGHT:
        keys = (f'<span><i style="background: {code}"></i>{escape(name)}</span>' for name, code in plot.colours.items())
        lines.append(f'<div class="key">{" ".join(keys)}</div>')
    return [*lines, "</figure>"]


def _table_html(table: Table, style: TableStyle) -> list[str]:
    printed = typeset(table, style)
    classes = [' class="text"' if is_text else "" for is_text in printed.text_columns]

    def row(tag: str, cells: Sequence[CellText]) -> str:
        pairs = zip(classes, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{class_}>{_cell_html(cell)}</{tag}>" for class_, cell in pairs) + "</tr>"

    is_short = len(printed.rows) <= _MOST_UNFOLDED_ROWS
    length = "" if is_short else f" ({len(printed.rows):,} rows)"
    return [
        f"<details{' open' if is_short else ''}>\n<summary><b>{escape(table.title)}</b>{length}</summary>",
        f"<p>{escape(f'{printed.footnote} {table.note}')} {_links('tables', table.name, 'csv', 'tex')}</p>",
        f'<div class="scroll"><table>\n<thead>{row("th", printed.header)}</thead>\n<tbody>',
        *(row("td", cells) for cells in printed.rows),
        "</tbody></table></div>\n</details>",
    ]


def _cell_html(cell: CellText) -> str:
    """Return a cell as HTML. Numbers stay on one line, except that a wide table may break before the ±."""
    text = escape(cell.text)
    if cell.is_number:
        text = text.replace(" ", "&nbsp;").replace("&nbsp;±", " ±")
    return f"<b>{text}</b>" if cell.is_bold else text


def _links(folder: str, name: str, *suffixes: str) -> str:
    return " ".join(f'<a class="file" href="{folder}/{name}.{suffix}">{name}.{suffix}</a>' for suffix in suffixes)
