"""Running compiled code in parallel, on PyTorch's own OpenMP threads.

Those threads spin while they wait for work, so a second thread pool would fight them for the cores.
"""

import ctypes
import sys
import threading
from collections.abc import Callable

import torch

_OpenMpCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_TORCH_LIBRARY = ctypes.CDLL(torch._C.__file__)
_MAX_KEPT_THREADS = 256
_kept_threads: list[int] = []
_thread = threading.local()


def even_shares(count: int) -> list[tuple[int, int]]:
    """Cut `range(count)` into a start and an end for each thread."""
    threads = max(min(torch.get_num_threads(), count), 1)
    return [(count * thread // threads, count * (thread + 1) // threads) for thread in range(threads)]


def run_shards(work: Callable[[int], None], count: int) -> None:
    """Call `work(0)` to `work(count - 1)` in parallel. There is a gain only if `work` releases the GIL."""
    if count == 1 or sys.platform != "linux":  # PyTorch links GNU's OpenMP only on Linux.
        for shard in range(count):
            work(shard)
        return
    _thread.is_kept = True  # Python keeps the calling thread's state anyway.
    remaining = iter(range(count))
    errors: list[BaseException] = []

    def take_shards(_data: int) -> None:
        try:
            _keep_thread_state()
            for shard in remaining:
                work(shard)
        except BaseException as error:  # ctypes would print it and go on.
            errors.append(error)

    _TORCH_LIBRARY.GOMP_parallel(_OpenMpCallback(take_shards), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    for shard in remaining:  # None is left, unless Ctrl-C struck just before the `try`.
        work(shard)


def _keep_thread_state() -> None:
    """Have Python keep its state for this OpenMP thread. To make it anew in every call takes about 50 µs.

    A kept state outlives its thread, and OpenMP may replace its threads at any time, so their number is limited.
    """
    if hasattr(_thread, "is_kept") or len(_kept_threads) >= _MAX_KEPT_THREADS:
        return
    _thread.is_kept = True
    _kept_threads.append(threading.get_ident())
    ctypes.pythonapi.PyGILState_Ensure()  # Python drops the state only once each such call has had its release.
