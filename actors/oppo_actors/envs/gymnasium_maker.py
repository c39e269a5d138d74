"""Making a Gymnasium environment from a run's `env`, `env_kwargs` and `env_wrappers`."""

import copy
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from oppo_actors.arguments import bind_arguments, storable_arguments
from oppo_actors.envs import minigrid, mujoco
from oppo_actors.envs.recipe import Construction
from oppo_actors.envs.rendering import RGB_ARRAY
from oppo_actors.envs.time_limits import TIME_LIMIT
from oppo_actors.envs.wrappers import name_and_arguments, stored_wrappers, wrapped
from oppo_actors.sources import Source, Sources, names_file, split_reference

INDEX_ARGUMENT = "oppo_env_index"
"""If a spec has this key among its `kwargs`, each environment gets its index in the run as that argument."""

LOADING_ERRORS = gymnasium.error.Error, ImportError, AttributeError, ValueError
"""What Gymnasium may raise when it loads an entry point."""


class _Call(NamedTuple):
    """How `gymnasium.make` is to call an environment's creator."""

    spec: EnvSpec  # With the time limit that `env_kwargs` gives, if Gymnasium is the one to apply it.
    creator: Callable[..., Any]
    kwargs: dict[str, Any]  # The rest of `env_kwargs`, which are for the creator.


class GymnasiumMaker:
    """Makes copies of one environment, with its arguments and its wrappers.

    It holds an id's spec or the text of a user's file, so an actor can make an environment that only the driver knows.
    """

    def __init__(
        self, name: str, settings: Mapping[str, Any], sources: Sources, find_spec: Callable[[str], EnvSpec]
    ) -> None:
        """`name` is `FILE.py:Name`, or else a name that `find_spec` looks up. `settings` are the run's, nested."""
        file, self._name_in_file = split_reference(name)
        self._name = name
        self._sources = sources
        self._renders = False
        self._source = sources[file] if names_file(name) else None
        self._registered_spec = None if self._source else find_spec(name)
        self.label = f"{self._source.file_name}:{self._name_in_file}" if self._source else name
        self.wrappers = stored_wrappers(settings.get("env_wrappers", []), sources)

        given = settings.get("env_kwargs", {})
        call = self._call_with(given)
        self.is_numbered = INDEX_ARGUMENT in call.spec.kwargs
        self.kwargs: dict[str, Any] = {}
        """The setting `env_kwargs`, as a run stores it."""
        if call.kwargs or self._source:
            self.kwargs = storable_arguments(call.creator, call.kwargs, "env_kwargs", preset=call.spec.kwargs)
        if TIME_LIMIT in given:
            self.kwargs.setdefault(TIME_LIMIT, call.spec.max_episode_steps)

    @property
    def has_own_time_limit_argument(self) -> bool:
        """Whether the environment takes `max_episode_steps` itself, and so Gymnasium does not apply it."""
        return _takes_time_limit(self._call_with(self.kwargs).creator)

    def make(self, index: int) -> gymnasium.Env:
        return self.wrap(self.make_without_wrappers(index))

    def make_without_wrappers(self, index: int) -> gymnasium.Env:
        """Return what `gymnasium.make` gives, which has Gymnasium's own wrappers but not those of `env_wrappers`."""
        call = self._call_with(self.kwargs)
        kwargs = dict(call.spec.kwargs)
        if call.kwargs:
            kwargs |= bind_arguments(call.creator, call.kwargs, "env_kwargs", preset=call.spec.kwargs)
        if self.is_numbered:
            kwargs[INDEX_ARGUMENT] = index
        if self._renders and _takes_render_mode(call.creator):
            kwargs["render_mode"] = RGB_ARRAY
        mujoco.log_warnings()
        env = gymnasium.make(replace(call.spec, kwargs=kwargs), disable_env_checker=True)
        mujoco.remove_model_file(env)
        if self._renders and env.render_mode != RGB_ARRAY:
            env.unwrapped.render_mode = RGB_ARRAY
        return env

    def rendering(self) -> Self:
        """Return a maker of the same environment with the `render_mode` that gives pictures."""
        other = copy.copy(self)
        other._renders = True
        return other

    def wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        with closed_on_error(env):
            return wrapped(env, self.wrappers, self._sources)

    def construction(self, note: str | None) -> Construction:
        """Return how to make the same environment without oppo-dist."""
        call = self._call_with(self.kwargs)
        is_registered = self._source is None and call.spec.id in gymnasium.registry
        wrappers = map(name_and_arguments, self.wrappers)
        return Construction(
            id=self._name if is_registered else None,
            entry_point=self._name if self._source else _entry_point_name(call.spec),
            registered_kwargs=call.spec.kwargs,
            kwargs=call.kwargs,
            max_episode_steps=call.spec.max_episode_steps,
            wrappers=[{"name": name, "kwargs": dict(arguments)} for name, arguments in wrappers],
            note=note,
        )

    def _call_with(self, env_kwargs: Mapping[str, Any]) -> _Call:
        spec = self._registered_spec or _spec_in_file(self._source, self._name_in_file)
        try:
            creator = _creator(spec)
        except LOADING_ERRORS as error:
            raise ValueError(f"cannot make {self.label}: {error}") from error
        kwargs = dict(env_kwargs)
        if TIME_LIMIT in kwargs and not _takes_time_limit(creator):
            limit = bind_arguments(_checked_time_limit, {TIME_LIMIT: kwargs.pop(TIME_LIMIT)}, "env_kwargs")
            spec = replace(spec, max_episode_steps=_checked_time_limit(**limit))
        return _Call(spec, creator, kwargs)


