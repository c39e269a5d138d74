"""Tuning glibc's allocator for a process that frees and allocates the same large tensors all day."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """By default each large tensor is handed back to the kernel, and faulted in again page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024**2)
        libc.mallopt(_M_TRIM_THRESHOLD, 1024**3)
