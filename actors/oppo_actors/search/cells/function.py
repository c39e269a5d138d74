"""Cells from a user's function, which takes any of `frame`, `ram` and `info`, and returns what names the cell."""

import dis
import inspect
import numbers
import types
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from oppo_actors.arguments import bind_arguments, storable_arguments
from oppo_actors.envs.batch import EnvBatch
from oppo_actors.errors import BrokenRule
from oppo_actors.search.cells.base import Cells, hashed
from oppo_actors.sources import Source, split_reference

INPUTS = ("frame", "ram", "info")
"""The parameters that the search fills in. Any others are the settings `cells_kwargs.*`."""


class FunctionCells(Cells):
    """States for which the function returns equal values share a cell. None is a dead end."""

    def __init__(self, reference: str, source: Source, arguments: Mapping[str, Any]) -> None:
        self._function = cell_function(reference, source)
        self._inputs = _inputs_of(self._function)
        self._arguments = bind_arguments(self._function, arguments, "cells_kwargs", preset=INPUTS)
        self.needs_frames = "frame" in self._inputs

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int | None:
        return self.of_inputs(frame, envs.last_info(0))

    def of_inputs(self, frame: np.ndarray, info: Mapping[str, Any]) -> int | None:
        """The function gets copies of the frame and of the dict, since the search goes on using them."""
        inputs = {"frame": frame.copy() if self.needs_frames else None, "ram": info.get("ram"), "info": dict(info)}
        value = self._function(**{name: inputs[name] for name in self._inputs}, **self._arguments)
        return None if value is None else hashed(repr(self._plain(value)).encode())

    def _plain(self, value: Any) -> Any:
        """Return a value whose `repr` is the same in every process, and for all values that are equal."""
        if value is None or type(value) in (int, str, bytes):
            return value
        if isinstance(value, tuple | list):
            return tuple(map(self._plain, value))
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim:
            return value.shape, hashed((value.astype(float) + 0.0).tobytes())  # Adding 0 turns -0 into 0.
        if hasattr(value, "tolist"):  # NumPy's numbers, and tensors.
            return self._plain(value.tolist())
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, float):
            return int(value) if value.is_integer() else value
        if isinstance(value, Mapping | Set):
            members = value.items() if isinstance(value, Mapping) else value
            return sorted(repr(self._plain(member)) for member in members)
        raise BrokenRule(
            f"{self._function.__name__} must return numbers, text, bytes, arrays or a tuple of them, and its result "
            f"holds a {type(value).__name__}"
        )


def cell_function(reference: str, source: Source) -> Callable[..., Any]:
    """Execute a user's file, and return the function that `reference` names. Raise `ValueError` if it cannot serve."""
    _, name = split_reference(reference)
    function = source.find(name, inspect.isfunction, "function")
    if not _inputs_of(function):
        raise ValueError(f"{name} must have a parameter named frame, ram or info, as in def {name}(frame, ram, info)")
    if "hash" not in function.__globals__ and "hash" in _global_names(function):
        raise ValueError(
            f"{name} uses hash(), which differs from one process to the next for text and bytes. Return the value "
            "itself: the search hashes it"
        )
    return function


def stored_arguments(reference: str, source: Source, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the `cells_kwargs`, and return them as a run stores them."""
    if taken := given.keys() & INPUTS:
        raise ValueError(f"cells_kwargs.{min(taken)} cannot be set, since the search passes that argument itself")
    return storable_arguments(cell_function(reference, source), given, "cells_kwargs", preset=INPUTS)


def _inputs_of(function: Callable[..., Any]) -> list[str]:
    return [name for name in INPUTS if name in inspect.signature(function).parameters]


def _global_names(function: types.FunctionType) -> set[str]:
    """Return the names that a function reads, and those that the functions of its file read which it calls."""
    names: set[str] = set()
    waiting = [function.__code__]
    while waiting:
        for name in set(_names_in(waiting.pop())) - names:
            names.add(name)
            called = function.__globals__.get(name)
            if inspect.isfunction(called) and called.__globals__ is function.__globals__:
                waiting.append(called.__code__)
    return names


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
