"""In Python, a class or a function may stand for `FILE.py:Name`. This module writes the file that it needs.

That file holds the object's own source, with the definitions, imports and constants that it uses. So it works from a
script or a notebook, never runs the rest of the script, and stays the same when that rest is edited.
"""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import sysconfig
import textwrap
import types
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from oppo_dist.config.references import Inline
from oppo_dist.config.user_files import MAX_BYTES
from oppo_dist.errors import InputError

_PUBLIC = "oppo_dist", "oppo_dist.bonuses"
_PRODUCT = "oppo_dist", "oppo_actors", "oppo_learners"
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_Definition = ast.ClassDef | ast.FunctionDef | ast.Lambda


def as_reference(value: Any) -> Any:
    """Return an `Inline` reference for a class or a function, and any other value as it is."""
    if isinstance(value, gymnasium.Env) or (hasattr(value, "state_dict") and not isinstance(value, type)):
        kind = type(getattr(value, "unwrapped", value)).__name__
        raise InputError(f"give the class {kind}, or a function that makes one, and not an instance: a run makes many")
    if isinstance(value, str) or not callable(value):
        return value
    name, module = name_of(value), _Module()
    module.define(name, value)
    if len((text := module.text()).encode()) > MAX_BYTES:
        raise InputError(f"{name}, with all that it uses, is larger than the limit of {MAX_BYTES // 1024} KiB")
    return Inline(f"{name}.py:{name}", text)


def name_of(value: Any) -> str:
    """Return what the file calls an object. A lambda or a partial has no name of its own."""
    name = getattr(value, "__name__", "")
    return name if name.isidentifier() else "make"


class _Module:
    """This gathers statements, each after those that define the names which it uses."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._header: set[str] = set()
        self._statements: list[str] = []

    def text(self) -> str:
        imports = sorted(self._header, key=lambda line: ("__future__" not in line, line))
        return "\n\n\n".join(filter(None, ["\n".join(imports), *self._statements])) + "\n"

    def define(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value and _literal(self._values[name]) != (_literal(value) or 0):
                raise InputError(f"the code uses two different things called {name}; rename one, or give FILE.py:Name")
            return
        self._values[name] = value
        if isinstance(value, types.ModuleType):
            self._header.add(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
        elif (literal := _literal(value)) is not None:
            self._statements.append(f"{name} = {literal}")
        elif isinstance(value, type | types.FunctionType) and not _is_installed(value.__module__):
            self._copy(name, value)
        elif found := _import_of(name, value):
            self._header.add(f"from {found[0]} import {found[1]}" + (f" as {name}" if name != found[1] else ""))
        else:
            self._statements.append(f"{name} = {self._expression(name, value)}")

    def _expression(self, name: str, value: Any) -> str:
        if (literal := _literal(value)) is not None:
            return literal
        if isinstance(value, np.ndarray | np.generic) and (items := _literal(value.tolist())):
            self.define("numpy", np)
            return f"numpy.array({items}, {str(value.dtype)!r}).reshape({value.shape})[()]"
        if isinstance(value, partial):
            self.define("partial", partial)
            arguments = [self._expression(name, each) for each in (value.func, *value.args)]
            arguments += [f"{key}={self._expression(key, each)}" for key, each in sorted(value.keywords.items())]
            return f"partial({', '.join(arguments)})"
        if isinstance(value, type | types.FunctionType) and value.__name__.isidentifier() and value.__name__ != name:
            self.define(value.__name__, value)
            return value.__name__
        raise InputError(
            f"the code uses {name}, of type {type(value).__name__}, which cannot be written into the file that a run "
            "stores; make it inside the class or the function, or put the code in a file and give FILE.py:Name"
        )

    def _copy(self, name: str, value: Any) -> None:
        own_name = value.__name__ if value.__name__.isidentifier() else name
        if own_name != name:
            self.define(own_name, value)
            self._statements.append(f"{name} = {own_name}")
            return
        lines, node = _find_definition(value)
        if isinstance(node, ast.Lambda):
            text = f"{name} = {ast.unparse(node)}"
        else:
            first = min(each.lineno for each in (node, *node.decorator_list))
            text = textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
            text = ast.unparse(node) if node.col_offset and '"""' in text else text  # Dedenting would edit a string.
        if any(line.startswith("from __future__ import annotations") for line in lines):
            self._header.add("from __future__ import annotations")
        scope = _scope_of(value)
        for used in _global_names(text, node):
            if used in scope:
                self.define(used, scope[used])
        self._statements.append(text)
        if isinstance(value, type):
            self._statements += _later_attributes(value, node)


