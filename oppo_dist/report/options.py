"""A report's options, and the functions that read them from the text of the command's flags."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from matplotlib.colors import CSS4_COLORS, TABLEAU_COLORS, to_hex

from oppo_actors.fields import parse_whole
from oppo_dist.config.values import read_value
from oppo_dist.errors import InputError, suggestion
from oppo_dist.report.bands import BANDS, DEFAULT_BAND, Band
from oppo_dist.report.estimators import DEFAULT_ESTIMATOR, ESTIMATORS
from oppo_dist.report.metrics import Metric
from oppo_dist.report.typesetting import TableStyle

_UNITS_PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # The point is TeX's, as in \the\columnwidth.
_LENGTH = rf"(\d+\.?\d*|\.\d+) *({'|'.join(_UNITS_PER_INCH)})?"
_NAMED_COLOURS = TABLEAU_COLORS | CSS4_COLORS

Value = TypeVar("Value")

Limits = tuple[float | None, float | None]
"""The low and the high end of an axis. An end that is None follows the data."""
NO_LIMITS: Limits = (None, None)


class Size(NamedTuple):
    """The size of a figure, in inches. Without a height, it is as high as it needs to be."""

    width: float
    height: float | None


class CsvOptions(NamedTuple):
    """The flags `--csv-*` as they were typed, since only the files can tell where a FILE ends in each."""

    methods: Sequence[str] = ()
    envs: Sequence[str] = ()
    seeds: Sequence[str] = ()
    times: Sequence[str] = ()
    scores: Sequence[str] = ()


NO_CSV_OPTIONS = CsvOptions()


@dataclass(frozen=True)
class ReportOptions:
    """What the user asked of a report.

    Methods and tasks are named as they were typed, since only the runs can tell what a name means. In the options
    that go by task, the key "" stands for every task that has no entry of its own.
    """

    baseline: str | None = None
    window: int | None = None  # The frames that each point of a curve averages.
    estimator: str = DEFAULT_ESTIMATOR
    skip_damaged: bool = False
    metrics: Sequence[Metric] = ()  # The columns to show besides the score.
    methods: Sequence[str] = ()  # The methods to show, in order. Empty means all.
    renames: Sequence[str] = ()  # Each is LABEL=NEW.
    colours: Sequence[str] = ()  # Each is LABEL=COLOUR.
    sizes: dict[str, Size] = field(default_factory=dict)  # By a figure's name, a pattern of names, or "" for all.
    band: Band = BANDS[DEFAULT_BAND]
    seed_lines: bool = True  # Whether each seed's own curve is drawn.
    methods_as_rows: bool | None = None  # In the tables. None leaves each table its usual way round.
    decimals: int | None = None  # In the tables.
    time_unit: str | None = None  # "frames", "steps" or "episodes".
    x_limits: Limits = NO_LIMITS  # In the time unit.
    y_limits: dict[str, Limits] = field(default_factory=dict)  # By task, or by one of `metrics`.
    targets: dict[str, float] = field(default_factory=dict)  # By task, the score to reach.
    score_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # By task, what counts as 0 and 1.
    share: Sequence[str] = ()  # Arguments of a user's code to show, though they might be secret.
    csv: CsvOptions = NO_CSV_OPTIONS  # What the CSV files lack.

    @property
    def table_style(self) -> TableStyle:
        return TableStyle(self.methods_as_rows, self.decimals, self.band.error_bar)


def read_window(text: str) -> int:
    try:
        return read_value("frames", text)
    except InputError as error:
        raise InputError(str(error).replace("frames", "--window", 1)) from None


def read_estimator(text: str) -> str:
    return _read_choice("--estimator", text, list(ESTIMATORS))


def read_time_unit(text: str) -> str:
    return _read_choice("--x-axis", text, ["frames", "steps", "episodes"])


def read_band(text: str) -> Band:
    return BANDS[_read_choice("--band", text, list(BANDS))]


def read_methods_as_rows(text: str) -> bool:
    return _read_choice("--table-rows", text, ["tasks", "methods"]) == "methods"


def read_sizes(texts: Sequence[str]) -> dict[str, Size]:
    """Read each `[FIGURE=]SIZE`. A figure may be named as its file is, such as `figures/curves.pdf`."""
    sizes: dict[str, Size] = {}
    for file, _, size_text in (text.rpartition("=") for text in texts):
        name = re.sub(r"^.*/|\.(pdf|png)$", "", file.strip().lower())
        size = read_size(size_text)
        if sizes.setdefault(name, size) != size:
            raise InputError(f"--size is given twice for {name or 'all figures'}; name one with FIGURE=SIZE")
    return sizes


def read_size(text: str) -> Size:
    """Read `5.5x3`, `8.5x6cm` or a width alone. If only one number has a unit, it holds for both."""
    match = re.fullmatch(rf"{_LENGTH}(?: *[x×] *{_LENGTH})?", text.strip().lower())
    if not match:
        raise InputError(
            f"--size cannot be {text!r}; give WIDTHxHEIGHT or WIDTH, such as 5.5x3 or 8.5x6cm. "
            f"The units are {', '.join(_UNITS_PER_INCH)}; the default is in"
        )
    width, width_unit, height, height_unit = match.groups()
    size = Size(
        float(width) / _UNITS_PER_INCH[width_unit or height_unit or "in"],
        float(height) / _UNITS_PER_INCH[height_unit or width_unit or "in"] if height else None,
    )
    if not all(1 <= inches <= 40 for inches in size if inches is not None):
        raise InputError(f"--size cannot be {text!r}; a side must be from 1 to 40 inches")
    return size


def read_x_limits(text: str) -> Limits:
    low, high = _read_limits("--xlim", text, parse_whole, "0:50M or :1e6")
    if (low is not None and low < 0) or (high is not None and high <= 0):
        raise InputError(f"--xlim cannot be {text!r}; training begins at 0")
    return low, high


def read_y_limits(texts: Sequence[str]) -> dict[str, Limits]:
    return {
        task.strip(): _read_limits("--ylim", ends, _read_score, "-21:21, 0: or Pong=-21:21")
        for task, _, ends in (text.rpartition("=") for text in texts)
    }


def read_score_ranges(texts: Sequence[str]) -> dict[str, tuple[float, float]]:
    def read_range(ends: str) -> tuple[float, float]:
        low, high = _read_limits("--score-range", ends, _read_score, "0:500 or Pong=-21:21")
        if low is None or high is None:
            raise ValueError(ends)
        return low, high

    return _read_by_task("--score-range", texts, read_range, "range", "both ends, as in 0:500 or Pong=-21:21")


def read_targets(texts: Sequence[str]) -> dict[str, float]:
    return _read_by_task("--target", texts, _read_score, "target", "a score, such as 0.9 or Pong=18")


def read_colour(text: str) -> str:
    """Return a colour as `#rrggbb`, which is also safe to put in the page's CSS."""
    name = text.strip().lower()
    if name in _NAMED_COLOURS or re.fullmatch(r"#([0-9a-f]{3}){1,2}", name):
        return to_hex(name)
    raise InputError(
        f"--color: {text!r} is not a colour{suggestion(name, _NAMED_COLOURS)}. "
        f"Give a code such as '#0072b2', or one of {', '.join(_NAMED_COLOURS)}"
    )


