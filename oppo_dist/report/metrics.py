"""`--metric`: which column of a run's episodes or metrics a name means, and that column's curve."""

import operator
import re
from collections.abc import Collection
from typing import Literal, NamedTuple, cast

import numpy as np
import pyarrow as pa

from oppo_dist.errors import InputError
from oppo_dist.report.estimators import Episodes, Estimator
from oppo_dist.report.statistics import latest_values, moving_average
from oppo_dist.report.tables import Better

TableName = Literal["episodes", "metrics"]

SUCCESS = "success"
_SUCCESS_COLUMNS = (SUCCESS, "is_success", "info_success", "info_is_success")
_HIGHER_IS_BETTER = re.compile(r"(.*_)?(success|score)|goal|rooms|positions|cells|achievements|achievement_.+")
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_SYNTAX = re.compile(
    r"(?:(?P<table>episodes|metrics)\.)?(?P<name>[^<>=]+?)"
    r"(?: *(?P<sign>[<>]=?) *(?P<threshold>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))?"
    r"(?: *[:=] *(?P<better>higher|lower|neither))?"
    r"(?: *= *(?P<label>[^=].*))?"
)


class Condition(NamedTuple):
    """A test such as `>0`, which turns a column into the share of its rows that pass."""

    sign: str
    threshold: float

    def __str__(self) -> str:
        return f"{self.sign}{self.threshold:.12g}"


class Column(NamedTuple):
    """A column of one of a run's tables."""

    table: TableName
    name: str
    condition: Condition | None = None

    def __str__(self) -> str:
        """Return it as `--metric` takes it. This is also the key of its curve in `LoadedRun.curves`."""
        return f"{self.table}.{self.name}{self.condition or ''}"

    @property
    def is_share(self) -> bool:
        """Whether each row is a yes or a no."""
        return self.condition is not None or (self.table == "episodes" and self.name in _SUCCESS_COLUMNS)


POSITIVE_SCORE = Column("episodes", "score", Condition(">", 0))


class Metric(NamedTuple):
    """One `--metric`."""

    name: str
    table: TableName | None = None  # Only if the user said which.
    condition: Condition | None = None
    better: Better = "neither"
    label: str = ""  # Only if the user gave one.

    def __str__(self) -> str:
        return f"{f'{self.table}.' if self.table else ''}{self.name}{self.condition or ''}"

    @property
    def title(self) -> str:
        text = "success rate" if str(self) == SUCCESS else str(self)
        return self.label or (text.capitalize() if re.fullmatch("[a-z ]+", text) else text)

    def candidates(self, scores_only_success: bool) -> list[list[Column]]:
        """Return the columns that the name may mean, in groups from the likeliest down.

        After the name itself come the names under which a run stores what its code logged. Last, in a task that pays
        only for success, a positive score is one.
        """
        name = self.name
        logged = [
            Column("episodes", f"info_{name}"),
            Column("episodes", f"achievement_{name}"),
            *(Column("metrics", stored) for stored in (f"algo_{name}", f"bonus_{name}", f"{name}_mean")),
        ]
        groups = [[Column("episodes", name)], [Column("metrics", name)], logged]
        if name == SUCCESS:
            groups.append([Column("episodes", "info_is_success")])  # As Gymnasium-Robotics and others spell it.
        groups = [
            [column._replace(condition=self.condition) for column in group if self.table in (None, column.table)]
            for group in groups
        ]
        return [*groups, [POSITIVE_SCORE]] if scores_only_success and str(self) == SUCCESS else groups

    def column_among(self, filled: Collection[Column], scores_only_success: bool) -> Column | None:
        """Return the column that the name means, of those that have values. Refuse a name that fits two equally."""
        for group in self.candidates(scores_only_success):
            found = [column for column in group if column._replace(condition=None) in filled]
            if len(found) > 1:
                both = " or ".join(column.name for column in found)
                raise InputError(f"--metric {str(self)!r} could be {both}; give the whole name")
            if found:
                return found[0]
        return None


