"""A run's tables: their columns, and how they are written, read and checked.

A table is a folder of Parquet files, called parts. Each part is named for the frame count of its first row.
"""

import hashlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oppo_dist.config.task import held_out_prefix
from oppo_dist.errors import Damaged
from oppo_dist.store.folder import Folder
from oppo_dist.store.record import Extent, PartChecksum

PART_ROWS = 100_000
"""The newest part is rewritten with the new rows until it has this many, so that a long run leaves few files."""
PART_NAME = re.compile(r"\d{15}\.parquet")

EPISODES = pa.schema(
    {
        "frames": pa.int64(),
        "env": pa.int32(),
        "score": pa.float64(),
        "length": pa.int64(),
        "truncated": pa.bool_(),
        "wrapped": pa.bool_(),
        "rooms": pa.int32(),
        "room_ids": pa.list_(pa.int16()),
        "goal": pa.float64(),
        "cells": pa.int32(),
        "cell_ids": pa.list_(pa.int32()),
        "restarted": pa.bool_(),  # Whether it began in a search's state, and not with a reset.
        "restart_step": pa.int64(),  # If so, the steps of the search's path that led there.
    }
)
EVALUATIONS = pa.schema(
    {
        "frames": pa.int64(),
        "greedy": pa.bool_(),
        "episode": pa.int32(),
        "score": pa.float64(),
        "length": pa.int64(),
        "truncated": pa.bool_(),
        "rooms": pa.int32(),
    }
)
HELD_OUT = pa.schema(
    [
        *EVALUATIONS,
        ("task", pa.string()),  # The title of the task that was played.
        ("name", pa.string()),  # That title if the user gave it, and otherwise null.
        ("settings", pa.string()),  # The task's settings, as JSON.
    ]
)
METRICS = pa.schema({"round": pa.int64(), "frames": pa.int64()})
SCHEMAS = {"episodes": EPISODES, "metrics": METRICS, "evaluations": EVALUATIONS, "held_out": HELD_OUT}
"""The columns that each table always has. A run may add others, whose types are inferred from their values."""
OF_EVERY_RUN = ("episodes", "metrics")
"""The tables that every run has after its first round or episode. Only some runs have evaluations."""
OF_EVALUATIONS = ("evaluations", "held_out")
"""The tables that `eval_every` fills: with the episodes of the run's own task, and with those of `eval_envs`."""
PLACE_METRICS = ("rooms", "positions")
"""The metrics that count the places which a run has reached so far, in games that have rooms."""
RESTORE = "Restore it from a copy: the run is not whole without it"
"""The end of a message about a damaged table."""


def read_table(folder: Folder, name: str, extent: Extent) -> pa.Table:
    """Return exactly the rows of `extent`, checked to be as they were written."""
    parts = [_checked_part(folder, f"{name}/{file}", extent[file]) for file in sorted(extent)]
    return joined(name, parts)


def joined(name: str, parts: list[pa.Table]) -> pa.Table:
    """Return the parts as one table, with at least the schema's columns. Where a part lacks a column, it is null."""
    return pa.concat_tables([SCHEMAS[name].empty_table(), *parts], promote_options="permissive")


def from_true_resets(episodes: pa.Table) -> pa.Table:
    """Return an episode table without its restarted episodes. Only the others say how well the policy plays."""
    if "restarted" not in episodes.column_names:
        return episodes
    return episodes.filter(pc.invert(episodes["restarted"].fill_null(False)))


def evaluation_means(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return the metrics of one evaluation, given its rows in both `OF_EVALUATIONS`. Each task has its own."""
    rows_by_prefix = defaultdict(list)
    for row in rows:
        prefix = "eval" if row.get("task") is None else held_out_prefix(row["task"])
        rows_by_prefix[prefix].append(row)
    return {
        f"{prefix}_{name}": fmean(row[name] for row in of_task)
        for prefix, of_task in rows_by_prefix.items()
        for name in ("score", "length")
    }


def with_evaluation_means(metrics: pa.Table, evaluations: Sequence[pa.Table]) -> pa.Table:
    """Add each evaluation's means to the row of the round that it followed, given the tables `OF_EVALUATIONS`.

    They are not stored there, because that row is written before the evaluation is played.
    """
    rows_by_frames = defaultdict(list)
    for table in evaluations:
        columns = [name for name in ("frames", "task", "score", "length") if name in table.column_names]
        for row in table.select(columns).to_pylist():
            rows_by_frames[row["frames"]].append(row)
    if not rows_by_frames:
        return metrics
    means = {frames: evaluation_means(rows) for frames, rows in rows_by_frames.items()}
    round_frames = metrics["frames"].to_pylist()
    for name in dict.fromkeys(itertools.chain.from_iterable(means.values())):
        column = [means.get(frames, {}).get(name) for frames in round_frames]
        other_columns = [other for other in metrics.column_names if other != name]
        metrics = metrics.select(other_columns).append_column(name, pa.array(column, pa.float64()))
    return metrics


def part_names(folder: Folder, name: str) -> list[str]:
    """Return the file names of a table's parts, oldest first."""
    return [file for file in folder.names(name) if PART_NAME.fullmatch(file)]


def first_frames(file: str) -> int:
    """Return the frame count that a part is named for, given its name or its path."""
    return int(file.rpartition("/")[2].removesuffix(".parquet"))


def read_part(folder: Folder, path: str, advice: str = RESTORE) -> pa.Table:
    """Read one part of a table. `advice` ends the message if the part is missing or damaged."""
    data = folder.read_if_there(path)
    if data is None:
        raise Damaged(f"rows are missing from {folder}: it has no {path}. {advice}")
    try:
        # On this thread alone: if one of Arrow's threads frees Python's bytes at exit, the process aborts.
        part = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=False)
        if part["frames"][0].as_py() != first_frames(path):
            raise ValueError("its first row is not the one that it is named for")
    except (ValueError, OSError, LookupError, pa.ArrowException) as error:
        raise Damaged(f"{path} in {folder} is damaged: {error}. {advice}") from None
    return part


