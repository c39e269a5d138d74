"""The experiment within a run's settings, and how two experiments differ. Nothing here executes a user's file."""

import json
import reprlib
import textwrap
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.config.keys import flatten, holds_arguments, in_open_section, is_known_key, nest, setting_fields
from oppo_dist.config.placement import Placement
from oppo_dist.config.references import EVAL_ENVS, checksum_prefix
from oppo_dist.config.values import as_input_error, guess_type
from oppo_learners.algorithm import Algorithm
from oppo_learners.class_algorithm import FileAlgorithm
from oppo_learners.experiment import build_experiment
from oppo_learners.registry import algorithms
from oppo_learners.settings import Experiment

_ABSENT = "(not given)"
_OF_HELD_OUT_FILES = checksum_prefix(EVAL_ENVS)  # These checksums belong to the placement, as `eval_envs` does.


def experiment_settings(settings: Flat) -> Flat:
    """Return the settings that say what is computed, so all but the placement and the budget."""
    return {key: value for key, value in settings.items() if _is_of_experiment(key)}


def _is_of_experiment(key: str) -> bool:
    return key != "frames" and key not in Placement.model_fields and not key.startswith(_OF_HELD_OUT_FILES)


def experiment_of(settings: Flat, algorithm: Algorithm[Any] | None = None) -> Experiment:
    """Build the experiment from resolved settings, such as a stored run's. A missing one has its field's default.

    The learner is `algorithm` or, if that is None, the settings' `stored_algorithm`.
    """
    settings = experiment_settings(settings)
    algorithm = algorithm or stored_algorithm(settings)
    if names_unknown_learner(settings):  # Its own settings can only be compared, as a user's arguments are.
        unknown = {key for key in settings if not is_known_key(key)}
        arguments = {f"algo_kwargs.{key}": settings[key] for key in unknown}
        settings = {key: value for key, value in settings.items() if key not in unknown} | arguments
    nested = nest(settings)
    with as_input_error():
        return build_experiment(algorithm, **nested)


def stored_algorithm(settings: Flat) -> Algorithm[Any]:
    """Return what resolved settings tell of their learner, which may be a user's or that of another release.

    Such a learner derives from the built-in one whose sections the settings have, if there is one.
    """
    name = str(settings.get("algo", setting_fields()["algo"].default)).strip()
    known = algorithms()
    if name.lower() in known:
        return known[name.lower()]

    def sections(algorithm: Algorithm[Any]) -> set[str]:
        return {key for key in algorithm.own_keys if key.endswith(".")}

    present = {key.partition(".")[0] + "." for key in settings}
    bases = [algorithm for algorithm in known.values() if sections(algorithm) and sections(algorithm) <= present]
    return FileAlgorithm(name, base=max(bases, key=lambda algorithm: len(sections(algorithm)), default=None))


def names_unknown_learner(settings: Flat) -> bool:
    """Return whether `algo` is a plain name that this release does not have."""
    name = settings.get("algo")
    return isinstance(name, str) and name.isidentifier() and name.lower() not in algorithms()


def differences(first: Flat, second: Flat) -> dict[str, tuple[Any, Any]]:
    """Return the two values of each setting in which the experiments differ.

    If some of those keys are in both mappings, the other differences only follow from them, and are left out.
    """
    if experiment_settings(first) == experiment_settings(second) and _arguments(first) == _arguments(second):
        return {}
    first_values = _every_value(first)
    second_values = _every_value(second)
    pairs = {}
    for key in first_values | second_values:
        missing = _ABSENT if in_open_section(key) else None  # For a user's argument, None is a value like any other.
        pair = first_values.get(key, missing), second_values.get(key, missing)
        if _comparable(key, pair[0]) != _comparable(key, pair[1]):
            pairs[key] = pair
    causes = {key: pair for key, pair in pairs.items() if in_open_section(key) or (key in first and key in second)}
    return causes or pairs


def difference_lines(pairs: dict[str, tuple[Any, Any]], first_is: str, second_is: str) -> str:
    """Return an indented line for each of the `differences`. The two texts say where each value is from."""
    return "".join(
        f"\n  {key}: {_short_repr(first)} {first_is}, {_short_repr(second)} {second_is}"
        for key, (first, second) in pairs.items()
    )


def experiment_json(nested: dict[str, Any]) -> str:
    """Return the JSON by which nested settings are hashed. Keys are sorted, except within a user's own arguments."""
    ordered = {}
    for key, value in sorted(nested.items()):
        ordered[key] = dict(sorted(value.items())) if isinstance(value, dict) else value
    return json.dumps(ordered)


def _every_value(settings: Flat) -> Flat:
    return flatten(experiment_of(settings).model_dump(mode="json"))


def _arguments(settings: Flat) -> Flat:
    return {key: _order_sensitive(value) for key, value in settings.items() if holds_arguments(key)}


def _comparable(key: str, value: Any) -> Any:
    return _order_sensitive(value) if holds_arguments(key) else guess_type(value)


def _order_sensitive(value: Any) -> Any:
    """Return plain data in a form in which two mappings are equal only if their keys have the same order."""
    if isinstance(value, dict):
        return tuple((key, _order_sensitive(each)) for key, each in value.items())
    if isinstance(value, list | tuple):
        return [_order_sensitive(each) for each in value]
    return value


def _short_repr(value: Any) -> str:
    if isinstance(value, dict | list):  # `reprlib` sorts a mapping's keys, and would hide a difference of order.
        return textwrap.shorten(repr(value), 120)
    return reprlib.repr(value)
