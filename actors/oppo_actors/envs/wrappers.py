"""Finding and applying the Gymnasium wrappers that the setting `env_wrappers` lists."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium

from oppo_actors.arguments import bind_arguments, storable_arguments
from oppo_actors.sources import Sources, names_file, split_reference
from oppo_actors.spelling import near_match

Wrapper = str | dict[str, dict[str, Any]]
"""An entry of `env_wrappers`: a wrapper's name, or a mapping from its name to its arguments."""

SHIPPED_MODULE = "oppo_dist.wrappers"
_SHIPPED_WRAPPERS = ("NoisyTV",)
_TRUSTED_MODULES = "gymnasium.wrappers", "minigrid.wrappers", SHIPPED_MODULE


def layers_of(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Yield the wrappers, the outermost first, and then the environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers_of(env.env)


def name_and_arguments(wrapper: Wrapper) -> tuple[str, Mapping[str, Any]]:
    return (wrapper, {}) if isinstance(wrapper, str) else next(iter(wrapper.items()))


def stored_wrappers(wrappers: Sequence[Wrapper], sources: Sources) -> list[Wrapper]:
    """Check the wrappers' arguments, and return the wrappers as a run stores them, with their full names."""
    stored: list[Wrapper] = []
    for name, given in map(name_and_arguments, wrappers):
        arguments = storable_arguments(_find(name, sources), given, _section(name), skip=1)
        name = full_name(name)
        stored.append({name: arguments} if arguments else name)
    return stored


def wrapped(env: gymnasium.Env, wrappers: Sequence[Wrapper], sources: Sources) -> gymnasium.Env:
    for name, given in map(name_and_arguments, wrappers):
        wrapper = _find(name, sources)
        env = wrapper(env, **bind_arguments(wrapper, given, _section(name), skip=1))
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"the wrapper {split_reference(name)[1]} returned {type(env).__name__}, and not a gymnasium.Env"
            )
    return env


def full_name(name: str) -> str:
    """Return a wrapper's name as a run stores it, with its module or its file."""
    return ":".join(_location_and_attribute(name))


def is_loaded_wrapper(name: str) -> bool:
    """Return whether `MODULE:Name` is a wrapper class that a stored run may name without being trusted.

    Its module must be imported already, or be Gymnasium's, MiniGrid's or our own.
    """
    module, attribute = _location_and_attribute(name)
    if module in _TRUSTED_MODULES:
        with suppress(ImportError):
            importlib.import_module(module)
    found = getattr(sys.modules.get(module), attribute, None)
    return isinstance(found, type) and issubclass(found, gymnasium.Wrapper)


def _location_and_attribute(name: str) -> tuple[str, str]:
    """Split `FILE.py:Name`, `MODULE:Name` or `MODULE.Name`. A bare name is one of our wrappers or of Gymnasium's."""
    if ":" in name:
        location, attribute = split_reference(name)
    else:
        location, _, attribute = name.rpartition(".")
    default_module = SHIPPED_MODULE if attribute in _SHIPPED_WRAPPERS else "gymnasium.wrappers"
    return location or default_module, attribute


def _section(name: str) -> str:
    """Return the prefix under which error messages show the wrapper's arguments."""
    return f"env_wrappers.{_location_and_attribute(name)[1]}"


def _find(name: str, sources: Sources) -> Callable[..., Any]:
    location, attribute = _location_and_attribute(name)
    if names_file(name):
        return sources[location].find(attribute, callable, "wrapper")
    if name.lower().endswith(".py") or not all(part.isidentifier() for part in location.split(".")):
        raise ValueError(f"cannot find the wrapper {name}: give it as FILE.py:Name or MODULE:Name")
    try:
        module = importlib.import_module(location)
    except ImportError as error:
        raise ValueError(f"cannot find the wrapper {name}: {error}") from error
    wrapper = getattr(module, attribute, None)
    if not callable(wrapper):
        nearest = near_match(attribute, [*dir(module), *_SHIPPED_WRAPPERS])
        hint = f"; the nearest is {nearest}" if nearest else ""
        raise ValueError(f"{location} has no wrapper named {attribute!r}{hint}")
    return wrapper
