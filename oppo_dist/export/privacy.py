"""An exported file is passed on, so the paths and passwords in a user's own arguments are left out of it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

LEFT_OUT = "<left out>"
_PLACE = re.compile(r"(^|[\s=:,;'\"(@])(~\w*|\.\.)?/[\w.]|://|\b[A-Za-z]:\\")  # An absolute path, or a URL.
_SECRET = r"pass(word|wd|phrase)|secret|credential|(api|access|private)[_-]?key|(token|auth|authorization|pwd)\b"
_SECRET_NAME = re.compile(_SECRET, re.IGNORECASE)
_SECRET_TEXT = re.compile(rf"({_SECRET})\s*[=:]|\S:\S+@\S", re.IGNORECASE)  # As in a connection string.


def shareable(value: Any) -> Any:
    """Return the value as JSON's types, with `LEFT_OUT` for each path, URL, secret and Python object in it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {
            shareable(str(key)): LEFT_OUT if _is_secret(str(key), each) else shareable(each)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [shareable(each) for each in value]
    if isinstance(value, str):
        return LEFT_OUT if _PLACE.search(value) or _SECRET_TEXT.search(value) else value
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | None) else LEFT_OUT


def _is_secret(name: str, value: Any) -> bool:
    return bool(_SECRET_NAME.search(name)) and not isinstance(value, bool | None)
