"""Tells the values that a user chose from those that were derived, in settings that spell out every default.

A run's `config.yaml` holds both alike. When the user changes a setting on top of it, the derived values must follow,
as OPPO's `bonus.gamma` follows `gamma`. A value counts as derived if it equals its default, unless `pinned` names it.
"""

from typing import Any

from oppo_actors.fields import Flat, listed_names
from oppo_dist.config.defaults import with_defaults
from oppo_dist.config.environment_choice import plain_settings
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.keys import in_open_section
from oppo_dist.config.parts import ChosenParts
from oppo_dist.errors import InputError

PINNED = "pinned"
"""The key that lists the settings which were given although they equal their defaults."""

_IN_EVERY_RUN = {"algo", "env", "frames", "seed", "bonus.name", "num_envs", "group_size", "rollout_steps", "policy_lag"}
_IN_EVERY_TRAINING = {
    *("network", "gamma", "lr", "anneal_frames", "adam_epsilon", "max_grad_norm", "clip_rewards"),
    "bootstrap_truncated",
}
_IN_EVERY_SEARCH = {"cells", "go_explore.repeat"}
# The keys that say what the run is never follow another setting.
_NEVER_DERIVED = {"algo", "env", "seed", "bonus.name", "bonus.sha256"}


def is_spelled_out(settings: Flat) -> bool:
    """Return whether the settings hold every default, as a run's `config.yaml` and the output of `--dry-run` do."""
    return any(settings.keys() >= _IN_EVERY_RUN | keys for keys in (_IN_EVERY_TRAINING, _IN_EVERY_SEARCH))


def read_pinned(value: Any) -> set[str]:
    names = listed_names(value)
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{PINNED} should be a list of keys, such as [bonus.gamma]")
    return {name.strip().lower() for name in names}


def keys_at_default(given: Flat, values: Flat, parts: ChosenParts) -> set[str]:
    """Return given keys of the experiment that could all be left out together, and still give the same `values`."""
    of_environment = plain_settings(parts.envs)
    keys: set[str] = set()
    for key in experiment_settings(given):
        if key in _NEVER_DERIVED or in_open_section(key):
            continue
        if key in of_environment:  # Leaving it out would mean making the environment again.
            is_default = values[key] == of_environment[key]
        else:
            is_default = _is_unchanged_without(keys | {key}, given, values, parts)
        if is_default:
            keys.add(key)
    return keys


def _is_unchanged_without(keys: set[str], given: Flat, values: Flat, parts: ChosenParts) -> bool:
    try:
        without = with_defaults({key: value for key, value in given.items() if key not in keys}, parts)
    except InputError:  # One of the keys has no default.
        return False
    return all(without.get(key) == value for key, value in values.items())
