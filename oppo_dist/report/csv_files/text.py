"""Splitting a CSV file, as people and spreadsheets save it, into a header and columns of text."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from oppo_dist.errors import InputError, many

MAX_BYTES = 20_000_000
MAX_NAME_CHARACTERS = 200
HEADER_LINES = 100
"""How many lines are searched for the header, since a title or notes may come first."""
_MOST_LISTED_COLUMNS = 40
_SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "average", "mean"}


class Header(NamedTuple):
    """A line of a file, split as if it were the header."""

    path: Path
    line: int
    separator: str
    names: list[str]

    def has(self, *names: str) -> bool:
        """Return whether all these columns are there, in any letter case."""
        return {name.lower() for name in names} <= {name.lower() for name in self.names}

    def place(self, name: str) -> int:
        """Return the index of the column with this name, which must be there."""
        first, *others = (place for place, own in enumerate(self.names) if own.lower() == name.lower())
        if others:
            raise self.refusal(f"two columns are named {name}; rename or remove one")
        return first

    def refusal(self, cause: str) -> InputError:
        """Return an error that also lists the columns."""
        names = [repr(name[:80]) for name in self.names if name]
        more = f" and {len(names) - _MOST_LISTED_COLUMNS:,} more" if len(names) > _MOST_LISTED_COLUMNS else ""
        return InputError(
            f"{self.path}, line {self.line}: {cause}. Its columns are {', '.join(names[:_MOST_LISTED_COLUMNS])}{more}"
        )


class TextColumn(NamedTuple):
    """The texts in one of a file's columns, and the line of each."""

    path: Path
    name: str
    lines: tuple[int, ...]
    texts: tuple[str, ...]

    def refusal(self, text: str, cause: str) -> InputError:
        """Return an error that points at the first line with this text."""
        return InputError(f"{self.path}, line {self.lines[self.texts.index(text)]:,}: {cause}")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for a CSV file; keep fewer points of each "
                "curve, or save a file for each method"
            )
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not UTF-8 text (line {line:,}); save it as CSV in UTF-8") from None


def possible_headers(path: Path, text: str) -> Iterator[Header]:
    """Yield each of the file's first lines that is not empty."""
    for number, line in enumerate(itertools.islice(io.StringIO(text, newline=""), HEADER_LINES), 1):
        separator = _sniff_separator(line)
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
        if "".join(cells).strip():
            yield Header(path, number, separator, [" ".join(cell.split()) for cell in cells])


def read_columns(text: str, header: Header, required: Sequence[int], optional: Sequence[int]) -> dict[int, TextColumn]:
    """Return the columns at these places. Every row needs a text in the `required` ones, whose first holds numbers."""
    places = [*required, *optional]
    records = list(_read_records(text, header, places, len(required)))
    if not records:
        raise InputError(f"{header.path} has a header, and no rows under it")
    lines, *cells = zip(*records, strict=True)
    pairs = zip(places, cells, strict=True)
    return {place: TextColumn(header.path, header.names[place], lines, texts) for place, texts in pairs}


def read_names(column: TextColumn) -> list[str]:
    names = {}
    for text in dict.fromkeys(column.texts):
        try:
            names[text] = tidy_name(text)
        except InputError as error:
            raise column.refusal(text, str(error)) from None
    return [names[text] for text in column.texts]


def tidy_name(text: str) -> str:
    """Return a name with single spaces and composed accents, so that those which look alike are equal."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not 0 < len(name) <= MAX_NAME_CHARACTERS or "Cc" in map(unicodedata.category, name):
        rule = f"a name has 1 to {MAX_NAME_CHARACTERS} characters, and no control characters"
        raise InputError(f"{name[:40]!r} is no name; {rule}")
    return name


def _sniff_separator(line: str) -> str:
    """Return the separator that is most frequent outside quotes, or a comma if the line has none."""
    sample = re.sub(r'"[^"]*"', "name", line)[:500]  # The sniffer's patterns are slow on long lines.
    sniffer = csv.Sniffer()
    sniffer.preferred = []  # By default, one comma in a column's name would beat any number of semicolons.
    try:
        return sniffer.sniff(sample, delimiters=",;\t|").delimiter
    except csv.Error:
        return ","


def _read_records(text: str, header: Header, places: Sequence[int], required: int) -> Iterator[tuple]:
    """Yield, for each row under the header, its line's number and the text at each of `places`."""
    path = header.path
    names = [header.names[place] for place in places]
    needed = max(places) + 1
    # Empty fields at a row's end are harmless only if no later column could have taken half of a number like 1,5.
    may_be_padded = not any(header.names[needed:])
    stream = itertools.islice(io.StringIO(text, newline=""), header.line, None)
    reader = csv.reader(stream, delimiter=header.separator, skipinitialspace=True, strict=True)
    next_line = header.line + 1
    try:
        for cells in reader:
            line = next_line
            next_line = header.line + reader.line_num + 1  # A quoted field may span several lines.
            if not "".join(cells).strip():
                continue
            is_padded = may_be_padded and len(cells) >= needed and not "".join(cells[needed:]).strip()
            if len(cells) != len(header.names) and not is_padded:
                counts = f"it has {many(len(cells), 'field')}, and the header has {len(header.names)}"
                hint = f"; a value that holds a {header.separator!r} needs quotes"
                raise InputError(f"{path}, line {line:,}: {counts}{hint if len(cells) > len(header.names) else ''}")
            texts = [cells[place].strip() for place in places]
            if not any(texts):  # The row has only pandas' index, or a note beside the table.
                continue
            if 0 not in places and cells[0].strip(" :").lower() in _SUMMARY_LABELS:
                raise InputError(f"{path}, line {line:,}: {cells[0]!r} seems to sum up other rows; delete this row")
            if not all(texts[:required]):
                raise InputError(f"{path}, line {line:,}: {names[texts.index('')]} is empty; every row needs one")
            if texts[0][0].isdigit() or not header._replace(names=[cell.strip() for cell in cells]).has(*names):
                yield line, *texts
            elif list(map(str.lower, texts)) != list(map(str.lower, names)):  # Joined files may repeat the header.
                raise InputError(f"{path}, line {line:,}: this header differs from the first; save each table apart")
    except csv.Error as error:
        raise InputError(f"{path}, line {next_line:,}: {error}; check its quotes") from None
