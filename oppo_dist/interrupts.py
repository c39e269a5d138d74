"""Signals: Ctrl-C, SIGTERM and SIGHUP ask for a stop at the end of a round, and Ctrl-Z stops the run's clock."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

ECHO_SECONDS = 1.0  # Wrappers such as `timeout` and `make` pass a signal on, so that one Ctrl-C can arrive twice.
POLL_SECONDS = 1.0
FIRST_REMINDER_SECONDS, REMINDER_SECONDS = 20, 300

log = logging.getLogger(__name__)
_requests: list[Callable[[], bool]] = []
_paused_seconds = 0.0
_is_all_saved = threading.Event()
_fork = threading.local()


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second Ctrl-C raises. Only the main thread gets signals."""
    requested, first = threading.Event(), 0.0

    def handle(number: int, _frame: FrameType | None) -> None:
        nonlocal first
        _discard_output_if_hung_up()
        if not requested.is_set():
            first = time.monotonic()
            requested.set()
            if _is_all_saved.is_set():
                raise KeyboardInterrupt
            log.warning("stopping after this round, to save a checkpoint; Ctrl-C again stops without one")
        elif number == signal.SIGINT and time.monotonic() - first > ECHO_SECONDS:
            raise KeyboardInterrupt

    pauses = [signal.SIGTSTP] if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL else []
    with (
        giving_up_when(requested.is_set),
        _handling([signal.SIGINT, *_ending_signals()], handle),
        _handling(pauses, _pause),
    ):
        yield requested


@contextmanager
def stopping_at_once() -> Iterator[None]:
    """Have the first signal raise during a block that has nothing to save, and in which a user's code may hang."""
    if threading.current_thread() is threading.main_thread():
        _is_all_saved.set()
    try:
        yield
    finally:
        _is_all_saved.clear()


@contextmanager
def giving_up_when(is_asked: Callable[[], bool]) -> Iterator[None]:
    """Add a source of requests for `give_up_if_asked`."""
    _requests.append(is_asked)
    try:
        yield
    finally:
        _requests.remove(is_asked)


@contextmanager
def signals_as_ctrl_c() -> Iterator[None]:
    """Make SIGTERM and SIGHUP end a command as Ctrl-C does, at times when it has nothing to save."""

    def handle(_number: int, _frame: FrameType | None) -> None:
        _discard_output_if_hung_up()
        raise KeyboardInterrupt

    with _handling(_ending_signals(), handle):
        yield


def is_stop_asked() -> bool:
    return any(is_asked() for is_asked in _requests)


def give_up_if_asked() -> None:
    """Raise if a stop was asked for. A run calls this when it cannot end its round soon, and keeps its checkpoint."""
    if is_stop_asked():
        raise KeyboardInterrupt


def unpaused_seconds() -> float:
    """Read a clock that stands still from Ctrl-Z to `fg`, within `stop_requests`."""
    return time.perf_counter() - _paused_seconds


def _ending_signals() -> list[signal.Signals]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGTERM] if is_under_nohup else [signal.SIGTERM, signal.SIGHUP]


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


def _before_fork() -> None:
    """Hold SIGTERM back until the child has its default action again. One that came sooner would be swallowed."""
    _fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _after_fork_in_parent() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _fork.mask)


def _after_fork_in_child() -> None:
    """Let `terminate` end a process that an environment forks. With the run's handler, it would only take note."""
    if getattr(signal.getsignal(signal.SIGTERM), "__module__", None) == __name__:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _fork.mask)


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)


def _pause(_number: int, _frame: FrameType | None) -> None:
    global _paused_seconds
    start = time.perf_counter()
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)  # Returns when the process is continued.
    signal.signal(signal.SIGTSTP, _pause)
    _paused_seconds += time.perf_counter() - start


def _discard_output_if_hung_up() -> None:
    """Discard output to a closed terminal, where printing would raise and end the run before its checkpoint."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, descriptor)


class Reminder:
    """A reminder says now and then what the run is waiting for, and lets Ctrl-C and SIGTERM end the wait."""

    def __init__(self, what: str) -> None:
        self._what, self._next = what, time.monotonic() + FIRST_REMINDER_SECONDS

    def tick(self) -> None:
        give_up_if_asked()
        if time.monotonic() > self._next:
            log.warning("waiting for %s", self._what)
            self._next = time.monotonic() + REMINDER_SECONDS
