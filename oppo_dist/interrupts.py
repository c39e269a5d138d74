"""Turning Ctrl-C and SIGTERM into a request to stop at the end of a round."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

ECHO_SECONDS = 1.0
"""Wrappers such as `timeout` and `make` pass a signal on, so that one Ctrl-C can arrive twice."""

log = logging.getLogger(__name__)
_requests: list[threading.Event] = []


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """A second Ctrl-C raises at once. Off the main thread, where Python takes no signals, nothing changes."""
    requested, first = threading.Event(), 0.0

    def handle(number: int, _frame: FrameType | None) -> None:
        nonlocal first
        if not requested.is_set():
            first = time.monotonic()
            requested.set()
            log.warning("stopping after this round, to save a checkpoint; Ctrl-C again stops without one")
        elif number == signal.SIGINT and time.monotonic() - first > ECHO_SECONDS:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    _requests.append(requested)
    try:
        yield requested
    finally:
        _requests.remove(requested)
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def give_up_if_asked() -> None:
    """For a run that cannot reach the end of its round soon. It keeps its last checkpoint."""
    if any(request.is_set() for request in _requests):
        raise KeyboardInterrupt


@contextmanager
def keeping_sigterm() -> Iterator[None]:
    """Around `ray.init`, whose own handler ends the driver with no checkpoint."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
