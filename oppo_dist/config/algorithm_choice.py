"""The learner that a config names, and the arguments that its constructor takes."""

from typing import Any

from oppo_actors.arguments import storable_arguments
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import FAMILIES
from oppo_actors.fields import Flat
from oppo_actors.sources import Sources
from oppo_dist.config.keys import nest, setting_fields
from oppo_dist.config.placement import Budget, Placement
from oppo_dist.config.references import ALGO_FILE
from oppo_dist.config.values import as_input_error, read_value
from oppo_dist.errors import InputError
from oppo_learners.algorithm import Algorithm
from oppo_learners.class_algorithm import FileAlgorithm, describe_file
from oppo_learners.registry import algorithms

# The keys that say what is played, and where, for how long and from which start.
_NOT_A_LEARNERS = {
    "algo",
    "env",
    "env_wrappers",
    "levels",
    "pictures",
    "missions",
    "action_masks",
    "seed",
    *Placement.model_fields,
    *Budget.model_fields,
}
_FAMILY_SECTIONS = {family.kind for family in FAMILIES}


def choose_algorithm(given: Flat, sources: Sources) -> Algorithm[Any]:
    """Return the description of the learner. A user's file is executed."""
    name = given.get("algo", setting_fields()["algo"].default)
    if ALGO_FILE not in sources:
        return algorithms()[name]
    with as_input_error():
        algorithm = describe_file(name, sources, list(algorithms().values()))
    cls = algorithm.learner_class()
    if cls.__abstractmethods__:
        raise InputError(f"{cls.__name__} must define {' and '.join(sorted(cls.__abstractmethods__))}")
    return algorithm


def check_actions(algorithm: Algorithm[Any], envs: EnvFactory) -> None:
    """Refuse a learner that has a value for each action, unless the actions can be listed."""
    actions = envs.info.actions
    if algorithm.is_value_based and not isinstance(actions, DiscreteActions):
        raise InputError(
            f"{algorithm.title} learns a value for each action, so it needs Discrete actions, and {envs.label} has "
            f"{actions}; use algo oppo or ppo, or a wrapper in env_wrappers that makes the actions Discrete"
        )


def algorithm_settings(algorithm: Algorithm[Any], given: Flat, env: EnvInfo) -> Flat:
    """Check what a user's learner states about itself, and return the `algo_kwargs.*` as a run stores them."""
    if not isinstance(algorithm, FileAlgorithm):
        return {}
    with as_input_error():
        _check_defaults(algorithm, env)
        cls = algorithm.learner_class()
        arguments = storable_arguments(cls, nest(given).get("algo_kwargs", {}), "algo_kwargs", skip=1)
    return {f"algo_kwargs.{name}": value for name, value in arguments.items()}


def typed_defaults(algorithm: Algorithm[Any], defaults: Flat) -> Flat:
    """Return a learner's defaults as the types of their settings. A user may have written `"10k"` or `1e4`."""
    if not isinstance(algorithm, FileAlgorithm):
        return defaults
    return {key: read_value(key, value) if key in setting_fields() else value for key, value in defaults.items()}


def _check_defaults(algorithm: FileAlgorithm, env: EnvInfo) -> None:
    sections_of_others = {key for other in algorithms().values() for key in other.own_keys} - set(algorithm.uses)
    for key, value in algorithm.stated_defaults(env).items():
        section = key.partition(".")[0]
        try:
            if section == "algo_kwargs":
                raise InputError(f"give the default of {key} in the constructor")
            if key in _NOT_A_LEARNERS or section.endswith("_kwargs") or section in _FAMILY_SECTIONS:
                raise InputError(f"{key} is not a learner's to set")
            if key != "bonus.name" or value is not None:
                read_value(key, value)
            if {key, f"{section}."} & sections_of_others:
                raise InputError(f"{key} is a setting that it does not use")
            if key in ("network", "bonus.name") and ":" in str(value):
                raise InputError(f"{key} can only be a built-in one")
        except InputError as error:
            raise InputError(f"in {algorithm.title}.defaults, {error}") from None
