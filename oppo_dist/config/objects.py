"""Writes a file for a Python class or function that a config gives in place of `FILE.py:Name`.

The file holds the object's own source, with the definitions, imports and constants that it uses. So it works from a
script or a notebook, never runs the rest of the script, and stays the same when that rest is edited. The file's
checksum is part of the experiment, so any change in how the text is laid out makes other runs of the same code.
"""

import ast
import builtins
import sys
import sysconfig
import textwrap
import types
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from oppo_dist.config.definitions import Definition, find_definition, first_line, global_names, visible_names
from oppo_dist.config.references import Inline
from oppo_dist.config.source_files import modules_beside
from oppo_dist.config.user_files import MAX_BYTES
from oppo_dist.errors import InputError

_PUBLIC_MODULES = "oppo_dist", "oppo_dist.bonuses", "oppo_dist.learners", "oppo_dist.wrappers"
_OWN_PACKAGES = "oppo_dist", "oppo_actors", "oppo_learners"
_INSTALL_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_FUTURE_ANNOTATIONS = "from __future__ import annotations"


def as_reference(value: Any) -> Any:
    """Return an `Inline` reference for a class or a function, and any other value as it is."""
    is_module_instance = hasattr(value, "state_dict") and not isinstance(value, type)
    if isinstance(value, gymnasium.Env) or is_module_instance:
        kind = type(getattr(value, "unwrapped", value)).__name__
        raise InputError(f"give the class {kind}, or a function that makes one, and not an instance: a run makes many")
    if isinstance(value, str) or not callable(value):
        return value
    name = name_of(value)
    writer = _FileWriter()
    writer.define(name, value)
    text = writer.text()
    if len(text.encode()) > MAX_BYTES:
        raise InputError(f"{name}, with all that it uses, is larger than the limit of {MAX_BYTES // 1024} KiB")
    return Inline(f"{name}.py:{name}", text, _modules_beside_definition(value, text))


def _modules_beside_definition(value: Any, text: str) -> dict[str, str]:
    """Return the modules that `text` imports from the folder of the user's script, or of their notebook."""
    module = str(getattr(value.func if isinstance(value, partial) else value, "__module__", ""))
    if _is_installed(module):
        return {}
    file = getattr(sys.modules.get(module), "__file__", None)
    return modules_beside(Path(file or "notebook.py").absolute(), text)


def name_of(value: Any) -> str:
    """Return what the file calls an object. A lambda or a partial has no name of its own, and is called `make`."""
    name = getattr(value, "__name__", "")
    return name if name.isidentifier() else "make"


class _FileWriter:
    """Collects the imports and the statements of a file. Each statement follows those that define what it uses."""

    def __init__(self) -> None:
        self._defined: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._statements: list[str] = []

    def text(self) -> str:
        imports = sorted(self._imports, key=lambda line: ("__future__" not in line, line))
        blocks = ["\n".join(imports), *self._statements]
        return "\n\n\n".join(filter(None, blocks)) + "\n"

    def define(self, name: str, value: Any) -> None:
        """Make the file bind `name` to `value`: by an import, as a constant, or with a copy of the user's source."""
        if name in self._defined:
            if not _is_same(self._defined[name], value):
                raise InputError(f"the code uses two different things called {name}; rename one, or give FILE.py:Name")
            return
        self._defined[name] = value
        if isinstance(value, types.ModuleType):
            self._imports.add(f"import {_imported_as(value.__name__, name)}")
        elif (literal := _literal(value)) is not None:
            self._statements.append(f"{name} = {literal}")
        elif isinstance(value, type | types.FunctionType) and not _is_installed(value.__module__):
            self._copy_source(name, value)
        elif found := _find_import(name, value):
            module, attribute = found
            self._imports.add(f"from {module} import {_imported_as(attribute, name)}")
        else:
            self._statements.append(f"{name} = {self._expression(name, value)}")

    def _expression(self, name: str, value: Any) -> str:
        """Return an expression that gives `value`, and define what it needs. `name` is for the error message."""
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

    def _copy_source(self, name: str, value: Any) -> None:
        """Copy the definition of a user's class or function, after those of the global names that it uses."""
        own_name = value.__name__
        if own_name.isidentifier() and own_name != name:
            self.define(own_name, value)
            self._statements.append(f"{name} = {own_name}")
            return
        lines, node = find_definition(value)
        text = _definition_text(name, node, lines)
        if any(line.startswith(_FUTURE_ANNOTATIONS) for line in lines):
            self._imports.add(_FUTURE_ANNOTATIONS)
        visible = visible_names(value)
        for used in global_names(text, node):
            if used in visible:
                self.define(used, visible[used])
        self._statements.append(text)
        if isinstance(node, ast.ClassDef):
            self._statements += _attribute_assignments(value, node)


