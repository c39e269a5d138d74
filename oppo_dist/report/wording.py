"""These functions turn numbers, games, settings and lists into the text that a reader sees."""

import math
from collections.abc import Collection, Iterable
from typing import Any

MISSING = "\N{EN DASH}"


def short(number: float, digits: int = 4) -> str:
    """Abbreviate a number, as in `200M`, `2.5k` or `0.25`."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size * 0.99995:
            return f"{number / size:.{digits}g}{suffix}"
    return f"{round(number, 12) + 0:.{digits}g}"


def short_range(numbers: Collection[int]) -> str:
    """Return the range of the numbers, as in `10M to 50M`, or only `10M` if they are all equal."""
    return " to ".join(map(short, sorted({min(numbers), max(numbers)})))


def decimals(number: float) -> int:
    """Return how many decimal places show three significant digits of the number."""
    if not number or not math.isfinite(number):
        return 1
    return 0 if abs(number) >= 1000 else min(max(2 - math.floor(math.log10(abs(number))), 1), 6)


def decimal_text(number: float, places: int | None = None) -> str:
    if not math.isfinite(number):
        return MISSING if math.isnan(number) else "∞" if number > 0 else "−∞"
    places = decimals(number) if places is None else places
    return f"{round(number, places) + 0:,.{places}f}".replace("-", "−")


def game_title(env: str) -> str:
    """Return an Atari ROM's name as the papers print it. A Gymnasium id stays as it is."""
    if env == "montezuma_revenge":
        return "Montezuma's Revenge"
    return env.replace("_", " ").title() if env.replace("_", "").isalnum() and env.islower() else env


def setting(value: Any) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else " ".join(str(value).split())


def assignments(settings: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{key}={setting(value)}" for key, value in settings)


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    return "; ".join(names[:most]) + (f"; and {len(names) - most:,} more" if len(names) > most else "")
