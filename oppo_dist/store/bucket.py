"""The back end of `Folder` for a bucket, where an object appears only once it is whole, and a lease is the lock."""

import errno
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from pyarrow import fs

from oppo_dist.errors import InputError
from oppo_dist.store.bucket_service import Service

T = TypeVar("T")

LEASE = ".lease"
LEASE_SECONDS = 30.0
"""A lease that has not changed for this long has lost its holder."""

log = logging.getLogger(__name__)


class Bucket:
    """The objects under the prefix `root`, which by default is the one in the service's URI."""

    def __init__(self, service: Service, root: str | None = None) -> None:
        self._service, self._root = service, root or service.root
        self._lease: BucketLease | None = None

    def __str__(self) -> str:
        return self._service.uri(self._root)

    def child(self, name: str) -> "Bucket":
        return Bucket(self._service, self._path(name))

    def exists(self, name: str) -> bool:
        return self._request("look for", name, self._service.info).type != fs.FileType.NotFound

    def entries(self, folder: str) -> list[str]:
        paths = self._request("list", folder, self._service.below)
        return list({path.partition("/")[0] for path in paths} - {""})

    def read(self, name: str) -> bytes:
        def read(path: str) -> bytes:
            with self._service.files.open_input_stream(path, None) as stream:  # Random access hangs on Cloud Storage.
                return stream.read()

        return self._request("read", name, read)

    def write(self, name: str, data: bytes) -> None:
        def write(path: str) -> None:
            self.confirm_lock()
            with self._service.files.open_output_stream(path, None) as stream:
                stream.write(data)

        self._request("write", name, write)

    def delete(self, name: str) -> None:
        def delete(path: str) -> None:
            self.confirm_lock()
            self._service.delete(path)

        with suppress(FileNotFoundError):
            self._request("delete", name, delete)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lease = BucketLease(self.child(""))
        try:
            lease.take()
        except OSError as error:
            raise InputError(f"cannot use {self} as a folder: {error}") from error
        self._lease = lease
        try:
            yield
        finally:
            self._lease = None
            lease.release()

    def is_locked(self) -> bool:
        renewed = self._request("look for", LEASE, self._service.info).mtime
        return renewed is not None and time.time() - renewed.timestamp() < LEASE_SECONDS

    def confirm_lock(self) -> None:
        if self._lease:
            self._lease.confirm()

    def check_writable(self, name: str) -> None:
        """Do nothing, since taking the lease has already shown that the bucket can be written."""

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _request(self, verb: str, name: str, action: Callable[[str], T]) -> T:
        path = self._path(name)
        try:
            return self._service.retries.retrying(lambda: action(path))
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such file", self._service.uri(path)) from error
        except OSError as error:
            raise OSError(f"cannot {verb} {self._service.uri(path)}: {error}") from error


class BucketLease:
    """A bucket's stand-in for a file lock: a hidden object, which its holder keeps rewriting.

    pyarrow has no conditional write, so two drivers that start at the same instant can both believe that they hold it.
    One of them finds out at its next renewal, and stops.
    """

    def __init__(self, folder: Bucket) -> None:
        self._folder, self._holder = folder, secrets.token_hex(16).encode()
        self._period = LEASE_SECONDS / 6
        self._is_lost = False
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def take(self) -> None:
        """Take the lease. An earlier one is watched for a change, so that the machines' clocks need not agree."""
        if found := self._read():
            log.warning(
                "%s is held by another driver; waiting up to %.0f s to see if it lives", self._folder, LEASE_SECONDS
            )
        deadline = time.monotonic() + LEASE_SECONDS
        while found and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 30)
            before, found = found, self._read()
            if found and found != before:
                raise InputError(f"another process is training in {self._folder}")
        self._write()
        # After this pause, a rival that also found no lease has written its own, and the later one wins.
        time.sleep(LEASE_SECONDS / 60)
        if not self._is_mine():
            raise InputError(f"another process is training in {self._folder}")
        self._keeper.start()

    def confirm(self) -> None:
        """Raise if the lease was taken over. Call it before each change: it makes no request unless renewals lapsed."""
        if time.time() - self._renewed > LEASE_SECONDS / 2:  # Wall time, which also passes while a laptop sleeps.
            self._renew()
        if self._is_lost:
            raise PermissionError(f"another driver has taken over {self._folder}, so this one stops")

    def release(self) -> None:
        self._released.set()
        self._keeper.join()
        with suppress(OSError):  # It then runs out by itself.
            if self._is_mine():
                self._folder.delete(LEASE)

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
            return self._folder.read(LEASE)
        except FileNotFoundError:
            return b""

    def _write(self) -> None:
        now = time.time()
        self._folder.write(LEASE, b"%s %f\n" % (self._holder, now))
        self._renewed = now
