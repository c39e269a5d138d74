"""Hashes any object, so that a later hash tells whether it has changed."""

import hashlib
import pickle
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch import Tensor

from oppo_actors.iterators import reduce_iterator
from oppo_actors.source_loading import MODULE_PREFIX
from oppo_learners.own_state.data import tensor_as_array

_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)


def fingerprint(value: Any, part_ids: set[int], code_found: list[object] | None = None) -> bytes:
    """Hash all that can be reached from `value`, apart from code and the objects whose ids are in `part_ids`.

    The variables that a function has captured count too. The code that is met is added to `code_found`.
    """
    checksum = hashlib.sha256()
    seen_functions = set()

    class Hasher(pickle.Pickler):
        """Walks the object. Its output is only hashed, and never loaded."""

        def persistent_id(self, obj: Any) -> Any:
            if id(obj) in part_ids:
                return "part"
            if isinstance(obj, Tensor):
                return str(obj.shape) if obj.is_meta else tensor_as_array(obj).tobytes()
            if not isinstance(obj, _CODE):
                return None
            if code_found is not None:
                code_found.append(obj)
            if isinstance(obj, types.FunctionType) and _is_users(obj) and id(obj) not in seen_functions:
                seen_functions.add(id(obj))
                return [[cell.cell_contents for cell in obj.__closure__ or ()], obj.__defaults__]
            if isinstance(obj, types.MethodType | types.BuiltinMethodType):
                return [obj.__name__, obj.__self__]
            return str(getattr(obj, "__qualname__", "code"))

        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, Iterator):
                return reduce_iterator(obj)
            try:
                return obj.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            except (TypeError, RuntimeError):  # A lock or a socket is no state to resume from.
                return int, ()

    with suppress(pickle.PicklingError, ValueError):
        Hasher(types.SimpleNamespace(write=checksum.update)).dump(value)
    return checksum.digest()


def _is_users(function: types.FunctionType) -> bool:
    return str(function.__module__).startswith(MODULE_PREFIX)
