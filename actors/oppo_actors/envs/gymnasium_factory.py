"""This family has every Gymnasium environment: a registered id, or a class or a function in a user's file."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import EnumMeta
from functools import cache
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from oppo_actors.arguments import fitted, storable
from oppo_actors.envs import minigrid
from oppo_actors.envs.base import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.gymnasium_env import GymnasiumEnv, layers_of
from oppo_actors.envs.observations import Leaf, Reader, Recipe, format_1_pictures, leaves_of, usual_pictures
from oppo_actors.envs.score_ranges import known_range
from oppo_actors.envs.wrappers import name_and_arguments, stored_wrappers, wrapped
from oppo_actors.fields import Flat
from oppo_actors.sources import NO_SOURCES, Source, Sources, describe_error, names_file, split

INDEX_ARGUMENT = "oppo_env_index"
"""A Gymnasium spec that has this among its `kwargs` is given, in it, the environment's index in the run."""
TIME_LIMIT = "max_episode_steps"
"""Gymnasium applies this argument, unless the environment has its own of that name."""


class GymnasiumFactory(EnvFactory):
    """This holds an id's spec or a file's text, so that actors can make what only the driver knows."""

    kind, title = "gymnasium", "a Gymnasium id"

    max_evaluation_steps = 27_000  # Atari's limit. Some environments have none, and an agent could stay for ever.
    is_one_hot = False

    def __init__(self, name: str, settings: Mapping[str, Any], sources: Sources = NO_SOURCES) -> None:
        super().__init__(name, settings, sources)
        self._sources, self._source = sources, sources[split(name)[0]] if names_file(name) else None
        self.label = f"{self._source.file_name}:{split(name)[1]}" if self._source else name
        self._registered = None if self._source else self._find_spec(name)
        self._wrappers = stored_wrappers(settings.get("env_wrappers", []), sources)
        spec, creator, given = self._split_arguments(settings.get("env_kwargs", {}))
        self._kwargs = storable(creator, given, "env_kwargs", preset=spec.kwargs) if given or self._source else {}
        if TIME_LIMIT in settings.get("env_kwargs", {}):
            self._kwargs.setdefault(TIME_LIMIT, spec.max_episode_steps)
        self.is_numbered = INDEX_ARGUMENT in spec.kwargs
        try:
            probe = self._gymnasium_env(0)
        except Exception as error:
            raise ValueError(f"cannot make {self.label}: {describe_error(error)}") from error
        try:
            self._inspect(probe, settings)
        finally:
            probe.close()

    @classmethod
    def default_arguments(cls, name: str) -> Flat:
        if ":" in name:
            return {}
        try:
            spec = cls._find_spec(name)
            parameters = inspect.signature(_creator(spec)).parameters.values()
        except (gymnasium.error.Error, ImportError, AttributeError, ValueError):
            return {}
        own = {each.name: each.default for each in parameters if each.default is not each.empty}
        defaults = {TIME_LIMIT: spec.max_episode_steps} | own | spec.kwargs
        return {f"env_kwargs.{argument}": value for argument, value in defaults.items()}

    @classmethod
    def score_range(cls, name: str, settings: Flat) -> tuple[float, float] | None:
        return known_range(name, settings)

    def stored_settings(self) -> Flat:
        kwargs = {f"env_kwargs.{name}": value for name, value in self._kwargs.items()}
        return kwargs | {"env_wrappers": self._wrappers, "pictures": self._pictures}

    def unused_settings(self) -> dict[str, str]:
        return {} if self._holds_pictures else {"pictures": f"the observations of {self.label} hold no picture"}

    def unsupported_settings(self) -> dict[str, str]:
        return {}

    def check(self) -> str | None:
        from oppo_actors.envs.check import irreproducibility  # It loads torch.

        if (cause := irreproducibility(lambda: self._make(0), self.info.num_actions)) is None:
            return None
        return (
            f"{self.label} cannot be reproduced from its seed and its actions: {cause}. So one seed may give different "
            f"results, and a resumed run begins new episodes. {self._advice}"
        )

    def recipe(self) -> Recipe:
        spec, _, given = self._split_arguments(self._kwargs)
        entry = spec.entry_point
        if self._source or not isinstance(entry, str):
            entry = self.name if self._source else f"{entry.__module__}:{getattr(entry, '__qualname__', '')}"
        is_registered = self._source is None and spec.id in gymnasium.registry
        wrappers = [{"name": name, "kwargs": dict(each)} for name, each in map(name_and_arguments, self._wrappers)]
        environment = {
            "id": self.name if is_registered else None,
            "entry_point": entry,
            "registered_kwargs": spec.kwargs,
            "kwargs": given,
            "max_episode_steps": spec.max_episode_steps,
            "wrappers": wrappers,
        }
        with self._gymnasium_env(0) as env:
            assert isinstance(env.action_space, spaces.Discrete)
            return Recipe(environment, self._reader.operations(), _action_meanings(env), int(env.action_space.start))

    def _make(self, index: int) -> GymnasiumEnv:
        return self._env_type(self._gymnasium_env(index), self.label, self._reader)

    @classmethod
    def _find_spec(cls, name: str) -> EnvSpec:
        return find_spec(name)

    def _gymnasium_env(self, index: int) -> gymnasium.Env:
        spec, creator, given = self._split_arguments(self._kwargs)
        kwargs = spec.kwargs | (fitted(creator, given, "env_kwargs", preset=spec.kwargs) if given else {})
        kwargs |= {INDEX_ARGUMENT: index} if self.is_numbered else {}
        env = gymnasium.make(replace(spec, kwargs=kwargs), disable_env_checker=True)
        return wrapped(env, self._wrappers, self._sources)

    def _split_arguments(self, kwargs: Mapping[str, Any]) -> tuple[EnvSpec, Callable[..., Any], dict[str, Any]]:
        """Return the spec with any time limit that `kwargs` gives, what it calls, and the arguments for that."""
        spec = self._registered or _spec_in_file(self._source, split(self.name)[1])
        try:
            creator = _creator(spec)
        except (gymnasium.error.Error, ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"cannot make {self.label}: {error}") from error
        given = dict(kwargs)
        if TIME_LIMIT in given and TIME_LIMIT not in inspect.signature(creator).parameters:
            limit = fitted(_time_limit, {TIME_LIMIT: given.pop(TIME_LIMIT)}, "env_kwargs")
            spec = replace(spec, max_episode_steps=_time_limit(**limit))
        return spec, creator, given

    def _inspect(self, env: gymnasium.Env, settings: Mapping[str, Any]) -> None:
        for attribute in "observation_space", "action_space":
            if not isinstance(getattr(env, attribute, None), spaces.Space):
                raise ValueError(f"{self.label} needs an {attribute} from gymnasium.spaces")
        if not isinstance(actions := env.action_space, spaces.Discrete):
            raise ValueError(f"{self.label} has actions {actions}, and only discrete actions are supported")
        leaves: list[Leaf] = list(leaves_of(env.observation_space))
        self._env_type, left_out = GymnasiumEnv, list[str]()
        if minigrid.is_minigrid(env):
            self._env_type, (leaves, left_out) = minigrid.MiniGridEnv, minigrid.seen_leaves(env, leaves)
        if not leaves:
            raise ValueError(f"{self.label} has observations {env.observation_space}, which hold nothing")
        self._holds_pictures = any(leaf.axes for leaf in leaves)
        self._pictures = settings.get("pictures", usual_pictures(leaves) if self._holds_pictures else None)
        pictures = (self._holds_pictures and self._pictures) or format_1_pictures(leaves)
        info = EnvInfo(self.kind, (), "", int(actions.n), is_one_hot=self.is_one_hot and not self._wrappers)
        self._reader = Reader(self.label, leaves, pictures, info)
        self.info = self._reader.info
        self.reading = f"{self._reader}{f'; left out: {names}' if (names := ', '.join(left_out)) else ''}"
        self.has_pictures = self._env_type is not GymnasiumEnv or self.info.has_images
        self.has_small_rewards = self.is_one_hot or self._env_type is not GymnasiumEnv
        self._advice = "Draw only from self.np_random, call super().reset(seed=seed), and keep no state across episodes"
        if any(type(layer).__name__ == "NormalizeObservation" for layer in layers_of(env)):
            self._advice = (
                "NormalizeObservation's statistics are in no checkpoint, so eval would be wrong too: remove that "
                "wrapper, and set normalize_observations=true"
            )


