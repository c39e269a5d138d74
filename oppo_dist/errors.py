"""The product's own errors."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Input was refused before any work began. The command line exits with status 2."""


class RunFailed(RuntimeError):
    """A worker failed. The message gives the cause, and the chained error the worker's traceback."""


class Lost(RunFailed):
    """A process, a node or Redis went away. The run goes back to its last checkpoint."""


class WorkerLost(Lost):
    """The very worker that was called went away. If it is an env actor, its segments are only redone."""


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]
