"""The environment that a config names, and the way in which its pictures are read."""

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import canonical_name, family_of, open_envs
from oppo_actors.fields import Flat
from oppo_actors.sources import Sources
from oppo_dist.config.bonus_choice import ChosenBonus
from oppo_dist.config.keys import nest
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError
from oppo_learners.encoders.registry import network_spec


def environment_name(given: Flat) -> str:
    """Return the environment's name as a run stores it."""
    if "env" not in given and given.get("start_from"):
        raise InputError("a run takes no settings from its parent; add --env, or give the parent's config.yaml as well")
    if "env" not in given:
        raise InputError("no environment is given; add --env, such as --env MontezumaRevenge or --env bandit_tile")
    with as_input_error():
        return canonical_name(given["env"])


def choose_environment(name: str, given: Flat, sources: Sources, bonus: ChosenBonus) -> EnvFactory:
    """Return the environment's factory, which makes at most one environment to inspect it.

    Unless `pictures` is given, settings that were meant for vectors get vectors, and a user's bonus that needs images
    gets the grey frames that it was written for.
    """
    with as_input_error():
        envs = open_envs(nest(family_of(name).defaults(given) | given | {"env": name}), sources)
        if "pictures" in given or envs.usual_pictures is None:
            return envs
        if _is_meant_for_vectors(given, envs):
            return envs.with_pictures("flat")
        if bonus.source and bonus.needs_images and envs.pictures == "stacked":
            return envs.with_pictures("grey")
        return envs


def plain_settings(envs: EnvFactory) -> Flat:
    """Return the defaults of those settings that the factory reads itself. No other setting changes them."""
    return {
        "env_wrappers": [],
        "pictures": envs.usual_pictures,
        "missions": envs.usual_missions,
        "action_masks": envs.offers_masks,
    }


def _is_meant_for_vectors(given: Flat, envs: EnvFactory) -> bool:
    if "bonus.bin_width" in given and envs.info.dtype == "uint8":
        return True
    if "network" in given:
        return network_spec(given["network"]).reads == ("vectors",)
    return "mlp_width" in given
