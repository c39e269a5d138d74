"""A `Folder`'s files in a bucket, where an object appears only once it is whole."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from pyarrow import fs

from oppo_dist.errors import InputError
from oppo_dist.store import bucket_lease
from oppo_dist.store.bucket_lease import BucketLease
from oppo_dist.store.bucket_service import Service

T = TypeVar("T")


class Bucket:
    def __init__(self, service: Service, root: str) -> None:
        self._service, self._root = service, root
        self._lease: BucketLease | None = None

    @classmethod
    def at(cls, uri: str) -> "Bucket":
        service = Service.parse(uri)
        return cls(service, service.root)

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
        renewed = self._request("look for", bucket_lease.NAME, self._service.info).mtime
        return renewed is not None and time.time() - renewed.timestamp() < bucket_lease.SECONDS

    def confirm_lock(self) -> None:
        if self._lease:
            self._lease.confirm()

    def check_writable(self, name: str) -> None:
        """Taking the lease has already shown it."""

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
