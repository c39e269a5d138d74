"""Ray's habits that suit no driver of ours, whichever Ray it joins."""

import os
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from ray._private import ray_constants, ray_logging, utils


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Around `ray.init`, whose handlers of SIGTERM end the driver with no checkpoint."""
    with (
        patch.object(utils, "set_sigterm_handler", lambda _handler: None),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


@contextmanager
def plain_logs() -> Iterator[None]:
    """Ray colours the lines that it relays from workers, even when they go to a file."""
    with ExitStack() as stack:
        if not (sys.stdout.isatty() and sys.stderr.isatty()):
            stack.enter_context(environment({"RAY_COLOR_PREFIX": "0"}))
            stack.enter_context(patch.object(ray_logging, "_color", str))
        yield


@contextmanager
def environment(values: dict[str, str | None]) -> Iterator[None]:
    """Set these variables for a while, or with None unset them."""

    def apply(changes: dict[str, str | None]) -> None:
        for name, value in changes.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


def one_line(error: BaseException) -> str:
    """One of Ray's errors, without its colours and its indented ids. The cause often comes after those."""
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).splitlines()
    said = " ".join(line for line in lines if line[:1].strip())
    return textwrap.shorten(said, 400, placeholder=" ...") or type(error).__name__
