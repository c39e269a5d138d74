"""`log_info` names keys of a Gymnasium environment's `info`, whose values become columns of the episode table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MAX_TEXT = 200

InfoValues = dict[str, float | str]


def info_values(info: Any, keys: Sequence[str]) -> InfoValues:
    """Return the values that `info` has for the keys. A key such as `episode.r` also reaches into a nested dict."""
    return {key: _plain(value) for key in keys if (value := _find(info, key)) is not None}


def _find(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    first, dot, rest = key.partition(".")
    return info.get(key) if key in info or not dot else _find(info.get(first), rest)


def _plain(value: Any) -> float | str:
    """Return one number or boolean as a float, and anything else as text."""
    if hasattr(value, "tolist") and np.prod(getattr(value, "shape", 0)) == 1:  # NumPy's and torch's own scalars.
        value = value.item()
    if isinstance(value, int | float):
        return float(value)
    return str(value)[:MAX_TEXT].encode(errors="backslashreplace").decode()
