"""What an archive keeps of each cell: a row of numbers in its index, and the state itself, compressed."""

import struct
import zlib
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from oppo_actors.arrays import Arrays
from oppo_actors.envs.batch import EnvBatch, Start
from oppo_actors.envs.env_info import EnvInfo

ENDED = -1
"""The one cell of all episodes' ends. It holds the best finished episode, and is never drawn. No other is negative."""

ENTRY = np.dtype(
    [
        ("cell", "<i8"),
        ("score", "<f8"),  # The raw score of the path to it.
        ("length", "<i4"),  # That path's steps from the true reset.
        ("leg", "<i4"),  # The path's last leg.
        ("steps", "<i4"),  # How many of that leg's steps belong to the path.
        ("checksum", "<u4"),  # Of the snapshot at the path's end.
        ("place", "<i4"),  # Its `EnvBatch.map_place`, or -1.
        ("seen", "<i4"),  # The rollouts that have touched the cell since this path to it was found.
    ]
)
"""A row of an archive's index."""

_SIZES = struct.Struct("<III")


class Entry(NamedTuple):
    """One `ENTRY`, as Python's own numbers."""

    cell: int
    score: float
    length: int
    leg: int
    steps: int
    checksum: int
    place: int = -1
    seen: int = 0


def merit(score: float, length: int) -> tuple[float, int]:
    """Return what orders the paths to one cell: a higher score is better, and at equal scores a shorter path."""
    return score, -length


def best_of_each_cell(entries: np.ndarray) -> np.ndarray:
    """Return the index of each cell's best entry by `merit`, in the order of the cells. Of equals, the first wins."""
    order = np.lexsort((entries["length"], -entries["score"], entries["cell"]))
    _, first_of_each = np.unique(entries["cell"][order], return_index=True)
    return order[first_of_each]


def as_columns(rows: np.ndarray) -> Arrays:
    """Return a structured array as one plain array for each field, which is how it is sent and stored."""
    return {name: rows[name].copy() for name in rows.dtype.names or ()}


def from_columns(columns: Arrays, dtype: np.dtype = ENTRY) -> np.ndarray:
    """Undo `as_columns`."""
    names = dtype.names or ()
    rows = np.empty(len(columns[names[0]]), dtype)
    for name in names:
        rows[name] = columns[name]
    return rows


def state_checksum(envs: EnvBatch) -> int:
    """Return the `checksum` that an entry would have for the present state of the first row."""
    return zlib.crc32(envs.quick_snapshot(0))


class SavedState(NamedTuple):
    """The state at the end of an entry's path."""

    start: Start
    view: bytes = b""
    """What dynamic cells are computed from, so that the entry can be sorted into other cells later."""

    def compressed(self) -> bytes:
        parts = self.start.snapshot, self.start.frame.tobytes(), self.view
        return _SIZES.pack(*map(len, parts)) + pa.compress(b"".join(parts), "zstd", asbytes=True)

    @classmethod
    def from_compressed(cls, data: bytes, env: EnvInfo) -> Self:
        snapshot_size, frame_size, view_size = _SIZES.unpack_from(data)
        view_at = snapshot_size + frame_size
        parts = pa.decompress(data[_SIZES.size :], view_at + view_size, "zstd", asbytes=True)
        frame = np.frombuffer(parts[snapshot_size:view_at], env.dtype).reshape(env.frame_shape)
        return cls(Start(parts[:snapshot_size], frame), parts[view_at:])
