"""The product's own errors."""

from collections.abc import Iterable

from oppo_actors.spelling import near_match


class InputError(ValueError):
    """Input was refused before any work began. The command line exits with status 2."""


class Damaged(InputError):
    """A stored file is missing, or is not as it was written. The message names it. An outage is never this."""


class RunFailed(RuntimeError):
    """A worker failed. The message gives the cause, and the chained error the worker's traceback."""

    user_traceback: str | None = None
    """This is that traceback as the command line shows it."""


class Lost(RunFailed):
    """A process, a node or Redis went away. The run goes back to its last checkpoint."""


class WorkerLost(Lost):
    """The very worker that was called went away. If it is an env actor, its segments are only redone."""


class RendezvousFailed(Lost):
    """The learners could not form their process group, because one was lost or because of how the nodes are set up."""


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Return the end of a message about an unknown `word`: the choice that it may be a slip for, or `otherwise`."""
    if (match := near_match(word, choices)) is not None:
        return f"; the nearest is {match}"
    return f"; {otherwise}" if otherwise else ""


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
