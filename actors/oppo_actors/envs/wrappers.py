"""This module finds and applies the wrappers of `env_wrappers`. Each is a name, or a name mapped to its arguments."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium

from oppo_actors.arguments import fitted, storable
from oppo_actors.sources import Sources, names_file, split
from oppo_actors.spelling import near_match

Wrapper = str | dict[str, dict[str, Any]]

_OWN_MODULES = "gymnasium.wrappers", "minigrid.wrappers"


def name_and_arguments(wrapper: Wrapper) -> tuple[str, Mapping[str, Any]]:
    return (wrapper, {}) if isinstance(wrapper, str) else next(iter(wrapper.items()))


def stored_wrappers(wrappers: Sequence[Wrapper], sources: Sources) -> list[Wrapper]:
    """Return the wrappers with their arguments checked, in one spelling however they were given."""
    stored: list[Wrapper] = []
    for name, given in map(name_and_arguments, wrappers):
        arguments = storable(_find(name, sources), given, _section(name), skip=1)
        name = full_name(name)
        stored.append({name: arguments} if arguments else name)
    return stored


def wrapped(env: gymnasium.Env, wrappers: Sequence[Wrapper], sources: Sources) -> gymnasium.Env:
    for name, given in map(name_and_arguments, wrappers):
        wrapper = _find(name, sources)
        env = wrapper(env, **fitted(wrapper, given, _section(name), skip=1))
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"the wrapper {split(name)[1]} returned {type(env).__name__}, and not a gymnasium.Env")
    return env


def full_name(name: str) -> str:
    """Return a wrapper's name as a run stores it, with its module or its file."""
    return ":".join(_halves(name))


def is_loaded_wrapper(name: str) -> bool:
    """Return whether `MODULE:Name` is a wrapper class that a stored run may name without being trusted.

    Its module must be imported already, or be Gymnasium's or MiniGrid's own.
    """
    module, attribute = _halves(name)
    if module in _OWN_MODULES:
        with suppress(ImportError):
            importlib.import_module(module)
    found = getattr(sys.modules.get(module), attribute, None)
    return isinstance(found, type) and issubclass(found, gymnasium.Wrapper)


def _halves(name: str) -> tuple[str, str]:
    """Return the file or the module, and the name in it. A bare name is one of Gymnasium's own wrappers."""
    where, attribute = split(name) if ":" in name else name.rpartition(".")[::2]
    return where or "gymnasium.wrappers", attribute


def _section(name: str) -> str:
    return f"env_wrappers.{_halves(name)[1]}"


def _find(name: str, sources: Sources) -> Callable[..., Any]:
    where, attribute = _halves(name)
    if names_file(name):
        return sources[where].find(attribute, callable, "wrapper")
    if name.lower().endswith(".py") or not all(part.isidentifier() for part in where.split(".")):
        raise ValueError(f"cannot find the wrapper {name}: give it as FILE.py:Name or MODULE:Name")
    try:
        module = importlib.import_module(where)
    except ImportError as error:
        raise ValueError(f"cannot find the wrapper {name}: {error}") from error
    if not callable(wrapper := getattr(module, attribute, None)):
        match = near_match(attribute, dir(module))
        raise ValueError(f"{where} has no wrapper named {attribute!r}" + (f"; the nearest is {match}" if match else ""))
    return wrapper