def find_spec(name: str) -> EnvSpec:
    """Return the spec of an id. For `MODULE:ID`, the module is imported first, so that it can register the id."""
    module, id_ = split_reference(name)
    if module and not all(part.isidentifier() for part in module.split(".")):
        raise ValueError(f"cannot find {name}: give an importable module as MODULE:ID, or a file as FILE.py:Name")
    try:
        minigrid.register_for(id_)
        if module:
            importlib.import_module(module)
        mujoco.register_for(id_)
        return gymnasium.spec(id_)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"cannot find {name}: {error}") from error


def default_kwargs(spec: EnvSpec) -> dict[str, Any]:
    """Return the arguments that a spec's environment gets if the user gives none, with its time limit."""
    parameters = inspect.signature(_creator(spec)).parameters.values()
    of_creator = {each.name: each.default for each in parameters if each.default is not each.empty}
    return {TIME_LIMIT: spec.max_episode_steps} | of_creator | spec.kwargs


@contextmanager
def closed_on_error(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    try:
        yield env
    except BaseException:
        env.close()
        raise


@cache
def _spec_in_file(source: Source, name: str) -> EnvSpec:
    """Return a spec for a class or a function of a user's file, or for an id that the file registers."""
    namespace = source.execute()
    if name in namespace or name not in gymnasium.registry:
        return EnvSpec(name if name.isidentifier() else "Env", source.find(name, _makes_env, "environment"))
    spec = gymnasium.registry[name]
    if not isinstance(spec.entry_point, str):
        return spec
    # Gymnasium could not import an entry point that lies in the file, because the file is no module.
    _, creator_name = split_reference(spec.entry_point)
    return replace(spec, entry_point=namespace.get(creator_name) or spec.entry_point)


def _creator(spec: EnvSpec) -> Callable[..., Any]:
    return spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point or "")


def _entry_point_name(spec: EnvSpec) -> str:
    entry_point = spec.entry_point
    if isinstance(entry_point, str):
        return entry_point
    return f"{entry_point.__module__}:{getattr(entry_point, '__qualname__', '')}"


def _takes_time_limit(creator: Callable[..., Any]) -> bool:
    return TIME_LIMIT in inspect.signature(creator).parameters


def _takes_render_mode(creator: Callable[..., Any]) -> bool:
    parameters = inspect.signature(creator).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)


def _makes_env(value: Any) -> bool:
    return hasattr(value, "step") if isinstance(value, type) else callable(value)


def _checked_time_limit(max_episode_steps: int | None) -> int | None:
    """Return a valid limit. The signature also tells the parser of arguments what type the setting has."""
    if max_episode_steps is not None and not (type(max_episode_steps) is int and max_episode_steps > 0):
        raise ValueError(f"env_kwargs.{TIME_LIMIT} cannot be {max_episode_steps!r}: should be a whole number above 0")
    return max_episode_steps
