"""Saves a learner's plain data as JSON and the bytes of its arrays, and loads it with its shared references intact.

The data may be numbers, text, arrays, tensors, random generators, learning-rate schedulers, and containers of those,
the user's own classes included. Loading imports nothing, and calls no constructor of the user's.

In the JSON, a number, a text, a boolean and null stand for themselves. Anything else is a list that begins with its
kind. An object that can be changed in place is numbered in the order of the walk, and met again as `["again", number]`.
"""

import collections
import enum
import json
import random
import sys
import types
from abc import ABC
from collections.abc import Sequence
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from oppo_actors.arrays import Arrays
from oppo_actors.source_loading import MODULE_PREFIX

_JSON_TYPES = (types.NoneType, bool, int, float, str)
_CONTAINERS = (
    *(tuple, frozenset, list, set, collections.deque),
    *(dict, collections.defaultdict, collections.OrderedDict, collections.Counter),
)
_SCHEDULERS = [
    each
    for each in vars(lr_scheduler).values()
    if isinstance(each, type) and issubclass(each, lr_scheduler.LRScheduler)
]
_REBUILT_TYPES: frozenset[Any] = frozenset((object, ABC, Generic, types.SimpleNamespace, *_CONTAINERS, *_SCHEDULERS))
"""The classes, besides the user's, whose objects are nothing but their items and their attributes."""
_BY_NAME: dict[tuple[str, str], Any] = {
    (cls.__module__, cls.__qualname__): cls for cls in (*_JSON_TYPES, *_REBUILT_TYPES)
}


class NotSavable(Exception):
    """The data holds an object of another kind. The message names that kind."""


def save_data(data: Any, parts: Sequence[object]) -> Arrays:
    """Return the data as arrays. A reference to one of the `parts`, which are saved elsewhere, becomes its position."""
    saver = _Saver(parts)
    try:
        text = json.dumps(saver.encode(data))
    except RecursionError:
        raise NotSavable("very deep structure") from None
    saver.check_no_views(parts)
    return {"json": np.frombuffer(text.encode(), np.uint8), "bytes": np.frombuffer(saver.content, np.uint8)}


def load_data(arrays: Arrays, parts: Sequence[object], device: torch.device) -> Any:
    """Undo `save_data`. A tensor that was not on the CPU goes to `device`."""
    return _Loader(arrays["bytes"], parts, device).decode(json.loads(arrays["json"].tobytes()))


def _tensor_as_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()  # NumPy has no bf16.


class _Saver:
    """Turns objects into JSON's types, and gathers the arrays' bytes in `content`."""

    def __init__(self, parts: Sequence[object]) -> None:
        self.content = bytearray()
        self._positions = {id(part): position for position, part in enumerate(parts)}
        self._numbers: dict[int, int] = {}  # By id.
        self._numbered: list[object] = []  # Holding an object keeps its id unique.

    def encode(self, obj: Any) -> Any:
        if type(obj) in _JSON_TYPES:
            return obj
        if id(obj) in self._positions:
            return ["part", self._positions[id(obj)]]
        if id(obj) in self._numbers:
            return ["again", self._numbers[id(obj)]]
        if immutable := self._encode_immutable(obj):
            return immutable
        self._numbers[id(obj)] = len(self._numbered)
        self._numbered.append(obj)
        return self._encode_mutable(obj)

    def check_no_views(self, parts: Sequence[object]) -> None:
        """Refuse a view of another saved array, or of a weight. It would be loaded as a copy, and no longer follow."""
        weights = {part.untyped_storage().data_ptr() for part in parts if isinstance(part, Tensor)} - {0}
        for obj in self._numbered:
            is_of_array = isinstance(obj, np.ndarray) and id(obj.base) in self._numbers
            is_of_tensor = isinstance(obj, Tensor) and id(obj._base) in self._numbers
            is_of_weight = isinstance(obj, Tensor) and obj.untyped_storage().data_ptr() in weights
            if is_of_array or is_of_tensor or is_of_weight:
                raise NotSavable("view of another array")

    def _encode_immutable(self, obj: Any) -> list[Any] | None:
        match obj:
            case np.generic():
                return ["number", self._stored(np.asarray(obj))]
            case bytes():
                return ["bytes", obj.hex()]
            case range():
                return ["range", obj.start, obj.stop, obj.step]
            case torch.Size():
                return ["size", list(obj)]
            case type() | types.FunctionType():
                return ["code", *_name_of(obj)]
            case enum.Enum():
                return ["member", *_name_of(type(obj)), obj.name]
            case tuple() | frozenset():
                return ["frozen", *_name_of(type(obj)), self._items(obj)]
        return None

    def _encode_mutable(self, obj: Any) -> list[Any]:
        cls = type(obj)
        if cls is np.ndarray:
            return ["array", self._stored(obj)]
        if cls is Tensor:
            dtype = str(obj.dtype).removeprefix("torch.")
            return ["tensor", self._stored(_tensor_as_array(obj)), dtype, obj.device.type == "cpu"]
        if cls is torch.Generator:
            return ["torch generator", self._stored(obj.get_state().numpy()), obj.device.type == "cpu"]
        if cls is np.random.Generator:
            return ["numpy generator", json.dumps(obj.bit_generator.state, default=np.ndarray.tolist)]
        if cls is random.Random:
            return ["python generator", self.encode(obj.getstate())]
        if isinstance(obj, nn.Module) or not all(base in _REBUILT_TYPES or _is_users(base) for base in cls.__mro__):
            raise NotSavable(cls.__name__)
        option = obj.maxlen if isinstance(obj, collections.deque) else getattr(obj, "default_factory", None)
        encoded = ["object", *_name_of(cls), self.encode(option), self._items(obj)]
        return [*encoded, {name: self.encode(value) for name, value in _attributes(obj).items()}]

    def _items(self, obj: Any) -> list[Any]:
        if isinstance(obj, dict):
            return [[self.encode(key), self.encode(value)] for key, value in obj.items()]
        if isinstance(obj, set | frozenset):  # A set's own order differs between processes.
            return [self.encode(item) for item in sorted(obj, key=repr)]
        return [self.encode(item) for item in obj] if isinstance(obj, _CONTAINERS) else []

    def _stored(self, array: np.ndarray) -> list[Any]:
        """Append an array's bytes to `content`, and return where they begin, their type and their shape."""
        if array.dtype.kind not in "biufcSU":
            raise NotSavable(f"ndarray of {array.dtype}")
        start = len(self.content)
        self.content += array.tobytes()
        return [start, array.dtype.str, array.shape]


