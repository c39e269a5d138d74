"""Compiled code runs on PyTorch's own threads. They spin, so a second pool would fight them for the cores."""

import ctypes
import sys
from collections.abc import Callable

import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_TORCH = ctypes.CDLL(torch._C.__file__)


def run_shards(work: Callable[[int], None], count: int) -> None:
    """Call `work` for each of `count` shards in parallel. It has to release the GIL to gain by that."""
    if count == 1 or sys.platform != "linux":  # Only there does PyTorch link GNU's OpenMP.
        for shard in range(count):
            work(shard)
        return
    waiting, errors = iter(range(count)), list[BaseException]()

    def body(_data: int) -> None:
        try:
            for shard in waiting:
                work(shard)
        except BaseException as error:  # ctypes would print it and go on.
            errors.append(error)

    _TORCH.GOMP_parallel(_Body(body), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    for shard in waiting:  # None is left, unless Ctrl-C struck just before the `try`.
        work(shard)
