"""Errors in a user's environment, network or bonus, told in the user's own frames."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from oppo_actors.errors import BrokenRule
from oppo_dist.errors import InputError, RunFailed

_PRODUCT = {"oppo_dist", "oppo_learners", "oppo_actors"}
_NOT_THE_USERS = {
    *_PRODUCT,
    *sys.stdlib_module_names,
    *("ray", "torch", "numpy", "numba", "gymnasium", "pyarrow", "pydantic", "safetensors", "redis", "typer", "click"),
    *("rich", "matplotlib", "scipy", "yaml", "PIL"),
}
SELF_EXPLANATORY = (InputError, RunFailed, BrokenRule, OSError, FloatingPointError)  # These need no traceback.


def cause_of(error: BaseException) -> str:
    """Return the error as one message."""
    if isinstance(error, SystemExit):
        return f"the run's own code called sys.exit({'' if error.code is None else repr(error.code)})"
    if isinstance(error, SELF_EXPLANATORY) and not _user_frames(error):
        return str(error) or type(error).__name__
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def traceback_of(error: BaseException) -> str:
    """Return what to show above the cause: the user's frames, or all of them if the fault may be the product's."""
    if isinstance(error, RunFailed) and error.user_traceback is not None:
        return error.user_traceback
    if frames := _user_frames(error):
        lines = traceback.StackSummary.extract(iter(frames)).format()
        before = error.__cause__ and traceback_of(error.__cause__) + f"{cause_of(error.__cause__)}\nThat led to:\n"
        return "".join([before or "", "Traceback (most recent call last):\n", *lines])
    return "" if isinstance(error, SELF_EXPLANATORY) else "".join(traceback.format_exception(error)[:-1])


def as_failure(error: BaseException) -> RunFailed:
    """Return the error in a form that reaches another process whole, whatever its class."""
    failure = RunFailed(cause_of(error))
    failure.user_traceback = traceback_of(error)
    return failure


@contextmanager
def exit_is_failure() -> Iterator[None]:
    """Turn a `sys.exit` in users' code into a failure. `sys.exit(0)` would otherwise pass for a finished run."""
    try:
        yield
    except SystemExit as error:
        innermost = list(traceback.walk_tb(error.__traceback__))[-1][0]
        if _package(innermost) == "ray":  # Its handler of SIGTERM, which ends a worker.
            raise
        raise as_failure(error) from error


def _user_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    return [each for each in traceback.walk_tb(error.__traceback__) if _package(each[0]) not in _NOT_THE_USERS]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
