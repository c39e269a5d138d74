"""The product's own errors."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Input was refused before any work began. The command line exits with status 2."""


class RunFailed(RuntimeError):
    """A worker failed. The message gives the cause, and the chained error the worker's traceback."""


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]
