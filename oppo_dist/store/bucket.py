"""A `Folder`'s files in a bucket, where an object appears only once it is whole."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow import fs

from oppo_dist.errors import InputError
from oppo_dist.store import bucket_lease
from oppo_dist.store.bucket_lease import BucketLease
from oppo_dist.store.bucket_service import Service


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
        return self._info(name).type != fs.FileType.NotFound

    def entries(self, folder: str) -> list[str]:
        with self._trying_to("list", folder) as path:
            infos = self._service.files.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [info.base_name for info in infos if info.base_name]

    def read(self, name: str) -> bytes:
        with self._trying_to("read", name) as path, self._service.files.open_input_file(path) as file:
            return file.read()

    def write(self, name: str, data: bytes) -> None:
        self._confirm_lease()
        with self._trying_to("write", name) as path, self._service.files.open_output_stream(path, None) as file:
            file.write(data)

    def delete(self, name: str) -> None:
        self._confirm_lease()
        with suppress(FileNotFoundError), self._trying_to("delete", name) as path:
            kind = self._service.files.get_file_info(path).type
            if kind == fs.FileType.Directory:
                self._service.files.delete_dir(path)
            elif kind == fs.FileType.File:
                self._service.files.delete_file(path)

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
        renewed = self._info(bucket_lease.NAME).mtime
        return renewed is not None and time.time() - renewed.timestamp() < bucket_lease.SECONDS

    def _confirm_lease(self) -> None:
        if self._lease:
            self._lease.confirm()

    def _info(self, name: str) -> fs.FileInfo:
        with self._trying_to("look for", name) as path:
            return self._service.files.get_file_info(path)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    @contextmanager
    def _trying_to(self, verb: str, name: str) -> Iterator[str]:
        path = self._path(name)
        try:
            yield path
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such file", self._service.uri(path)) from error
        except OSError as error:
            raise OSError(f"cannot {verb} {self._service.uri(path)}: {error}") from error
