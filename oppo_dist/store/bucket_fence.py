"""Keeps all drivers but one from damaging a folder in a bucket, with no conditional request, which pyarrow lacks.

A driver may be paused between any check and its next request, so a check alone protects nothing. Each driver has hidden
objects, `.drivers/DRIVER.KIND`, and a successor reads the folder only after it has gone through those of all others:

- `grant` is written once, and is the right to change the folder. The successor deletes it.
- `upload-N` holds a write, which the service copies into place after the grant was checked. The successor deletes it,
  so a late copy finds no source.
- `deleting` names what is being deleted, and is written before the grant is checked. A late deletion cannot be stopped.
  So whatever a successor writes under that name, it also writes as a `spare-NAME`. The late driver puts the spares
  back, or the next start does if that driver dies first.
"""

import itertools
import secrets
from collections import deque
from contextlib import suppress
from typing import Protocol

from oppo_dist.store.heartbeat import taken_over

DRIVERS = ".drivers"
_GRANT, _UPLOAD, _DELETING, _SPARE = "grant", "upload-", "deleting", "spare-"


class Objects(Protocol):
    """The requests that a fence makes of its folder."""

    def exists(self, name: str) -> bool: ...
    def entries(self, folder: str) -> list[str]: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, data: bytes) -> None: ...
    def copy(self, source: str, name: str) -> None: ...
    def delete(self, name: str) -> None: ...


class BucketFence:
    """One driver's changes to a folder. `folder` is not locked, so its own methods are plain requests."""

    def __init__(self, folder: Objects) -> None:
        self._folder = folder
        self._driver = secrets.token_hex(16)
        self._upload_numbers = itertools.count()
        self._used_uploads: deque[str] = deque()
        self._late_deletions: dict[str, str] = {}  # The name that each earlier driver may still delete.
        self._spares: set[tuple[str, str]] = set()  # The earlier driver that each is kept for, and the file's name.
        self.is_lost = False

    def take(self) -> None:
        """Fence off every other driver. Of two that do so at once, at least one sees the other's grant."""
        self._folder.write(_object(self._driver, _GRANT), b"granted")
        for driver, kind in self._objects_of_others():
            if kind == _GRANT:
                self._folder.delete(_object(driver, kind))
        objects = self._objects_of_others()  # Whatever they add from here on fails its check of the grant.
        for driver, kind in objects:
            if kind == _DELETING:
                with suppress(FileNotFoundError):
                    self._late_deletions[driver] = self._folder.read(_object(driver, kind)).decode()
        for driver, kind in objects:
            if kind.startswith(_SPARE) and driver in self._late_deletions:
                self._spares.add((driver, _spared_name(kind)))
                self._put_back(driver, _spared_name(kind))
            elif kind != _DELETING:
                self._folder.delete(_object(driver, kind))

    def check(self) -> None:
        """Raise if another driver has taken over."""
        if not self.is_lost:
            try:
                self._folder.read(_object(self._driver, _GRANT))
            except FileNotFoundError:
                self.is_lost = True
        if self.is_lost:
            raise taken_over(self._folder)

    def write(self, name: str, data: bytes) -> None:
        upload = _object(self._driver, f"{_UPLOAD}{next(self._upload_numbers)}")
        self._folder.write(upload, data)
        try:
            self.check()
            for driver, doomed in self._late_deletions.items():
                if _is_within(name, doomed):
                    self._folder.copy(upload, _spare(driver, name))
                    self._spares.add((driver, name))
            self._folder.copy(upload, name)
        except FileNotFoundError:
            self.check()
            raise
        finally:
            self._used_uploads.append(upload)

    def delete(self, name: str) -> None:
        if self.is_lost:  # The notice of its last deletion must stay.
            raise taken_over(self._folder)
        notice = _object(self._driver, _DELETING)
        self._folder.write(notice, name.encode())
        self.check()
        for driver, spared in sorted(self._spares):
            if _is_within(spared, name):
                self._folder.delete(_spare(driver, spared))
                self._spares.remove((driver, spared))
        self._folder.delete(name)
        try:
            self.check()
        except PermissionError:
            self._undo_late_deletion()
            raise
        self._folder.delete(notice)

    def delete_used_uploads(self) -> None:
        """This is left to the heartbeat's thread, so that a write does not wait for it."""
        while self._used_uploads:
            self._folder.delete(self._used_uploads[0])
            self._used_uploads.popleft()

    def release(self) -> None:
        self._folder.delete(_object(self._driver, _GRANT))
        self.delete_used_uploads()
        self._undo_late_deletion()

    def _objects(self) -> list[tuple[str, str]]:
        """Return the driver and the kind of each hidden object."""
        return [name.partition(".")[::2] for name in sorted(self._folder.entries(DRIVERS)) if "." in name]

    def _objects_of_others(self) -> list[tuple[str, str]]:
        objects = self._objects()
        self.check()  # After a pause, the others could be this driver's successors.
        return [(driver, kind) for driver, kind in objects if driver != self._driver]

    def _undo_late_deletion(self) -> None:
        for driver, kind in self._objects():
            if driver == self._driver and kind.startswith(_SPARE):
                self._put_back(driver, _spared_name(kind))

    def _put_back(self, driver: str, name: str) -> None:
        if not self._folder.exists(name):
            with suppress(FileNotFoundError):  # The holder has meanwhile deleted the file itself.
                self._folder.copy(_spare(driver, name), name)


def _object(driver: str, kind: str) -> str:
    return f"{DRIVERS}/{driver}.{kind}"


def _spare(driver: str, name: str) -> str:
    return _object(driver, _SPARE + name.encode().hex())


def _spared_name(kind: str) -> str:
    return bytes.fromhex(kind.removeprefix(_SPARE)).decode()


def _is_within(name: str, folder: str) -> bool:
    return f"{name}/".startswith(f"{folder}/")
