"""Tuning glibc's allocator for a process that frees and allocates the same large tensors all day."""

import ctypes
import mmap
import platform
import threading

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_MB = 1024**2
_BLOCK_BYTES, _BLOCKS = 60 * _MB, 6  # Any thread but the first gets its heaps 64 MB at a time.
_thread = threading.local()


def keep_freed_memory() -> None:
    """By default each large tensor is handed back to the kernel, and faulted in again page by page.

    This also asks for huge pages for the calling thread's heap. It takes no memory until they are used.
    """
    if platform.libc_ver()[0] != "glibc" or hasattr(_thread, "is_tuned"):
        return
    _thread.is_tuned = True
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 128 * _MB)
    libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MB)
    libc.mallopt(_M_TOP_PAD, 64 * _MB)
    libc.valloc.restype = ctypes.c_void_p
    blocks = [ctypes.c_void_p(libc.valloc(ctypes.c_size_t(_BLOCK_BYTES))) for _ in range(_BLOCKS)]
    for block in blocks:
        libc.madvise(block, ctypes.c_size_t(_BLOCK_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(block)
