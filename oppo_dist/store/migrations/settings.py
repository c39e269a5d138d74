"""Upgrading the settings that an earlier release stored, so that they still describe the same algorithm.

A `config.yaml` states no format, and people copy it out of its run. So each upgrade tells from the settings themselves
whether it is needed, and leaves today's settings as they are.
"""

from oppo_actors.envs.atari import AtariFactory
from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.envs.registry import family_of
from oppo_actors.fields import Flat
from oppo_actors.sources import names_file
from oppo_dist.config.values import guess_type

CHANGED_DEFAULTS = (
    *("pictures", "missions", "bonus.alpha", "bonus.bin_width", "rainbow.v_min", "rainbow.v_max"),
    *("ppo.scale_rewards", "action_masks"),
)
"""The keys of the experiment whose defaults differ from those of some earlier release."""

_MISSING_IN_FORMAT_1: Flat = {"cpu_kernels": "on", "eval_every": None, "loggers": [], "start_from": None}
"""Keys that format 1 lacked, each with the value that gives its behaviour."""
_PLAIN_GAME: Flat = {"env_wrappers": [], "atari.mode": None, "atari.difficulty": 0, "atari.observation": "pixels"}
"""The keys of a game's variants, which earlier releases lacked."""
_KEY_OF_FORMAT_3 = "share"
"""A key that every run has from format 3 on, and no earlier run has."""
_NETWORKS_OF_GREY_FRAMES = ("rnd", "nature", "dopamine", "impala")


def upgraded_settings(stored: Flat) -> Flat:
    """Return a run's stored settings in today's terms. A key that they lack gets the value of its old behaviour."""
    settings = dict(stored)
    if "network" in settings:  # A search has no use for these keys.
        settings |= {key: value for key, value in _MISSING_IN_FORMAT_1.items() if key not in settings}
        settings.setdefault("restart_from", None)
    if str(settings.get("cpu_kernels")).strip().lower() == "layers":  # A former value, for format 1's rounding.
        settings["cpu_kernels"] = "on"
    if "ppo.epochs" in settings:
        settings.setdefault("ppo.scale_rewards", False)
        settings.setdefault("ppo.value_clip", None)
        settings.setdefault("ppo.reward_clip", None)
        settings.setdefault("ppo.self_imitation", 0.0)
    if guess_type(settings.get("ppo.scale_rewards")):  # A file's values are still text.
        settings.setdefault("ppo.reward_unit", "reward")
    if "rainbow.epsilon" in settings:
        settings.setdefault("rainbow.ez_greedy", False)
    family = family_of(str(settings["env"]))
    if family is AtariFactory:
        settings |= {key: value for key, value in _PLAIN_GAME.items() if key not in settings}
    if issubclass(family, GymnasiumFactory):
        settings.setdefault("env_wrappers", [])
        settings.setdefault("levels", None)
        settings.setdefault("action_masks", False)
        settings.setdefault("missions", False)
        if settings.get("pictures") is None and _KEY_OF_FORMAT_3 not in settings:
            settings["pictures"] = _pictures_before_format_3(settings)
    return settings


def upgraded_record_settings(recorded: Flat) -> Flat:
    """Upgrade the settings in a run's record. Unlike a `config.yaml`, a record must give what each `auto` chose."""
    settings = upgraded_settings(recorded)
    if settings.get("cpu_kernels") == "auto":
        settings["cpu_kernels"] = "on"
    return settings


def values_of_changed_defaults(settings: Flat) -> Flat:
    """Return an old run's values for the keys whose defaults have changed since.

    The study or RLlib config that began the run may have left those keys to their defaults. To continue as the same
    experiment, it must be given the old values.
    """
    values = {key: settings[key] for key in CHANGED_DEFAULTS if key in settings}
    if settings["algo"] == "oppo" and settings["bonus.name"] == "rnd":  # It was once the default on more grid worlds.
        values["bonus.name"] = "rnd"
    return values


def _pictures_before_format_3(settings: Flat) -> str | None:
    """Return the value of `pictures` for a run that stored none: "grey", or None if it read its input as numbers.

    A built-in network tells which. With a user's own network, only a run on numbers has `normalize_observations`.
    """
    network = str(settings.get("network"))
    if names_file(network):
        return None if "normalize_observations" in settings else "grey"
    return "grey" if network in _NETWORKS_OF_GREY_FRAMES else None