def _find_definition(value: Any) -> tuple[list[str], _Definition]:
    """Return the lines of the file or the notebook's cell that defined `value`, and its node there."""
    codes = [function.__code__ for function in _functions_of(value)]
    file = codes[0].co_filename if codes else getattr(sys.modules.get(value.__module__), "__file__", None) or ""
    lines = linecache.getlines(file)
    nodes = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, _Definition)]
    nodes = [node for node in nodes if getattr(node, "name", "<lambda>") == value.__name__]
    if isinstance(value, type):
        nodes = [
            node for node in nodes if not codes or node.lineno <= codes[0].co_firstlineno <= (node.end_lineno or 0)
        ]
    else:
        starts = {id(node): min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) for node in nodes}
        nodes = [node for node in nodes if starts[id(node)] == codes[0].co_firstlineno]
    if len(nodes) > 1 and value.__name__ == "<lambda>":
        spans = set(codes[0].co_positions())
        nodes = [node for node in nodes if _span(node.body) in spans]
    if len(nodes) != 1:
        raise InputError(
            f"the source of {value.__name__} cannot be found, and a run stores it; give it as FILE.py:Name"
        )
    return lines, nodes[0]


def _span(node: Any) -> tuple[int, ...]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


def _functions_of(value: Any) -> list[types.FunctionType]:
    """Return a function itself, or the methods that were written in a class."""
    members = vars(value).values() if isinstance(value, type) else [value]
    found = (inspect.unwrap(getattr(each, "fget", None) or getattr(each, "__func__", each)) for each in members)
    return [
        each
        for each in found
        if isinstance(each, types.FunctionType) and each.__code__.co_qualname.startswith(value.__qualname__)
    ]


def _scope_of(value: Any) -> dict[str, Any]:
    """Return the names that the definition could see. Those of an enclosing function survive only in closures."""
    functions = _functions_of(value)
    scope = dict(functions[0].__globals__ if functions else vars(sys.modules[value.__module__]))
    for base in getattr(value, "__bases__", ()):
        scope |= {base.__name__: base} if "<locals>" in base.__qualname__ else {}
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                scope[name] = cell.cell_contents
    return {name: each for name, each in scope.items() if not name.startswith("__")}


def _global_names(text: str, node: _Definition) -> list[str]:
    tables, names = [symtable.symtable(text, "", "exec")], set()
    for table in tables:
        tables += table.get_children()
        # A class's body may read a global name before it sets its own, as in `size = size`.
        is_class = table.get_type() == "class"
        names |= {
            each.get_name() for each in table.get_symbols() if each.is_referenced() and (is_class or each.is_global())
        }
    return sorted(names - {getattr(node, "name", "")})


def _later_attributes(cls: type, node: _Definition) -> list[str]:
    """Return statements that give the class's plain attributes the values that they have now, if its body may not."""
    written = {}
    for statement in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            written[ast.unparse(target)] = ast.unparse(statement.value)
    now = {name: _literal(each) for name, each in vars(cls).items() if not name.startswith("_")}
    return [f"{cls.__name__}.{name} = {text}" for name, text in now.items() if text and written.get(name) != text]


def _literal(value: Any) -> str | None:
    """Return an expression for plain data, or None for anything else."""
    kind = type(value)
    if kind is float:
        return repr(value) if np.isfinite(value) else f"float({str(value)!r})"
    if value is None or kind in (bool, int, str, bytes, range):
        return repr(value)
    if kind not in (list, tuple, set, frozenset, dict):
        return None
    items = [_literal(each) or "" for each in (value.items() if kind is dict else value)]
    if not all(items):
        return None
    joined = ", ".join(sorted(items) if kind in (set, frozenset) else items)
    return (
        f"[{joined}]" if kind is list else f"({joined},)" if kind is tuple and items else f"{kind.__name__}([{joined}])"
    )


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    is_known = module.partition(".")[0] in (*_PRODUCT, *sys.stdlib_module_names)
    return is_known or (module != "__main__" and file is not None and any(map(Path(file).is_relative_to, _INSTALLED)))


def _import_of(name: str, value: Any) -> tuple[str, str] | None:
    """Return an installed module that has `value`, and its name there. The shortest path is the likeliest to last."""
    home, own_name = str(getattr(value, "__module__", "")).split("."), getattr(value, "__name__", name)
    modules = [".".join(home[:end]) for end in range(1, len(home) + 1)]
    if home[0] in _PRODUCT:
        modules = [*_PUBLIC, *modules]
    for module in [*modules, builtins.__name__, "pydantic", "typing", "numpy", "torch"]:
        for attribute in dict.fromkeys([own_name, name]):
            if _is_installed(module) and getattr(sys.modules.get(module), attribute, None) is value:
                return module, attribute
    return None
