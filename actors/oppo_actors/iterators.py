"""Shows how far an iterator has run, for the guards that hash a user's attributes by pickling them."""

import gc
import io
import itertools
import pickle
import types
from collections.abc import Iterator
from typing import Any


def reduce_iterator(iterator: Iterator[Any]) -> Any:
    """Return what `__reduce__` would, or a stand-in that changes as the iterator runs, and is only fit to be hashed.

    Generators cannot be pickled. From Python 3.14, nor can the iterators of `itertools`.
    """
    try:
        return iterator.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except (TypeError, RuntimeError):
        return tuple, (_progress(iterator),)


def _progress(iterator: Iterator[Any]) -> list[object]:
    if isinstance(iterator, io.IOBase):  # An open file is no state to resume from.
        return []
    if isinstance(iterator, itertools.count | itertools.repeat):
        return [repr(iterator)]
    frame = getattr(iterator, "gi_frame", None)
    held = [each for each in gc.get_referents(iterator) if not isinstance(each, types.CodeType | types.FrameType)]
    return [frame.f_lasti if frame else None, *held]
