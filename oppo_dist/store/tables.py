"""The episode and metric tables: Parquet parts, each named for the frame count of its first row."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder

PART_ROWS = 100_000
"""The newest part is rewritten until it is this long, so that a long run leaves few files."""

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
    }
)
FOUND = ("rooms", "positions")
"""The metrics that count what a run has found so far, in games that have rooms."""


def read_table(
    folder: Folder, name: str, schema: pa.Schema | None = None, columns: list[str] | None = None
) -> pa.Table:
    parts = [_read_part(folder, f"{name}/{part}", columns) for part in _parts(folder, name)]
    if parts:
        return pa.concat_tables(parts, promote_options="permissive")
    empty = (schema or pa.schema({"frames": pa.int64()})).empty_table()
    return empty.select([column for column in columns or empty.column_names if column in empty.column_names])


class TableWriter:
    """Opening one drops the rows past `frames`, which the run is about to compute again."""

    def __init__(self, folder: Folder, name: str, frames: int, schema: pa.Schema | None = None) -> None:
        self._folder, self._name, self._schema = folder, name, schema
        self._rows: list[dict[str, Any]] = []
        self._part: pa.Table | None = None
        for part in reversed(_parts(folder, name)):
            if int(part.removesuffix(".parquet")) <= frames:
                stored = _read_part(folder, f"{name}/{part}")
                self._write(stored.filter(pc.field("frames") <= frames))
                break
            folder.delete(f"{name}/{part}")

    def append(self, rows: list[dict[str, Any]]) -> None:
        """Rows with the same `frames` come in the same call."""
        self._rows += rows

    def flush(self) -> None:
        if self._rows:
            new = pa.Table.from_pylist(self._rows, self._schema)
            self._write(
                new if self._part is None else pa.concat_tables([self._part, new], promote_options="permissive")
            )
            self._rows = []

    def _write(self, part: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(part, sink, compression="zstd")
        self._folder.write(f"{self._name}/{part['frames'][0].as_py():015d}.parquet", sink.getvalue().to_pybytes())
        self._part = part.combine_chunks() if len(part) < PART_ROWS else None


def _parts(folder: Folder, name: str) -> list[str]:
    return [
        part for part in folder.names(name) if part.endswith(".parquet") and part.removesuffix(".parquet").isdigit()
    ]


def _read_part(folder: Folder, name: str, columns: list[str] | None = None) -> pa.Table:
    """On this thread alone: one of Arrow's that lets go of Python's bytes while Python exits aborts the process."""
    data = pa.BufferReader(folder.read(name))
    try:
        return pq.ParquetFile(data, pre_buffer=False).read(columns, use_threads=False)
    except (ValueError, OSError) as error:  # Arrow raises both for bytes that it cannot parse.
        raise InputError(f"{name} in {folder} is damaged: {error}") from error
