"""All state and all segments travel as named NumPy arrays. This module nests them, and encodes them as Arrow IPC."""

import json

import numpy as np
import pyarrow as pa

Arrays = dict[str, np.ndarray]


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Undo `prefixed`, leaving out all other names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def encode(arrays: Arrays) -> bytes:
    """Return compressed Arrow IPC of one row, with a list column for each array and its shape in the metadata."""
    columns, fields = [], []
    for name, array in arrays.items():
        column = pa.LargeListArray.from_arrays([0, array.size], pa.array(array.reshape(-1)))
        columns.append(column)
        fields.append(pa.field(name, column.type, metadata={"shape": json.dumps(array.shape)}))
    batch = pa.record_batch(columns, schema=pa.schema(fields))
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def decode(data: bytes) -> Arrays:
    """Undo `encode`. The arrays may be read-only views."""
    batch = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()
    return {
        field.name: column.values.to_numpy(zero_copy_only=False).reshape(json.loads(field.metadata[b"shape"]))
        for field, column in zip(batch.schema, batch.columns, strict=True)
    }
