"""The kinds of CSV file that a report reads, and telling them apart by their headers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from oppo_dist.errors import InputError
from oppo_dist.report.csv_files.text import HEADER_LINES, Header, possible_headers, read_text

COLUMNS = ("method", "env", "seed", "frames", "score")
"""The columns of a plain table that needs no flags."""
UNITS = {"frames": "frames", "time/total_timesteps": "steps", "time/total timesteps": "steps"}
"""The columns of time whose names fix their unit. Any other may count steps, frames, updates or calls to a logger."""
WANDB_COUNTERS = ("step", "_step")
"""The names of W&B's own counter, which usually counts the calls to `wandb.log`."""
_TIME_COLUMNS = (*UNITS, "global_step", "total_timesteps", "timesteps", "env_steps", "steps", "step")
_WANDB_SEPARATOR = " - "
_WANDB_EXTREMES = ("__min", "__max")


@dataclass(frozen=True)
class Format:
    """What is known of all files of one kind."""

    title: str
    time_columns: Sequence[str]  # The first of these that a file has is its time, unless the user names another.
    score_column: str | None  # None if each run has a column of its own.
    is_log: bool = True  # Whether a program wrote it row by row, so that its time never goes back.
    has_gaps: bool = False  # Whether rows without a score are normal.


PLAIN = Format("a table", _TIME_COLUMNS, "score", is_log=False)
MONITOR = Format("a monitor file of Stable-Baselines3", ["l"], "r")
PROGRESS = Format("a progress file of Stable-Baselines3", list(UNITS), "rollout/ep_rew_mean", has_gaps=True)
TENSORBOARD = Format("a download from TensorBoard", ["step"], "Value")
WANDB = Format("a chart's export from W&B", _TIME_COLUMNS, None, has_gaps=True)


class WandbLine(NamedTuple):
    """One line of a W&B chart. Its column is named `RUN - METRIC`."""

    place: int
    run: str
    metric: str


class CsvFile(NamedTuple):
    """A file whose header has been found."""

    format: Format
    header: Header
    text: str

    @property
    def path(self) -> Path:
        return self.header.path

    @property
    def wandb_lines(self) -> list[WandbLine]:
        """The lines of a W&B chart, without the columns of their extremes and of W&B's own values, such as `_step`."""
        if self.format is not WANDB:
            return []
        parts = (name.rpartition(_WANDB_SEPARATOR) for name in self.header.names)
        return [
            WandbLine(place, run, metric)
            for place, (run, _, metric) in enumerate(parts)
            if run and not metric.startswith("_") and not metric.lower().endswith(_WANDB_EXTREMES)
        ]

    def monitor_value(self, key: str) -> str | None:
        """Return a value of the JSON in a monitor's first line. A spreadsheet may have quoted and split that line."""
        above = "".join(self.text.splitlines()[: self.header.line - 1])
        match = re.search(rf'{key}"+: *"*([^",;}}\t]+)', above)
        return match[1] if match and match[1] not in ("None", "null") else None


def open_file(path: Path) -> CsvFile:
    """Find the first line that is the header of a known format, or else the one that is most like a plain table's."""
    text = read_text(path)
    headers = []
    for header in possible_headers(path, text):
        if known := _format_of(header):
            return CsvFile(known, header, text)
        if not header.names[0].startswith("#"):  # A comment, such as a monitor's first line.
            headers.append(header)
    if not headers:
        raise InputError(f"{path} has no header in its first {HEADER_LINES} lines")
    likeliest = max(headers, key=lambda header: (sum(map(header.has, COLUMNS)), sum(map(bool, header.names))))
    return CsvFile(PLAIN, likeliest, text)


def _format_of(header: Header) -> Format | None:
    if header.has(*COLUMNS):
        return PLAIN
    if header.has("r", "l", "t"):
        return MONITOR
    if header.has("wall time", "step", "value"):
        return TENSORBOARD
    lines = [name for name in header.names if _WANDB_SEPARATOR in name]
    others = [name for name in header.names if name and name not in lines]
    has_extremes = any(name.lower().endswith(_WANDB_EXTREMES) for name in lines)
    if has_extremes or (lines and len(others) == 1 and others[0].lower() in _TIME_COLUMNS):
        return WANDB
    return PROGRESS if any(header.has(name) for name, unit in UNITS.items() if unit == "steps") else None
