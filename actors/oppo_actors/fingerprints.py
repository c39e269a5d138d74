"""Hashes any object, so that a later hash tells whether it has changed.

The guards use it to find state in a user's code that a checkpoint would lose.
"""

import gc
import hashlib
import io
import itertools
import pickle
import socket
import threading
import types
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from oppo_actors.source_loading import MODULE_PREFIX

_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
_CONTAINER_MODULES = ("builtins", "collections", "types")
_SIGNS_OF_A_SERVICE = (threading.Thread, threading.local, Executor, socket.socket)
_NO_STATE = (int, ())  # What `__reduce__` returns for a constant.


def fingerprint(value: Any, part_ids: set[int], code_found: list[object] | None = None) -> bytes:
    """Hash all that can be reached from `value`, apart from code, services and the objects whose ids are in `part_ids`.

    A service is a library's object that works with threads or sockets, such as a tracker. It changes by itself, and is
    no state to resume from. The variables that a user's function has captured do count. The code that is met is added
    to `code_found`.
    """
    return _Hasher(part_ids, [] if code_found is None else code_found, is_in_library=False).digest(value)


class _IsAService(Exception):
    """Ends the walk through a library's object."""


class _Hasher(pickle.Pickler):
    """Walks one object by pickling it. The output is only hashed, and never loaded."""

    def __init__(self, part_ids: set[int], code_found: list[object], is_in_library: bool) -> None:
        self._checksum = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self._checksum.update))
        self._part_ids = part_ids
        self._code_found = code_found
        self._is_in_library = is_in_library
        self._seen_functions: set[int] = set()

    def digest(self, value: Any) -> bytes:
        with suppress(pickle.PicklingError, ValueError):
            self.dump(value)
        return self._checksum.digest()

    def persistent_id(self, obj: Any) -> Any:
        if id(obj) in self._part_ids:
            return "part"
        if isinstance(obj, Tensor) and obj.layout == torch.strided and not obj.is_quantized:
            return _tensor_bytes(obj)
        if not isinstance(obj, _CODE):
            return None
        self._code_found.append(obj)
        if isinstance(obj, types.FunctionType) and id(obj) not in self._seen_functions:
            self._seen_functions.add(id(obj))
            if _is_users(obj.__globals__.get("__name__")):  # Unlike `__module__`, a decorator does not copy this.
                return [[cell.cell_contents for cell in obj.__closure__ or ()], obj.__defaults__]
            if hasattr(obj, "__wrapped__"):
                return [obj.__wrapped__]
        if isinstance(obj, types.MethodType | types.BuiltinMethodType):
            return [obj.__name__, obj.__self__]
        return str(getattr(obj, "__qualname__", "code"))

    def reducer_override(self, obj: Any) -> Any:
        module_name = type(obj).__module__
        if self._is_in_library:
            if isinstance(obj, _SIGNS_OF_A_SERVICE):
                raise _IsAService
        elif not _is_users(module_name) and module_name not in _CONTAINER_MODULES:
            return self._reduce_library_object(obj)
        try:
            reduced = obj.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError):  # Such as a lock, or a generator.
            return (tuple, (_progress(obj),)) if isinstance(obj, Iterator) else _NO_STATE
        return (str, (reduced,)) if isinstance(reduced, str) else reduced  # A text is the name of a global constant.

    def _reduce_library_object(self, obj: Any) -> Any:
        """Hash the object apart, so that a service hides none of the user's data around it."""
        try:
            return bytes, (_Hasher(self._part_ids, self._code_found, is_in_library=True).digest(obj),)
        except _IsAService:
            return _NO_STATE


def _is_users(module_name: str | None) -> bool:
    return str(module_name).startswith(MODULE_PREFIX)


def _tensor_bytes(tensor: Tensor) -> bytes:
    if tensor.is_meta:
        return str(tensor.shape).encode()
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu").copy_(tensor.detach().flatten())
    return flat.view(torch.uint8).numpy().tobytes()  # NumPy lacks some of torch's types, such as bf16.


def _progress(iterator: Iterator[Any]) -> list[object]:
    """Return what changes as an iterator runs. Generators cannot be pickled. From Python 3.14, nor can `itertools`."""
    if isinstance(iterator, io.IOBase):  # An open file is no state to resume from.
        return []
    if isinstance(iterator, itertools.count | itertools.repeat):
        return [repr(iterator)]
    frame = getattr(iterator, "gi_frame", None)
    held = [each for each in gc.get_referents(iterator) if not isinstance(each, types.CodeType | types.FrameType)]
    return [frame.f_lasti if frame else None, *held]
