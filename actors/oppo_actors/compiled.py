"""This module compiles functions with numba, whether or not there is a folder in which to cache them."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function at its first call. With a read-only installation and home, each process does so anew."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no folder that it can write in.
        return numba.njit(**options)(function)


def compiled_sum(function: Callable[..., Any]) -> Any:
    """Compile a function whose sums may be reordered into vectors. The order is fixed for a type of processor."""
    return compiled(function, fastmath={"reassoc", "contract"})
