"""Describes a learner that is a single class, from what that class states about itself.

The class is imported, or its file executed, only when something is asked that reading a stored run never asks.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.errors import BrokenRule
from oppo_actors.fields import Flat
from oppo_actors.sources import NO_SOURCES, Sources, split_reference
from oppo_learners.algorithm import Algorithm
from oppo_learners.encoders.registry import NETWORKS
from oppo_learners.replay.sizes import ReplaySize
from oppo_learners.settings import Experiment

if TYPE_CHECKING:
    from oppo_learners.learner import Learner
    from oppo_learners.measuring import LearnerSizes

_MODALITIES = "images", "grids", "vectors"


class ClassAlgorithm(Algorithm[Any]):
    """A built-in learner that is one class. Its settings are the section of `experiment_type` that has its name."""

    networks = tuple(name for name, spec in NETWORKS.items() if not spec.is_actor_critic)

    def __init__(
        self, name: str, title: str, class_path: str, experiment_type: type[Experiment], summary: str = ""
    ) -> None:
        self.name = name
        self.title = title
        self.summary = summary
        self.class_path = class_path
        self.experiment_type = experiment_type
        self._env: EnvInfo | None = None
        self._sources = NO_SOURCES

    def for_run(self, env: EnvInfo, sources: Sources) -> Self:
        bound = copy.copy(self)
        bound._env = env
        bound._sources = sources
        return bound

    @property
    def own_keys(self) -> tuple[str, ...]:
        return (f"{self.name}.",)

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.own_keys, *self.learner_class().uses)

    @property
    def smoke_test(self) -> Flat:  # type: ignore[override]
        return self.learner_class().smoke_test

    @property
    def is_value_based(self) -> bool:  # type: ignore[override]
        return self.learner_class().is_value_based

    def defaults(self, envs: EnvFactory, given: Flat) -> Flat:
        stated = self.stated_defaults(envs.info)
        return {key: value for key, value in stated.items() if not key.startswith("bonus.")}

    def default_bonus(self, env: EnvInfo) -> str:
        return self.stated_defaults(env).get("bonus.name") or "none"

    def bonus_defaults(self, values: Flat, env: EnvInfo, is_count: bool, tuned: Flat) -> Flat:
        usual: Flat = {"bonus.scaling": "none" if is_count else "return", "bonus.beta": 0.1, "bonus.epochs": 1}
        usual["bonus.max_novelty"] = 1.0 if is_count else None
        return usual | self._stated_bonus_defaults(values, env, is_count) | tuned

    def unused_settings(self, values: Flat) -> dict[str, str]:
        unused = {}
        if values["bonus.scaling"] != "return" and "bonus.gamma" not in self.uses:
            unused["bonus.gamma"] = "bonus.scaling is not return"
        if "rnn" in self.uses and values["rnn"] == "none":
            unused["rnn_width"] = "rnn is none"
        return unused | self.learner_class().unused_settings(values)

    def check_can_learn(self, experiment: Experiment) -> None:
        self.learner_class().check(experiment)

    def batch_size(self, experiment: Experiment) -> int:
        return self.sizes(experiment).replay_batch_size or self.learner_class().batch_size(experiment)

    def replay_size(self, experiment: Experiment, env: EnvInfo) -> ReplaySize:
        replay = self.sizes(experiment).replay
        return replay._replace(setting=self._capacity_key(experiment, replay.capacity))

    def sizes(self, experiment: Experiment) -> "LearnerSizes":
        from oppo_learners.measuring import measure_learner

        assert self._env is not None, "call for_run first"
        return measure_learner(self.learner_class(), experiment, self._env, self._sources)

    def stated_defaults(self, env: EnvInfo) -> Flat:
        """Return the `defaults` of the class and of its bases, for this environment, with dotted keys."""
        values: Flat = {}
        learner_class = self.learner_class()
        for cls in reversed(self._stating_classes()):
            if "defaults" not in vars(cls):
                continue
            stated = vars(cls)["defaults"]
            if isinstance(stated, classmethod | staticmethod):
                stated = stated.__get__(None, learner_class)(env)
            if not isinstance(stated, Mapping):
                raise ValueError(f"{cls.__name__}.defaults should be a dict, or a class method that returns one")
            values |= _dotted({key: value for key, value in stated.items() if key not in _MODALITIES})
            values |= _dotted(stated.get(env.modality, {}))
        return values

    def _stating_classes(self) -> Sequence[type]:
        return self.learner_class().__mro__

    def _stated_bonus_defaults(self, values: Flat, env: EnvInfo, is_count: bool) -> Flat:
        stated = self.stated_defaults(env)
        of_bonus = {key: value for key, value in stated.items() if key.startswith("bonus.") and key != "bonus.name"}
        return of_bonus | self.learner_class().bonus_defaults(values, env, is_count)

    def _capacity_key(self, experiment: Experiment, capacity: int) -> str:
        """Return the setting from which the replay's capacity seems to come, for a message."""
        settings = _dotted(experiment.model_dump(include={"algo_kwargs", self.family}))
        keys = [key for key, value in settings.items() if value == capacity]
        return min(keys, key=lambda key: "capacity" not in key, default="the capacity in add_replay")


