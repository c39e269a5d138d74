"""A run's metrics are written as TensorBoard event files in its folder, which may be local or in a bucket."""

import math
import struct
import time
from collections.abc import Mapping
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from oppo_dist.store.folder import Folder

FLUSH_SECONDS = 30
PART_BYTES = 4_000_000
"""An object in a bucket cannot grow, so the newest is rewritten until it is this long."""


class TensorBoardLogger:
    """This logs scalars against frames. It makes TensorBoard hide what an earlier start logged past `frames`."""

    _new: bytearray

    def __init__(self, folder: Folder, frames: int, start: int) -> None:
        self._folder, self._start = folder, start
        self._begin_part()
        self._add(step=frames + 1, session_log=SessionLog(status=SessionLog.START))
        self.flush()

    def add(self, frames: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items() if math.isfinite(value)]
        self._add(step=frames, summary=Summary(value=values))
        if time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        new, self._new, self._flushed = self._new, bytearray(), time.monotonic()
        if not new:
            return
        if self._folder.is_local:  # TensorBoard keeps a local file open, and would not see one that replaced it.
            self._folder.append(self._name, bytes(new))
        else:
            self._part += new
            self._folder.write(self._name, self._part)
            if len(self._part) > PART_BYTES:
                self._begin_part()

    def close(self) -> None:
        self.flush()

    def _begin_part(self) -> None:
        # TensorBoard reads the files in the order of their names, and two starts' machines may disagree on the time.
        self._name = f"tensorboard/events.out.tfevents.{self._start:06d}.{time.time_ns()}"
        self._part, self._new = b"", bytearray()
        self._add(file_version="brain.Event:2")

    def _add(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        for piece in (struct.pack("<Q", len(event)), event):
            self._new += piece + struct.pack("<I", masked_crc32c(piece))
