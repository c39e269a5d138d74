"""Upgrading the settings that an earlier release stored, so that they still describe the same algorithm.

A `config.yaml` names no format, and people copy it. So each upgrade tells from the settings themselves whether it is
due, and leaves today's as they are.
"""

from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.envs.registry import family_of
from oppo_actors.fields import Flat
from oppo_actors.sources import names_file

CHANGED_DEFAULTS = ("pictures", "bonus.alpha", "rainbow.v_min", "rainbow.v_max", "ppo.scale_rewards")
"""The keys of the experiment whose defaults differ from those of some earlier release."""

_SINCE_FORMAT_1: Flat = {"cpu_kernels": "on", "eval_every": None, "loggers": [], "start_from": None}
_SINCE_FORMAT_3 = "share"  # Every run of today has this key.
_NETWORKS_OF_GREY_FRAMES = ("rnd", "nature", "dopamine", "impala")


def upgraded_settings(stored: Flat) -> Flat:
    """Return a run's stored settings in today's terms. A key that they lack gets the value of its old behaviour."""
    settings = dict(stored)
    for key, value in _SINCE_FORMAT_1.items():
        settings.setdefault(key, value)
    if str(settings["cpu_kernels"]).strip().lower() == "layers":  # It only kept the rounding of format 1.
        settings["cpu_kernels"] = "on"
    if "ppo.epochs" in settings:
        settings.setdefault("ppo.scale_rewards", False)
    if issubclass(family_of(str(settings["env"])), GymnasiumFactory):
        settings.setdefault("env_wrappers", [])
        if settings.get("pictures") is None and _SINCE_FORMAT_3 not in settings:
            settings["pictures"] = _unnamed_pictures(settings)
    return settings


def upgraded_record_settings(recorded: Flat) -> Flat:
    """Upgrade the settings in a run's record. Unlike a file's, they hold what each `auto` came to."""
    settings = upgraded_settings(recorded)
    if settings["cpu_kernels"] == "auto":
        settings["cpu_kernels"] = "on"
    return settings


def values_of_changed_defaults(settings: Flat) -> Flat:
    """Return those of an old run's settings that the input which began it may have left to a default since changed."""
    values = {key: settings[key] for key in CHANGED_DEFAULTS if key in settings}
    if settings["algo"] == "oppo" and settings["bonus.name"] == "rnd":  # It was the default on more kinds of grid.
        values["bonus.name"] = "rnd"
    return values


def _unnamed_pictures(settings: Flat) -> str | None:
    """Return how a run with no value for `pictures` read them: as grey frames, or else as plain numbers.

    The run's network shows which. With a user's own network, only a run on vectors has `normalize_observations`.
    """
    network = str(settings.get("network"))
    if names_file(network):
        return None if "normalize_observations" in settings else "grey"
    return "grey" if network in _NETWORKS_OF_GREY_FRAMES else None
