"""The back end of `Folder` for a local disk, with atomic writes and a file lock."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oppo_dist.errors import InputError

UNFINISHED = ".unfinished"
"""A write is prepared in a hidden file with this suffix, which is then renamed."""


class Disk:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: int | None = None

    def __str__(self) -> str:
        return str(self._path)

    def child(self, name: str) -> "Disk":
        return Disk(self._path / name)

    def exists(self, name: str) -> bool:
        return (self._path / name).exists()

    def entries(self, folder: str) -> list[str]:
        try:
            return [entry.name for entry in (self._path / folder).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        target = self._prepared(name)
        unfinished = target.with_name(f".{target.name}{UNFINISHED}")
        try:
            with unfinished.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(target)
        except OSError as error:
            unfinished.unlink(missing_ok=True)
            raise OSError(error.errno, f"cannot write {target}: {error.strerror}") from error

    def append(self, name: str, data: bytes) -> None:
        with self._prepared(name).open("ab") as file:
            file.write(data)

    def delete(self, name: str) -> None:
        self.confirm_lock()
        path = self._path / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and hold an exclusive lock on it, which the kernel frees if this process dies."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot use {self} as a folder: {error.strerror}") from error
        try:
            while not _take(descriptor, fcntl.LOCK_EX):
                if self.is_locked():
                    raise InputError(f"another process is training in {self}")
                time.sleep(0.01)  # The lock was only held by another process's `is_locked`.
            self.check_writable("")
            self._lock = descriptor
            yield
        finally:
            self._lock = None
            os.close(descriptor)

    def is_locked(self) -> bool:
        """Test for a driver's lock by taking a shared one for an instant, which `locked` can tell from a driver's."""
        if not self._path.is_dir():
            return False
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            return not _take(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)

    def confirm_lock(self) -> None:
        """Raise `OSError` if the path no longer leads to the locked folder: a lock moves with its folder."""
        if self._lock is None:
            return
        if not (self._path.is_dir() and os.path.samestat(self._path.stat(), os.fstat(self._lock))):
            raise OSError(f"{self} was moved or deleted while in use; if it was moved, resume it with the new --out")

    def check_writable(self, name: str) -> None:
        path = self._path / name
        if path.exists() and not (path.is_dir() and os.access(path, os.W_OK | os.X_OK)):
            raise InputError(f"cannot write in {path}: it is {'read-only' if path.is_dir() else 'not a folder'}")

    def _prepared(self, name: str) -> Path:
        """Make the folders above a file, and return its path. A locked root that has gone is never made again."""
        self.confirm_lock()
        if self._lock is None:
            self._path.mkdir(parents=True, exist_ok=True)
        for parent in reversed(Path(name).parents[:-1]):
            (self._path / parent).mkdir(exist_ok=True)
        return self._path / name


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
