"""The flags that shape a report for a paper are read here: its methods, their colours, its axes and its target."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.colors import CSS4_COLORS, TABLEAU_COLORS, to_hex

from oppo_actors.fields import parse_whole
from oppo_dist.errors import InputError, suggestion

UNITS = ("frames", "steps")
_PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # The point is TeX's, as in \the\columnwidth.
_LENGTH = rf"(\d+\.?\d*|\.\d+) *({'|'.join(_PER_INCH)})?"
_SIZE = re.compile(rf"{_LENGTH}(?: *[x×] *{_LENGTH})?")
_FEWEST_INCHES, _MOST_INCHES = 1, 40
_NAMED_COLOURS = TABLEAU_COLORS | CSS4_COLORS

Limits = tuple[float | None, float | None]
"""These are the two ends of an axis. An end that is None follows the data."""


class Size(NamedTuple):
    width: float  # In inches, as is the height.
    height: float | None  # If this is None, each figure is as high as it needs to be.


@dataclass(frozen=True)
class Choices:
    """The names of methods and tasks are still as they were typed, since only the runs can say what they mean."""

    methods: Sequence[str] = ()
    renames: Sequence[str] = ()  # Each is LABEL=NEW.
    colours: Sequence[str] = ()  # Each is LABEL=COLOUR.
    size: Size | None = None
    unit: str | None = None  # One of `UNITS`, for the axis of training time.
    x_limits: Limits = (None, None)  # In that unit.
    y_limits: dict[str, Limits] = field(default_factory=dict)  # By task. Those under "" are for all other tasks.
    targets: dict[str, float] = field(default_factory=dict)  # The scores to reach, by task in the same way.
    score_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # What counts as 0 and 1, likewise.
    share: Sequence[str] = ()  # Arguments of a user's code to show, though they would be withheld.


NO_CHOICES = Choices()


def read_size(text: str) -> Size:
    """Read `5.5x3`, `8.5x6cm` or a width alone. A unit at the end holds for both numbers."""
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise InputError(
            f"--size cannot be {text!r}; give WIDTHxHEIGHT or WIDTH, such as 5.5x3 or 8.5x6cm. "
            f"The units are {', '.join(_PER_INCH)}; the default is in"
        )
    width = float(match[1]) / _PER_INCH[match[2] or match[4] or "in"]
    height = float(match[3]) / _PER_INCH[match[4] or match[2] or "in"] if match[3] else None
    if not all(_FEWEST_INCHES <= side <= _MOST_INCHES for side in (width, height) if side is not None):
        raise InputError(f"--size cannot be {text!r}; a side must be from {_FEWEST_INCHES} to {_MOST_INCHES} inches")
    return Size(width, height)


def read_unit(text: str) -> str:
    if (unit := text.strip().lower()) not in UNITS:
        raise InputError(f"--x-axis cannot be {text!r}; choose {' or '.join(UNITS)}")
    return unit


def read_x_limits(text: str) -> Limits:
    low, high = _limits("--xlim", text, parse_whole, "0:50M or :1e6")
    if (low or 0) < 0 or (high is not None and high <= 0):
        raise InputError(f"--xlim cannot be {text!r}; training begins at 0")
    return low, high


def read_y_limits(texts: Sequence[str]) -> dict[str, Limits]:
    pairs = (text.rpartition("=") for text in texts)
    return {task.strip(): _limits("--ylim", ends, _score, "-21:21, 0: or Pong=-21:21") for task, _, ends in pairs}


def read_score_ranges(texts: Sequence[str]) -> dict[str, tuple[float, float]]:
    ranges: dict[str, tuple[float, float]] = {}
    for text in texts:
        task, _, ends = (part.strip() for part in text.rpartition("="))
        low, high = _limits("--score-range", ends, _score, "0:500 or Pong=-21:21")
        if low is None or high is None:
            raise InputError(f"--score-range cannot be {text!r}; give both ends, as in 0:500 or Pong=-21:21")
        if ranges.setdefault(task, (low, high)) != (low, high):
            raise InputError(f"--score-range is given twice for {task or 'all tasks'}; a task has one range")
    return ranges


def read_targets(texts: Sequence[str]) -> dict[str, float]:
    targets: dict[str, float] = {}
    for text in texts:
        task, _, number = (part.strip() for part in text.rpartition("="))
        try:
            score = _score(number.replace("−", "-"))
        except (ValueError, IndexError):
            raise InputError(f"--target cannot be {text!r}; give a score, such as 0.9 or Pong=18") from None
        if targets.setdefault(task, score) != score:
            raise InputError(f"--target is given twice for {task or 'all tasks'}; a task has one target")
    return targets


def read_colour(text: str) -> str:
    """Return the colour as `#rrggbb`, which is safe in the page's style too."""
    name = text.strip().lower()
    if name in _NAMED_COLOURS or re.fullmatch(r"#([0-9a-f]{3}){1,2}", name):
        return to_hex(name)
    raise InputError(
        f"--color: {text!r} is not a colour{suggestion(name, _NAMED_COLOURS)}. "
        f"Give a code such as '#0072b2', or one of {', '.join(_NAMED_COLOURS)}"
    )


def _limits(flag: str, text: str, read: Callable[[str], float], examples: str) -> Limits:
    try:
        low, high = (read(end) if end.strip() else None for end in text.replace("−", "-").split(":"))
    except ValueError:
        raise InputError(f"{flag} cannot be {text!r}; give LOW:HIGH, such as {examples}") from None
    if low is not None and high is not None and low >= high:
        raise InputError(f"{flag} cannot be {text!r}; the low end must come first, and be below the high end")
    return low, high


def _score(text: str) -> float:
    score = parse_whole(text) if text.strip()[-1] in "kKmMbB" else float(text)
    if not math.isfinite(score):
        raise ValueError(text)
    return score
