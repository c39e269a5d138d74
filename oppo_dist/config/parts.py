"""Finds the parts that a config names: its learner, environment, bonus and network. Most defaults follow from them."""

from dataclasses import dataclass
from typing import Any

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.fields import Flat
from oppo_actors.sources import Sources
from oppo_dist.config.algorithm_choice import algorithm_settings, check_actions
from oppo_dist.config.bonus_choice import (
    ChosenBonus,
    bonus_settings,
    check_observations,
    choose_bonus,
    with_traits_of_instance,
)
from oppo_dist.config.cells_choice import cells_settings
from oppo_dist.config.environment_choice import choose_environment, environment_name
from oppo_dist.config.network_choice import network_settings
from oppo_dist.config.presets import Preset, check_suits
from oppo_dist.config.references import BONUS_FILE, CELLS_FILE, NETWORK_FILE
from oppo_learners.algorithm import Algorithm


@dataclass(frozen=True)
class ChosenParts:
    """The learner, the environment and the bonus of one config."""

    algorithm: Algorithm[Any]
    envs: EnvFactory
    bonus: ChosenBonus
    sources: Sources
    stored_settings: Flat
    """The settings that the environment or the network read itself, such as `env_kwargs.*`, as a run stores them."""


def choose_parts(algorithm: Algorithm[Any], given: Flat, preset: Preset | None, sources: Sources) -> ChosenParts:
    """Look up the parts besides the learner, and check that they suit each other.

    It executes the user's files and makes an environment.
    """
    env_name = environment_name(given)
    # A user's bonus can decide how pictures are read, whereas the default bonus follows from the observations.
    bonus = choose_bonus(given.get("bonus.name", "none"), sources.get(BONUS_FILE))
    envs = choose_environment(env_name, algorithm.task_defaults | given, sources, bonus)
    check_actions(algorithm, envs)
    algorithm_arguments = algorithm_settings(algorithm, given, envs.info)
    if "bonus.name" not in given:
        bonus = choose_bonus(algorithm.default_bonus(envs.info), None)
    if preset:
        check_suits(preset, envs)
    check_observations(bonus, envs)

    bonus_arguments = bonus_settings(bonus, given, bonus.spec.defaults_for(algorithm.family, envs.info))
    stored_settings = {"env": envs.name} | envs.stored_settings() | network_settings(given, sources.get(NETWORK_FILE))
    if algorithm.is_search:
        stored_settings |= cells_settings(given, envs, sources.get(CELLS_FILE))
    bonus = with_traits_of_instance(bonus, given | bonus_arguments, envs.info)
    return ChosenParts(
        algorithm.for_run(envs.info, sources), envs, bonus, sources, stored_settings | algorithm_arguments
    )