class _Loader:
    """Undoes `_Saver`, by the same walk."""

    def __init__(self, content: np.ndarray, parts: Sequence[object], device: torch.device) -> None:
        self._content = content
        self._parts = parts
        self._device = device
        self._numbered: list[Any] = []

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        match node:
            case "part", position:
                return self._parts[position]
            case "again", number:
                return self._numbered[number]
            case "number", stored:
                return self._array(*stored)[()]
            case "bytes", digits:
                return bytes.fromhex(digits)
            case "range", start, stop, step:
                return range(start, stop, step)
            case "size", sizes:
                return torch.Size(sizes)
            case "code", module, name:
                return _found(module, name)
            case "member", module, name, member:
                return _found(module, name)[member]
            case "frozen", module, name, items:
                cls = _found(module, name)
                base: Any = tuple if issubclass(cls, tuple) else frozenset
                return base.__new__(cls, [self.decode(item) for item in items])
            case "object", module, name, option, items, attributes:
                return self._object(_found(module, name), option, items, attributes)
        self._numbered.append(self._array_or_generator(node))
        return self._numbered[-1]

    def _array_or_generator(self, node: list[Any]) -> Any:
        match node:
            case "array", stored:
                return self._array(*stored)
            case "tensor", stored, dtype, is_on_cpu:
                device = "cpu" if is_on_cpu else self._device
                return torch.from_numpy(self._array(*stored)).to(device, dtype=getattr(torch, dtype))
            case "torch generator", stored, is_on_cpu:
                generator = torch.Generator("cpu" if is_on_cpu else self._device)
                return generator.set_state(torch.from_numpy(self._array(*stored)))
            case "numpy generator", text:
                state = json.loads(text)
                bits = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}[state["bit_generator"]]()
                bits.state = state
                return np.random.Generator(bits)
            case "python generator", state:
                python_generator = random.Random(0)
                python_generator.setstate(self.decode(state))
                return python_generator
        raise ValueError(f"a learner's saved data holds an object of an unknown kind, {node[0]!r}")

    def _object(self, cls: Any, option: Any, items: list[Any], attributes: dict[str, Any]) -> Any:
        """Make an empty object and number it, since its members may refer to it. Then fill it."""
        base: Any = next(each for each in cls.__mro__ if each in (*_CONTAINERS, types.SimpleNamespace, object))
        obj = base.__new__(cls)
        self._numbered.append(obj)
        option = self.decode(option)
        if base is collections.deque:
            base.__init__(obj, (), option)
        elif base is collections.defaultdict:
            obj.default_factory = option
        if isinstance(obj, dict):
            for key, value in items:
                base.__setitem__(obj, self.decode(key), self.decode(value))
        elif items:
            add_all = base.update if base is set else base.extend
            add_all(obj, [self.decode(item) for item in items])
        for name, value in attributes.items():
            base.__setattr__(obj, name, self.decode(value))  # The base's, which works for a frozen dataclass too.
        return obj

    def _array(self, start: int, dtype: str, shape: list[int]) -> np.ndarray:
        return np.ndarray(shape, dtype, self._content, start).copy()


def _attributes(obj: object) -> dict[str, Any]:
    """Return an object's attributes, those in `__slots__` too."""
    slots = [
        name
        for cls in filter(_is_users, type(obj).__mro__)
        for name, member in vars(cls).items()
        if isinstance(member, types.MemberDescriptorType) and hasattr(obj, name)
    ]
    return getattr(obj, "__dict__", {}) | {name: getattr(obj, name) for name in slots}


def _name_of(code: Any) -> tuple[str, str]:
    """Return the module and the name under which `_found` finds a class or a function."""
    if _lookup(code.__module__, code.__qualname__) is not code:
        raise NotSavable(code.__name__ if isinstance(code, type) else "function")
    return code.__module__, code.__qualname__


def _found(module: str, name: str) -> Any:
    found = _lookup(module, name)
    if found is None:
        raise ValueError(f"a learner's saved data cannot hold {module}.{name}")
    return found


def _lookup(module: str, name: str) -> Any:
    """Return the plain class of this name, or the class or function that an executed file of the user's defines."""
    if not module.startswith(MODULE_PREFIX):
        return _BY_NAME.get((module, name))
    found: Any = sys.modules.get(module)
    for step in name.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    is_defined_there = isinstance(found, type | types.FunctionType) and found.__module__ == module
    return found if is_defined_there else None


def _is_users(cls: type) -> bool:
    return cls.__module__.startswith(MODULE_PREFIX)
