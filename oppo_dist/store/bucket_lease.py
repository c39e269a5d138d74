"""What stands in for a file lock in a bucket: a hidden object, which its holder keeps rewriting.

pyarrow has no conditional write, so two drivers that start at the same instant can both believe that they hold it.
One of them finds out at its next renewal, and stops.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from oppo_dist.errors import InputError

if TYPE_CHECKING:
    from oppo_dist.store.bucket import Bucket

NAME = ".lease"
SECONDS = 30.0
"""A lease that has not changed for this long has lost its holder."""

log = logging.getLogger(__name__)


class BucketLease:
    def __init__(self, folder: "Bucket") -> None:
        self._folder, self._holder = folder, secrets.token_hex(16).encode()
        self._period = SECONDS / 6
        self._is_lost = False
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def take(self) -> None:
        """An earlier lease is watched for a change, so the machines' clocks need not agree."""
        if found := self._read():
            log.warning("%s is held by another driver; waiting up to %.0f s to see if it lives", self._folder, SECONDS)
        deadline = time.monotonic() + SECONDS
        while found and time.monotonic() < deadline:
            time.sleep(SECONDS / 30)
            before, found = found, self._read()
            if found and found != before:
                raise InputError(f"another process is training in {self._folder}")
        self._write()
        time.sleep(SECONDS / 60)  # A rival that also found no lease has written its own by now, and the later one wins.
        if not self._is_mine():
            raise InputError(f"another process is training in {self._folder}")
        self._keeper.start()

    def confirm(self) -> None:
        """Call before each change. It costs no request unless renewals have lapsed, as after a pause."""
        if time.time() - self._renewed > SECONDS / 2:  # Wall time, which also passes while a laptop sleeps.
            self._renew()
        if self._is_lost:
            raise PermissionError(f"another driver has taken over {self._folder}, so this one stops")

    def release(self) -> None:
        self._released.set()
        self._keeper.join()
        with suppress(OSError):  # It then runs out by itself.
            if self._is_mine():
                self._folder.delete(NAME)

    def _keep(self) -> None:
        while not self._released.wait(self._period):
            with suppress(OSError):  # If the outage lasts, `confirm` reports it.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            self._is_lost = self._is_lost or not self._is_mine()
            if not self._is_lost:
                self._write()

    def _is_mine(self) -> bool:
        return self._read().startswith(self._holder)

    def _read(self) -> bytes:
        try:
            return self._folder.read(NAME)
        except FileNotFoundError:
            return b""

    def _write(self) -> None:
        now = time.time()
        self._folder.write(NAME, b"%s %f\n" % (self._holder, now))
        self._renewed = now
