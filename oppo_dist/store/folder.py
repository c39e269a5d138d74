"""Files under one root, each of which appears whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oppo_dist.errors import InputError


class Folder:
    """Names are relative, with `/` between their parts."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        if "://" in str(location):
            raise InputError(f"{location} is a URI, and a run folder must be a local path")
        self.path = Path(location).expanduser().absolute()

    def __str__(self) -> str:
        return str(self.path)

    def child(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def exists(self, name: str) -> bool:
        return (self.path / name).exists()

    def names(self, folder: str = "") -> list[str]:
        """Sorted, and without hidden files, which unfinished writes are."""
        path = self.path / folder
        return sorted(entry.name for entry in path.iterdir() if entry.name[0] != ".") if path.is_dir() else []

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f".{target.name}.unfinished")
        try:
            with unfinished.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(target)
        except OSError as error:
            unfinished.unlink(missing_ok=True)
            raise OSError(error.errno, f"cannot write {target}: {error.strerror}") from error

    def delete(self, name: str) -> None:
        path = self.path / name
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other drivers out of it. The kernel frees the lock when its holder dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot use {self} as a folder: {error.strerror}") from error
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another process is training in {self}") from None
            yield
        finally:
            os.close(descriptor)