class ColumnCurve(NamedTuple):
    """A column of one run, averaged at a timeline's points."""

    values: np.ndarray
    unknown_episodes: int = 0  # How many episodes have no value, and are left out.
    is_count: bool = False  # Whether each point has the latest value, and not a mean.


def read_metric(text: str) -> Metric:
    """Read `NAME`, which may be followed by a condition, by which values are better and by a label."""
    match = _SYNTAX.fullmatch(" ".join(text.split()))
    if not match or not match.string.isprintable():
        raise InputError(
            f"--metric cannot be {text!r}; give NAME[:higher|:lower][=LABEL], such as entropy, length:lower or "
            "'score>=200=Solved'"
        )
    condition = Condition(match["sign"], float(match["threshold"])) if match["sign"] else None
    is_known_good = _HIGHER_IS_BETTER.fullmatch(match["name"]) and not (condition and "<" in condition.sign)
    better = match["better"] or ("higher" if is_known_good else "neither")
    table = cast(TableName | None, match["table"])
    return Metric(match["name"], table, condition, cast(Better, better), match["label"] or "")


def filled_columns(name: TableName, table: pa.Table) -> list[Column]:
    """Return the table's columns that hold at least one number."""
    return [Column(name, each) for each in table.column_names if is_numeric(table, each) and _has_value(table, each)]


def is_numeric(table: pa.Table, name: str) -> bool:
    """Return whether the table has this column, and nothing but numbers, booleans and nulls in it."""
    kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null
    return name in table.column_names and any(is_kind(table[name].type) for is_kind in kinds)


def episode_curve(
    column: Column, table: pa.Table, episodes: Episodes, estimator: Estimator, points: np.ndarray, window: int
) -> ColumnCurve:
    """Average a column over episodes, as the score is averaged. The table's rows are in the order of `episodes`."""
    values = _values(column, table)
    if column.is_share:
        # An environment may report a success only when there is one, so no value is a no. But a run that does report
        # failures, and has no values at first, was resumed with another `log_info`.
        first_reported = np.argmax(np.isfinite(values)) if (values == 0).any() else 0
        values[first_reported:] = np.nan_to_num(values[first_reported:])
    is_known = np.isfinite(values)
    means = estimator(episodes, np.where(is_known, values, 0), points, window).means
    if not is_known.all():
        known_share = estimator(episodes, is_known.astype(float), points, window).means
        means /= np.where(known_share > 0, known_share, np.nan)
    return ColumnCurve(means, int((~is_known).sum()))


def round_curve(column: Column, table: pa.Table, budget: int, points: np.ndarray, window: int) -> ColumnCurve:
    """Average a column of the metrics over the window. Whole numbers are running counts, so the latest one counts."""
    frames = table["frames"].to_numpy()
    values = _values(column, table)
    if pa.types.is_integer(table[column.name].type) and not column.condition:
        is_known = np.isfinite(values)
        return ColumnCurve(latest_values(frames[is_known], values[is_known], points), is_count=True)
    # The round that reaches the budget usually passes it. It counts as the last, since it has the final evaluation.
    is_used = np.isfinite(values) & (np.arange(len(frames)) <= frames.searchsorted(budget))
    if not is_used.any():
        return ColumnCurve(np.full(len(points), np.nan))
    return ColumnCurve(moving_average(frames[is_used].clip(max=budget), values[is_used], points, window))


def _has_value(table: pa.Table, name: str) -> bool:
    return bool(np.isfinite(table[name].cast(pa.float64(), safe=False).to_numpy()).any())


def _values(column: Column, table: pa.Table) -> np.ndarray:
    """Return the column as floats, with NaN where it has no value. Under a condition they are 1 and 0."""
    values = np.array(table[column.name].cast(pa.float64(), safe=False).to_numpy())
    if column.condition is None:
        return values
    sign, threshold = column.condition
    return np.where(np.isnan(values), np.nan, _COMPARISONS[sign](values, threshold))