def checksum_rows(part: pa.Table) -> PartChecksum:
    """Count a part's rows, and hash their values.

    The hash does not depend on the file's bytes or on columns that are all null. So it stays valid for these rows when
    the part is rewritten with more rows, even if those add a column.
    """
    checksum = hashlib.sha256()
    for name in sorted(part.column_names):
        column = part[name].combine_chunks()
        if column.null_count == len(column):
            continue
        checksum.update(name.encode() + b"\0")
        if pa.types.is_string(column.type):
            checksum.update(json.dumps(column.to_pylist()).encode())
        elif pa.types.is_list(column.type):
            checksum.update(_canonical_floats(column.value_lengths()).data)
            checksum.update(_canonical_floats(column.flatten()).data)
        else:
            checksum.update(_canonical_floats(column).data)
    return PartChecksum(len(part), checksum.hexdigest())


def check_other_parts(folder: Folder, name: str, extent: Extent, frames: int) -> None:
    """Check that each part outside `extent` holds rows from after `frames`, since a `TableWriter` will delete it."""
    advice = "The checkpoint does not need it, so move it away"
    for file in _parts_outside(folder, name, extent):
        if first_frames(file) <= frames:
            raise Damaged(f"{name}/{file} in {folder} is no part of the run. {advice}")
        read_part(folder, f"{name}/{file}", advice)


class TableWriter:
    """Appends rows to a table. Opening it drops the rows outside `extent`, which the run is about to compute again."""

    def __init__(self, folder: Folder, name: str, extent: Extent) -> None:
        self._folder = folder
        self._name = name
        self.extent = dict(extent)
        """The rows that have been written so far."""
        self._buffered_rows: list[dict[str, Any]] = []
        self._open_part: pa.Table | None = None  # The newest part, while it still has room.
        for file in reversed(_parts_outside(folder, name, extent)):
            folder.delete(f"{name}/{file}")
        if extent:  # Rewrite the newest part without any rows that were added after `extent`.
            newest = max(extent)
            self._write(_checked_part(folder, f"{name}/{newest}", extent[newest]))

    def append(self, rows: list[dict[str, Any]]) -> None:
        """Buffer rows until `flush`. Rows with the same `frames` must come in the same call."""
        self._buffered_rows += rows

    def flush(self) -> None:
        """Write the buffered rows, into the newest part if that has room."""
        if not self._buffered_rows:
            return
        part = _table_of(self._buffered_rows, SCHEMAS[self._name])
        if self._open_part is not None:
            part = joined(self._name, [self._open_part, part])
        self._write(part)

    def _write(self, part: pa.Table) -> None:
        file = f"{part['frames'][0].as_py():015d}.parquet"
        buffer = pa.BufferOutputStream()
        pq.write_table(part, buffer, compression="zstd")
        self._folder.write(f"{self._name}/{file}", buffer.getvalue().to_pybytes())
        extent = self.extent | {file: checksum_rows(part)}
        open_part = part.combine_chunks() if len(part) < PART_ROWS else None
        # With no call between these three, an interrupt cannot leave the rows both written and buffered.
        self.extent = extent
        self._open_part = open_part
        self._buffered_rows = []


def _table_of(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    """Return the rows as a table: the schema's columns, and then any others. A value that a row lacks is null."""
    types = {field.name: field.type for field in schema}
    names = types | dict.fromkeys(name for row in rows for name in row)
    columns = {}
    for name in names:
        columns[name] = pa.array([row.get(name) for row in rows], types.get(name))
    return pa.table(columns)


def _canonical_floats(array: pa.Array) -> np.ndarray:
    """Return the numbers as float64, with one bit pattern for zero and one for NaN, so that they hash alike."""
    if pa.types.is_boolean(array.type):  # With a null among them, NumPy would get Python's objects.
        array = array.cast(pa.int8())
    values = np.add(array.to_numpy(zero_copy_only=False), 0.0, dtype="<f8")  # Adding 0 turns -0 into 0.
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns, and Parquet need not preserve them.
    return values


def _parts_outside(folder: Folder, name: str, extent: Extent) -> list[str]:
    return [file for file in part_names(folder, name) if file not in extent]


def _checked_part(folder: Folder, path: str, expected: PartChecksum) -> pa.Table:
    """Return the rows of a part that `expected` covers, and raise `Damaged` unless they match it."""
    part = read_part(folder, path)[: expected.rows]
    if len(part) < expected.rows:
        raise Damaged(f"rows are missing from {path} in {folder}: it has {len(part):,} of {expected.rows:,}. {RESTORE}")
    try:
        if checksum_rows(part) != expected:
            raise ValueError("its rows are not those that the run wrote")
    except (ValueError, TypeError) as error:
        raise Damaged(f"{path} in {folder} was changed: {error}. {RESTORE}") from None
    return part
