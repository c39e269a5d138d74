"""Waiting for something that has no deadline, such as a node."""

import logging
import time

from oppo_dist.interrupts import give_up_if_asked

POLL_SECONDS = 1.0
FIRST_REMINDER_SECONDS, REMINDER_SECONDS = 20, 300

log = logging.getLogger(__name__)


class Reminder:
    """Says now and then what the run is waiting for, and lets Ctrl-C and SIGTERM end the wait."""

    def __init__(self, what: str) -> None:
        self._what, self._next = what, time.monotonic() + FIRST_REMINDER_SECONDS

    def tick(self) -> None:
        give_up_if_asked()
        if time.monotonic() > self._next:
            log.warning("waiting for %s", self._what)
            self._next = time.monotonic() + REMINDER_SECONDS
