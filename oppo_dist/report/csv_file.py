"""A CSV file of other people's results is read here into rows. What could be read in two ways is refused."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from oppo_dist.errors import InputError, many
from oppo_dist.report.csv_numbers import COMMA, PLAIN_FRACTION, POINT, readings, shows_decimal_mark

COLUMNS = ("method", "env", "seed", "frames", "score")
MAX_BYTES = 20_000_000
MAX_NAME_CHARACTERS = 200
HEADER_LINES = 100
"""The header is looked for in this many lines, since a title or notes may come first."""
_SEPARATORS = ",;\t|"
_NO_SCORE = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}"}


class Row(NamedTuple):
    line: int
    method: str
    env: str
    seed: int
    frames: int
    score: float | None


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_rows(path: Path) -> list[Row]:
    lines = io.StringIO(_text(path), newline="")
    header = _header(path, lines)
    records = list(_records(path, lines, header))
    if not records:
        raise InputError(f"{path} has a header, and no rows under it")
    numbers, methods, envs, *texts = zip(*records, strict=True)
    seeds, frames, scores = _numbers(path, numbers, dict(zip(COLUMNS[2:], texts, strict=True)), header.separator)
    return list(map(Row, numbers, _names(path, numbers, methods), _names(path, numbers, envs), seeds, frames, scores))


def _text(path: Path) -> str:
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


def _header(path: Path, lines: Iterator[str]) -> _Header:
    """Read up to the first line that names every column, under any of the separators."""
    nearest = _Header(0, "", [])
    for number, line in enumerate(itertools.islice(lines, HEADER_LINES), 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            header = _Header(number, separator, [cell.strip().lower() for cell in cells])
            nearest = min(nearest, header, key=lambda each: len(_lacking(each)))
        if not _lacking(nearest):
            if twice := [name for name in COLUMNS if nearest.names.count(name) > 1]:
                raise InputError(f"{path}, line {number}: two columns are named {twice[0]}; rename or remove one")
            return nearest
    needs = f"a CSV file of results needs the columns {', '.join(COLUMNS)}"
    if not nearest.line:
        raise InputError(f"{path} has no header in its first {HEADER_LINES} lines; {needs}")
    hint = ". On Atari, a step is 4 frames" if "frames" in _lacking(nearest) else ""
    raise InputError(f"{path}, line {nearest.line}: the header lacks {' and '.join(_lacking(nearest))}; {needs}{hint}")


def _lacking(header: _Header) -> list[str]:
    return [name for name in COLUMNS if name not in header.names]


def _records(path: Path, lines: Iterator[str], header: _Header) -> Iterator[tuple]:
    """Yield each row's line, and then the text of its five columns."""
    places = [header.names.index(name) for name in COLUMNS]
    # After the last named column, empty fields are harmless only if no other column could have taken half a number.
    is_last = not any(header.names[max(places) + 1 :])
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    following = header.line + 1
    try:
        for cells in reader:
            line, following = following, header.line + reader.line_num + 1
            if not "".join(cells).strip():
                continue
            is_padded = is_last and len(cells) > max(places) and not "".join(cells[max(places) + 1 :]).strip()
            if len(cells) != len(header.names) and not is_padded:
                hint = f"; a value that holds a {header.separator!r} needs quotes" * (len(cells) > len(header.names))
                counts = f"it has {many(len(cells), 'field')}, and the header has {len(header.names)}"
                raise InputError(f"{path}, line {line:,}: {counts}{hint}")
            texts = [cells[place].strip() for place in places]
            if not all(texts[:-1]):
                if not any(texts):  # Only pandas' index, or a note beside the table.
                    continue
                raise InputError(f"{path}, line {line:,}: {COLUMNS[texts.index('')]} is empty; every row needs one")
            if texts[2].lower() != "seed":  # Files that were joined end to end repeat the header.
                yield line, *texts
            elif [text.lower() for text in texts] != list(COLUMNS):
                raise InputError(f"{path}, line {line:,}: this header differs from the first; save each table apart")
    except csv.Error as error:
        raise InputError(f"{path}, line {following:,}: {error}; check its quotes") from None


def _names(path: Path, lines: tuple[int, ...], texts: tuple[str, ...]) -> Iterator[str]:
    """Return the names with single spaces and composed accents, so that those which look alike are equal."""
    names = {text: unicodedata.normalize("NFC", " ".join(text.split())) for text in dict.fromkeys(texts)}
    for text, name in names.items():
        if len(name) > MAX_NAME_CHARACTERS or "Cc" in map(unicodedata.category, name):
            raise InputError(
                f"{path}, line {lines[texts.index(text)]:,}: {name[:40]!r} is no name; a name has at most "
                f"{MAX_NAME_CHARACTERS} characters, and no control characters"
            )
    return map(names.__getitem__, texts)


def _numbers(path: Path, lines: tuple[int, ...], columns: dict[str, tuple[str, ...]], separator: str) -> list[list]:
    """Return the seeds, the frames and the scores. Each distinct text is read once."""

    def refusal(name: str, text: str, cause: str) -> InputError:
        return InputError(f"{path}, line {lines[columns[name].index(text)]:,}: {name} {text[:40]!r} {cause}")

    values: dict[str, dict[str, Decimal | float | None]] = {name: {} for name in columns}
    shown: dict[str, str] = {}  # For each decimal mark, a number that shows it.
    ambiguous = []
    for name, texts in columns.items():
        for text in dict.fromkeys(texts):
            if name == "score" and text.lower() in _NO_SCORE:
                values[name][text] = None
                continue
            if name == "score" and (plain := PLAIN_FRACTION.fullmatch(text)):
                shown.setdefault(plain[1], text)
                values[name][text] = float(text.replace(COMMA, POINT))
                continue
            own = readings(text, whole=name != "score")
            if name == "score" and not own:
                raise refusal(name, text, "is not a finite number")
            if name != "score" and not (own and all(0 <= value < 2**64 for value in own.values())):
                raise refusal(name, text, "is not a whole number from 0 up")
            if shows_decimal_mark(text, own):
                shown.setdefault(next(iter(own)), text)
            if len(set(own.values())) > 1:
                ambiguous.append((name, text, own))
            values[name][text] = next(iter(own.values()))

    for name, text, own in ambiguous:
        if len(shown) == 1:
            values[name][text] = own[next(iter(shown))]
        elif not shown and separator == COMMA and name == "score" and POINT in text:
            values[name][text] = own[POINT]  # Commas between the fields go with a decimal point.
        else:
            small, large = sorted(own.values())
            why = f"it has both {' and '.join(map(repr, shown.values()))}" if shown else "no other number shows which"
            raise refusal(
                name,
                text,
                f"could be {small.normalize():f} or {large.normalize():f}, and the file does not settle it: {why}. "
                "Save the numbers without thousands separators, and with a number of decimals other than three",
            )
    kinds = {"seed": int, "frames": int, "score": float}
    typed = {name: {text: kinds[name](v) for text, v in own.items() if v is not None} for name, own in values.items()}
    return [list(map(typed[name].get, texts)) for name, texts in columns.items()]
