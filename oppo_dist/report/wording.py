"""Numbers, settings and lists as the text that a reader sees."""

import itertools
import math
import re
from collections.abc import Collection, Container, Iterable
from typing import Any

MISSING = "\N{EN DASH}"


def abbreviate(number: float, digits: int = 4) -> str:
    """Return a number as in `200M`, `2.5k` or `0.25`."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size * 0.99995:  # What would round up to 1000k is 1M.
            return f"{number / size:.{digits}g}{suffix}"
    return f"{round(number, 12) + 0:.{digits}g}"  # Adding 0 turns -0.0 into 0.0.


def abbreviate_range(numbers: Collection[int]) -> str:
    """Return the range of the numbers, as in `10M to 50M`, or only `10M` if they are all equal."""
    return " to ".join(map(abbreviate, sorted({min(numbers), max(numbers)})))


def decimal_places(number: float) -> int:
    """Return how many decimal places show three significant digits of the number: at most 6, and 1 from 10 to 999."""
    if not number or not math.isfinite(number):
        return 1
    return 0 if abs(number) >= 1000 else min(max(2 - math.floor(math.log10(abs(number))), 1), 6)


def decimal_text(number: float, places: int | None = None) -> str:
    """Return a number with thousands separators and a true minus sign. NaN is a dash."""
    if math.isnan(number):
        return MISSING
    places = decimal_places(number) if places is None else places
    return f"{round(number, places) + 0:,.{places}f}".replace("inf", "∞").replace("-", "−")


def setting_text(value: Any) -> str:
    """Return a setting's value on one line, with None and booleans spelt as in YAML."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else " ".join(str(value).split())


def assignments(settings: Iterable[tuple[str, Any]]) -> str:
    """Return pairs of a key and a value as in `lr=0.1, epochs=4`."""
    return ", ".join(f"{key}={setting_text(value)}" for key, value in settings)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Return the first `most` items with semicolons between them, and say how many more there are."""
    texts = list(map(str, items))
    return "; ".join(texts[:most]) + (f"; and {len(texts) - most:,} more" if len(texts) > most else "")


def file_name(prefix: str, text: str, taken: Container[str]) -> str:
    """Return a name for the files of a figure or a table, made of a user's text. It is numbered if it is `taken`."""
    stem = f"{prefix}_" + re.sub(r"[^a-z0-9]+", "_", text.lower())[:60].strip("_")
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