def _read_choice(flag: str, text: str, choices: list[str]) -> str:
    choice = text.strip().lower().replace("_", "-")
    if choice not in choices:
        raise InputError(f"{flag} cannot be {text!r}; choose {', '.join(choices[:-1])} or {choices[-1]}")
    return choice


def _read_by_task(
    flag: str, texts: Sequence[str], read: Callable[[str], Value], noun: str, expected: str
) -> dict[str, Value]:
    """Read each `[TASK=]VALUE`. If `read` raises a plain ValueError, the message asks for what is `expected`."""
    values: dict[str, Value] = {}
    for text in texts:
        task, _, value_text = map(str.strip, text.rpartition("="))
        try:
            value = read(value_text)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{flag} cannot be {text!r}; give {expected}") from None
        if values.setdefault(task, value) != value:
            raise InputError(f"{flag} is given twice for {task or 'all tasks'}; a task has one {noun}")
    return values


def _read_limits(flag: str, text: str, read: Callable[[str], float], examples: str) -> Limits:
    """Read `LOW:HIGH`, where either end may be empty."""
    try:
        low, high = (read(end) if end.strip() else None for end in text.replace("−", "-").split(":"))
    except ValueError:
        raise InputError(f"{flag} cannot be {text!r}; give LOW:HIGH, such as {examples}") from None
    if low is not None and high is not None and low >= high:
        raise InputError(f"{flag} cannot be {text!r}; the low end must come first, and be below the high end")
    return low, high


def _read_score(text: str) -> float:
    """Read a finite number, such as `-0.5` or `2k`, or raise ValueError."""
    text = text.replace("−", "-").strip()
    score = parse_whole(text) if text.lower().endswith(("k", "m", "b")) else float(text)
    if not math.isfinite(score):
        raise ValueError(text)
    return score
