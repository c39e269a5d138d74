"""The back end of `Folder` for a disk, with atomic writes and a file lock."""

import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from oppo_dist.errors import InputError
from oppo_dist.store.disk_fence import is_held_from_elsewhere, private_subfolder
from oppo_dist.store.heartbeat import in_use, taken_over

UNFINISHED = ".unfinished"
"""A write is prepared in a hidden file with this suffix, which is then renamed."""
_RAY_JOB_FILES = re.compile(r"/session_[^/]+/runtime_resources/")  # Ray unpacks a job's --working-dir here.

_lock_descriptors: set[int] = set()


class Disk:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: int | None = None
        self._private: Path | None = None  # While locked, each change goes through this: see `disk_fence.py`.
        self._is_unwanted = False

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
        unfinished = (self._private_beside(target) or target.parent) / f".{target.name}{UNFINISHED}"
        try:
            with unfinished.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(target)
        except OSError as error:
            self.confirm_lock()
            unfinished.unlink(missing_ok=True)
            raise OSError(error.errno, f"cannot write {target}: {error.strerror}") from error

    def append(self, name: str, data: bytes) -> None:
        with self._prepared(name).open("ab") as file:
            file.write(data)

    def delete(self, name: str) -> None:
        self.confirm_lock()
        path = self._path / name
        if not os.path.lexists(path):
            return
        try:
            if private := self._private_beside(path):
                path = path.rename(private / f".deleted-{secrets.token_hex(8)}")
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError:
            self.confirm_lock()  # A takeover is the clearer cause.
            raise

    def delete_if_empty(self) -> None:
        self._is_unwanted = self._lock is not None
        with suppress(OSError):
            self._path.rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and hold an exclusive lock on it, which the kernel frees if this process dies."""
        _check_lasting(self._path)
        with ExitStack() as stack:
            try:
                self._path.mkdir(parents=True, exist_ok=True)
                descriptor = stack.enter_context(_file_lock(self._path))
                self.check_writable("")
                self._private = stack.enter_context(private_subfolder(self._path, descriptor))
            except OSError as error:
                raise InputError(f"cannot use {self} as a folder: {error.strerror}") from error
            self._lock = descriptor
            try:
                yield
            finally:
                self._lock = self._private = None
                stack.close()
                if self._is_unwanted:
                    self.delete_if_empty()

    def is_locked(self) -> bool:
        return self._path.is_dir() and (_has_file_lock(self._path) or is_held_from_elsewhere(self._path))

    def confirm_lock(self) -> None:
        """Raise `OSError` if the folder was taken over, or the path no longer leads to it: a lock moves with it."""
        if self._lock is None or self._private is None:
            return
        if not (self._path.is_dir() and os.path.samestat(self._path.stat(), os.fstat(self._lock))):
            raise OSError(f"{self} was moved or deleted while in use; if it was moved, resume it with the new --out")
        if not os.access(self._private, os.F_OK):  # On NFS, a removed folder may give other errors than ENOENT.
            raise taken_over(self)

    def check_writable(self, name: str) -> None:
        path = self._path / name
        _check_lasting(path)
        if path.exists() and not (path.is_dir() and os.access(path, os.W_OK | os.X_OK)):
            raise InputError(f"cannot write in {path}: it is {'read-only' if path.is_dir() else 'not a folder'}")

    def _private_beside(self, path: Path) -> Path | None:
        """Return the holder's subfolder, unless a link or a mount puts `path` on a disk that no rename can reach."""
        return self._private if self._private and path.parent.stat().st_dev == self._path.stat().st_dev else None

    def _prepared(self, name: str) -> Path:
        """Make the folders above a file, and return its path. A locked root that has gone is never made again."""
        self.confirm_lock()
        if self._lock is None:
            self._path.mkdir(parents=True, exist_ok=True)
        for parent in reversed(Path(name).parents[:-1]):
            (self._path / parent).mkdir(exist_ok=True)
        return self._path / name


def _check_lasting(path: Path) -> None:
    if _RAY_JOB_FILES.search(f"{os.path.realpath(path)}/"):
        raise InputError(
            f"{path} is in a Ray job's working directory, which Ray deletes; "
            "write to a bucket, or to an absolute path on a disk that lasts, as with --out /data/runs/NAME"
        )


@contextmanager
def _file_lock(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    _lock_descriptors.add(descriptor)
    try:
        while not _take(descriptor, fcntl.LOCK_EX):
            if _has_file_lock(folder):
                raise in_use(folder)
            time.sleep(0.01)  # The lock was only held by another process's `_has_file_lock`.
        yield descriptor
    finally:
        _lock_descriptors.discard(descriptor)
        os.close(descriptor)


def _has_file_lock(folder: Path) -> bool:
    """Test for a driver's lock by taking a shared one for an instant, which `_file_lock` can tell from a driver's."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not _take(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _drop_inherited_locks() -> None:
    """Close the locks in a forked child, such as an environment's simulator, which may outlive the driver."""
    while _lock_descriptors:
        os.close(_lock_descriptors.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)