def find_spec(name: str) -> EnvSpec:
    module, id_ = split(name)
    if module and not all(part.isidentifier() for part in module.split(".")):
        raise ValueError(f"cannot find {name}: give an importable module as MODULE:ID, or a file as FILE.py:Name")
    try:
        minigrid.register_for(id_)
        if module:
            importlib.import_module(module)
        return gymnasium.spec(id_)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"cannot find {name}: {error}") from error


@cache
def _spec_in_file(source: Source, name: str) -> EnvSpec:
    """Return a spec for a class or a function of the file, or for an id that the file registers."""
    namespace = source.execute()
    if name in namespace or name not in gymnasium.registry:
        return EnvSpec(name if name.isidentifier() else "Env", source.find(name, _makes_env, "environment"))
    spec = gymnasium.registry[name]
    own = namespace.get(split(spec.entry_point)[1]) if isinstance(spec.entry_point, str) else None
    return replace(spec, entry_point=own or spec.entry_point)  # The file is no module that could be imported.


def _creator(spec: EnvSpec) -> Callable[..., Any]:
    return spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point or "")


def _action_meanings(env: gymnasium.Env) -> list[str]:
    """Return the actions' names, if the environment has them as ALE or MiniGrid does, and no wrapper may remap them."""
    task: Any = env.unwrapped
    for layer in list(layers_of(env))[:-1]:
        steps_with = type(layer).step.__module__  # These packages remap actions only in an `ActionWrapper`.
        if isinstance(layer, gymnasium.ActionWrapper) or not steps_with.startswith(("gymnasium.", "minigrid.")):
            return []
    if hasattr(task, "get_action_meanings"):
        names = [str(name) for name in task.get_action_meanings()]
    elif minigrid.is_minigrid(env) and isinstance(task.actions, EnumMeta):
        members: Any = task.actions
        names = [action.name for action in sorted(members)][: task.action_space.n]  # Some tasks allow only the first.
    else:
        return []
    return names if env.action_space == spaces.Discrete(len(names)) else []


def _makes_env(value: Any) -> bool:
    return hasattr(value, "step") if isinstance(value, type) else callable(value)


def _time_limit(max_episode_steps: int | None) -> int | None:
    if max_episode_steps is not None and not (type(max_episode_steps) is int and max_episode_steps > 0):
        raise ValueError(f"env_kwargs.{TIME_LIMIT} cannot be {max_episode_steps!r}: should be a whole number above 0")
    return max_episode_steps