class FileAlgorithm(ClassAlgorithm):
    """A learner in a user's file. `name` is its stored reference, such as `algo.py:PerState`.

    `base` describes the built-in learner that it derives from, if any. A stored run that is only read has no
    `sources`. Its learner may also be a built-in one of another release, which this one cannot build.
    """

    def __init__(self, name: str, sources: Sources = NO_SOURCES, base: Algorithm[Any] | None = None) -> None:
        _, class_name = split_reference(name)
        super().__init__(name, class_name, "", Experiment if base is None else base.experiment_type)
        self._sources = sources
        self._base = base

    @property
    def family(self) -> str:
        return self.name if self._base is None else self._base.name

    @property
    def own_keys(self) -> tuple[str, ...]:
        keys = () if self._base is None else self._base.own_keys
        return ("algo_kwargs.", *keys)

    def exploration(self, settings: Flat) -> list[str]:
        return [] if self._base is None else self._base.exploration(settings)

    def learner_class(self, sources: Sources = NO_SOURCES) -> "type[Learner[Any]]":
        from oppo_learners.learner import is_learner_class

        file, class_name = split_reference(self.name)
        if not file:
            raise BrokenRule(f"the run's learner, {self.name}, is not in this release of oppo-dist")
        source = sources.get(file) or self._sources[file]
        return source.find(class_name, is_learner_class, "Learner")


class VariantAlgorithm(FileAlgorithm):
    """A user's subclass of a built-in learner that has a description of its own. It has that one's traits."""

    _base: Algorithm[Any]

    def __init__(self, name: str, sources: Sources, base: Algorithm[Any]) -> None:
        super().__init__(name, sources, base)
        self.networks = base.networks
        self.network_settings = base.network_settings
        self.has_value_heads = base.has_value_heads
        self.value_settings = base.value_settings

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        stated = [key for cls in self._stating_classes() for key in vars(cls).get("uses", ())]
        return (*self.own_keys, *stated)

    @property
    def smoke_test(self) -> Flat:  # type: ignore[override]
        return self._base.smoke_test | self.learner_class().smoke_test

    def defaults(self, envs: EnvFactory, given: Flat) -> Flat:
        stated = super().defaults(envs, given)
        return self._base.defaults(envs, stated | given) | stated

    def default_bonus(self, env: EnvInfo) -> str:
        is_stated = "bonus.name" in self.stated_defaults(env)
        return super().default_bonus(env) if is_stated else self._base.default_bonus(env)

    def bonus_defaults(self, values: Flat, env: EnvInfo, is_count: bool, tuned: Flat) -> Flat:
        # The base's defaults for a bonus may include keys of its own section, such as `oppo.beta`.
        stated = {key: value for key, value in self.stated_defaults(env).items() if key != "bonus.name"}
        of_base = self._base.bonus_defaults(values, env, is_count, tuned)
        restated = {key: value for key, value in stated.items() if key in of_base}
        return of_base | restated | self._stated_bonus_defaults(values, env, is_count)

    def unused_settings(self, values: Flat) -> dict[str, str]:
        stated = set(self.uses) - set(self.own_keys)
        of_base = {key: reason for key, reason in self._base.unused_settings(values).items() if key not in stated}
        return of_base | self.learner_class().unused_settings(values)

    def check_can_learn(self, experiment: Experiment) -> None:
        self._base.check(experiment)
        self._base.check_can_learn(experiment)
        super().check_can_learn(experiment)

    def batch_size(self, experiment: Experiment) -> int:
        return self._base.batch_size(experiment)

    def replay_size(self, experiment: Experiment, env: EnvInfo) -> ReplaySize:
        measured = super().replay_size(experiment, env)
        return measured if measured.capacity else self._base.replay_size(experiment, env)

    def inherited_network(
        self, parent: Arrays, fresh: Arrays, carried_heads: Sequence[bool], parent_experiment: Experiment
    ) -> Arrays:
        return self._base.inherited_network(parent, fresh, carried_heads, parent_experiment)

    def _stating_classes(self) -> Sequence[type]:
        """Return the user's classes. The built-in ones among the bases are spoken for by their description."""
        built_in = self._base.learner_class().__mro__
        return [cls for cls in self.learner_class().__mro__ if cls not in built_in]


def describe_file(name: str, sources: Sources, built_in: Sequence[Algorithm[Any]]) -> FileAlgorithm:
    """Execute a user's file, and return the description of the learner that `name` refers to."""
    by_path = {algorithm.class_path: algorithm for algorithm in built_in}
    paths = [f"{cls.__module__}:{cls.__qualname__}" for cls in FileAlgorithm(name, sources).learner_class().__mro__]
    base = next((by_path[path] for path in paths if path in by_path), None)
    if base is None or isinstance(base, ClassAlgorithm):
        return FileAlgorithm(name, sources, base)
    return VariantAlgorithm(name, sources, base)


def _dotted(settings: Mapping[str, Any]) -> Flat:
    """Return settings with a dotted key for each entry of a section. `bonus: NAME` stands for `bonus.name`."""
    flat: Flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in key:
            flat |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            flat["bonus.name" if key == "bonus" else key] = value
    return flat