def _is_same(first: Any, second: Any) -> bool:
    """Return whether the two are one object, or equal plain data."""
    if first is second:
        return True
    literal = _literal(first)
    return literal is not None and literal == _literal(second)


def _imported_as(own_name: str, name: str) -> str:
    return own_name if name == own_name else f"{own_name} as {name}"


def _definition_text(name: str, node: Definition, lines: list[str]) -> str:
    """Return a definition as a top-level statement. The user's layout and comments are kept where possible."""
    if isinstance(node, ast.Lambda):
        return f"{name} = {ast.unparse(node)}"
    text = textwrap.dedent("".join(lines[first_line(node) - 1 : node.end_lineno])).rstrip()
    if node.col_offset and '"""' in text:  # Dedenting has changed a string of several lines.
        return ast.unparse(node)
    return text


def _attribute_assignments(cls: type, node: ast.ClassDef) -> list[str]:
    """Return statements that give a class's plain attributes their present values, where its body may give others."""
    in_body = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            in_body[ast.unparse(target)] = ast.unparse(statement.value)
    present = {name: _literal(each) for name, each in vars(cls).items() if not name.startswith("_")}
    return [f"{cls.__name__}.{name} = {text}" for name, text in present.items() if text and in_body.get(name) != text]


def _literal(value: Any) -> str | None:
    """Return an expression for plain data, or None for anything else."""
    kind = type(value)
    if kind is float:
        return repr(value) if np.isfinite(value) else f"float({str(value)!r})"
    if value is None or kind in (bool, int, str, bytes, range):
        return repr(value)
    if kind not in (list, tuple, set, frozenset, dict):
        return None
    members = value.items() if kind is dict else value
    items = [_literal(each) or "" for each in members]
    if not all(items):
        return None
    if kind in (set, frozenset):
        items.sort()  # The order of a set changes from one process to the next.
    joined = ", ".join(items)
    if kind is list:
        return f"[{joined}]"
    if kind is tuple and items:
        return f"({joined},)"
    return f"{kind.__name__}([{joined}])"


def _is_installed(module: str) -> bool:
    """Return whether a worker can import the module, so that its objects need not be copied."""
    if module.partition(".")[0] in (*_OWN_PACKAGES, *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or file is None:
        return False
    return any(Path(file).is_relative_to(folder) for folder in _INSTALL_FOLDERS)


def _find_import(name: str, value: Any) -> tuple[str, str] | None:
    """Return an installed module that has `value`, and its name there. The shortest path is the likeliest to last."""
    path = str(getattr(value, "__module__", "")).split(".")
    modules = [".".join(path[:end]) for end in range(1, len(path) + 1)]
    if path[0] in _OWN_PACKAGES:
        modules = [*_PUBLIC_MODULES, *modules]
    for module in [*modules, builtins.__name__, "pydantic", "typing", "numpy", "torch"]:
        for attribute in (getattr(value, "__name__", name), name):
            if _is_installed(module) and getattr(sys.modules.get(module), attribute, None) is value:
                return module, attribute
    return None
