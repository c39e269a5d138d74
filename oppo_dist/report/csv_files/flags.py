"""The flags `--csv-*`, by which the user says what a file lacks. Each is `[FILE=]VALUE`, and may be repeated."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from oppo_actors.fields import parse_whole
from oppo_dist.errors import InputError
from oppo_dist.report.csv_files.formats import CsvFile
from oppo_dist.report.csv_files.text import tidy_name
from oppo_dist.report.options import CsvOptions
from oppo_dist.report.wording import listing

Value = TypeVar("Value")
_Curve = tuple[Path, str]  # A file, and a run of its chart or "" for the whole file.


class TimeColumn(NamedTuple):
    """Which column holds a file's time, and what that counts."""

    name: str | None = None
    unit: str | None = None  # "frames" or "steps".
    multiple: int = 1  # How many of those the column counts as one.


class ScoreColumn(NamedTuple):
    """Which column holds a file's scores, and whether they still need averaging."""

    name: str | None = None
    are_episodes: bool = False


class FileFlag(Generic[Value]):
    """The values of one flag. FILE is a path, its last parts, a folder, a pattern, or a run of a W&B chart."""

    def __init__(self, flag: str, texts: Sequence[str], read: Callable[[str], Value], curves: Sequence[_Curve]) -> None:
        self.flag = flag
        self._named: dict[str, Value] = {}
        if texts and not curves:
            raise InputError(f"{flag} is for CSV files, and the report has none")
        for text in texts:
            name, value_text = self._split(text, curves)
            try:
                value = read(value_text)
            except ValueError as error:
                raise InputError(f"{flag} cannot be {text!r}: {error}") from None
            if self._named.setdefault(name, value) != value:
                raise InputError(f"{flag} is given twice for {name or 'all files'}; name each one, as in FILE=VALUE")
        self.for_all = self._named.pop("", None)

    def named(self, path: Path, run: str = "") -> Value | None:
        """Return the value that was given for this very file or run. The narrowest name counts."""
        fits = {name: _fit(name, path, run) for name in self._named}
        best = [name for name, fit in fits.items() if fit and fit == max(fits.values())]
        if len({self._named[name] for name in best}) > 1:
            raise InputError(f"{self.flag} gives {run or path} two values, as {' and '.join(map(repr, best))} both fit")
        return self._named[best[0]] if best else None

    def get(self, path: Path, run: str = "") -> Value | None:
        named = self.named(path, run)
        return self.for_all if named is None else named

    def _split(self, text: str, curves: Sequence[_Curve]) -> tuple[str, str]:
        """Return the FILE and the VALUE. Either may hold `=` too, so the longest FILE that names something is taken."""
        cuts = [at for at, character in enumerate(text) if character == "="]
        for cut in reversed(cuts):
            if any(_fit(text[:cut].strip(), path, run) for path, run in curves):
                name = text[:cut].strip()
                return "" if name == "*" else name, text[cut + 1 :].strip()
        if cuts:
            names = listing(dict.fromkeys(run or str(path) for path, run in curves))
            raise InputError(
                f"{self.flag} {text!r} names none of the files that it is for: {names}. "
                f"If all of it is the value, write {f'*={text}'!r}"
            )
        return "", text.strip()


class CsvFlags:
    """All of the flags, for these files."""

    def __init__(self, options: CsvOptions, files: Sequence[CsvFile]) -> None:
        whole_files = [(file.path, "") for file in files]
        curves = [*whole_files, *((file.path, line.run) for file in files for line in file.wandb_lines)]
        self.method = FileFlag("--csv-method", options.methods, tidy_name, curves)
        self.env = FileFlag("--csv-env", options.envs, tidy_name, curves)
        self.seed = FileFlag("--csv-seed", options.seeds, _read_seed, curves)
        self.score = FileFlag("--csv-score", options.scores, _read_score, curves)
        self.time = FileFlag("--csv-time", options.times, _read_time, whole_files)  # A chart's runs share its x axis.


def _fit(name: str, path: Path, run: str) -> int:
    """Return how narrowly a FILE names this file or its run, or 0 if it does not."""
    whole = str(path)
    endings = str(Path(name).absolute()), f"/{Path(name)}"
    fits = [
        any(fnmatchcase(whole, f"*{ending}") for ending in endings),
        any(f"{ending}/" in whole for ending in endings),  # A folder.
        whole.endswith(endings),
        bool(run) and name != "*" and fnmatchcase(run, name),
        name == run,
    ]
    return max((rank for rank, does_fit in enumerate(fits, 1) if name and does_fit), default=0)


def _read_seed(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("give a whole number from 0 up")
    return int(text)


def _read_time(text: str) -> TimeColumn:
    """Read `[COLUMN:]UNIT`, where the unit may be a multiple, as in `iteration:2048 steps`."""
    column, _, unit = map(str.strip, text.rpartition(":"))
    match = re.fullmatch(r"(\d\S*?)? *(frame|step)s?", unit.lower())
    count = parse_whole(match[1] or 1) if match else 0
    if not match or not count:
        raise ValueError("give [COLUMN:]UNIT, such as steps, frames, global_step:steps or 'iteration:2048 steps'")
    return TimeColumn(column or None, f"{match[2]}s", count)


def _read_score(text: str) -> ScoreColumn:
    """Read `COLUMN`, `COLUMN:episodes` or `:episodes`."""
    if not text:
        raise ValueError("give COLUMN, or [COLUMN]:episodes if each row is a single episode")
    return ScoreColumn(text.removesuffix(":episodes").strip() or None, text.endswith(":episodes"))
