"""The same curves, for TensorBoard."""

import math
from collections.abc import Mapping

from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from oppo_dist.store.folder import Folder


class Curves:
    """The step axis counts frames. TensorBoard hides what an earlier start logged past `frames`."""

    def __init__(self, folder: Folder, frames: int, start: int) -> None:
        logdir = str(folder.path / "tensorboard")
        self._writer = SummaryWriter(logdir, purge_step=frames + 1, filename_suffix=f".{start}", flush_secs=30)

    def add(self, frames: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items() if math.isfinite(value)]
        self._writer.file_writer.add_summary(Summary(value=values), frames)

    def close(self) -> None:
        self._writer.close()
