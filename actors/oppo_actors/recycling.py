"""A large round's memory serves the next round too. New memory would cost more to fault in than to fill."""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

MIN_BYTES = 32_000_000  # The allocator keeps smaller blocks by itself.
_spare: deque[mmap.mmap] = deque(maxlen=1)


def recycled_array(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an array with any content. Its memory is used again once it and all its views are gone."""
    if (size := math.prod(shape) * dtype.itemsize) < MIN_BYTES:
        return np.empty(shape, dtype)
    if not _spare or len(memory := _spare.pop()) < size:
        memory = mmap.mmap(-1, size + size // 8, mmap.MAP_PRIVATE)  # More episodes may end in the next round.
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):  # The kernel has none.
                memory.madvise(mmap.MADV_HUGEPAGE)
    array: np.ndarray = np.ndarray(shape, dtype, memory)
    weakref.finalize(array, _spare.append, memory)
    return array
