"""Trying a run's environment and its user's files in the driver, so that a broken one is refused before Ray starts."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from oppo_actors.bonuses.building import build_bonus, needs_of
from oppo_actors.bonuses.scorers import initial_memory
from oppo_actors.bonuses.state_guard import StateGuard
from oppo_actors.determinism import seeded
from oppo_actors.devices import PLAIN_CPU
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.bonus_inputs import NO_NEEDS, BonusNeeds
from oppo_actors.rollout.collection import collect
from oppo_actors.rollout.group import Group
from oppo_actors.rollout.policy import RandomPolicy
from oppo_actors.search.cells.function import FunctionCells
from oppo_actors.search.check import check_function_cells
from oppo_dist.config.keys import nest
from oppo_dist.config.references import CELLS_FILE, NETWORK_FILE
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.values import as_input_error
from oppo_dist.engine.launch import EnvCheck
from oppo_dist.errors import InputError
from oppo_dist.resources.estimates import check_can_build
from oppo_dist.user_code import exit_is_failure
from oppo_learners.building import build_policy

INFO_CHECK_STEPS = 16

log = logging.getLogger(__name__)


def try_users_code(config: Resolved, is_new: bool = True) -> EnvCheck:
    """Build the user's bonus and network, and play the environment. With `is_new`, also call `check_new_run`."""
    check_can_build(config)
    with exit_is_failure():
        needs = _build_users_models(config)
        if is_new:
            check_new_run(config)
        with _broken_rule_is_refusal():
            irreproducibility = config.envs.check()
            _try_info_keys(config, needs)
            _try_cells(config)
            for held_out in config.held_out:
                held_out.envs.check_new_run()
                if warning := held_out.envs.check():
                    log.warning("%s, of eval_envs: %s", held_out.title, warning)
    if irreproducibility and config.algorithm.is_search:
        raise InputError(f"a search could not return to its cells, because {irreproducibility}")
    if irreproducibility and is_new and config.experiment.levels:
        raise InputError(f"levels would fix nothing, because {irreproducibility}")
    if irreproducibility:
        return EnvCheck(is_reproducible=False, warnings=(irreproducibility,))
    return EnvCheck(is_reproducible=True)


def check_new_run(config: Resolved) -> None:
    """Refuse an environment on which a run would be silently wrong. A run that has begun on it may still go on."""
    with _broken_rule_is_refusal():
        config.envs.check_new_run()


def _try_info_keys(config: Resolved, needs: BonusNeeds) -> None:
    """Play a few random steps, to see that the environment gives the keys that the bonus declares."""
    if not needs.info_keys:
        return
    rng = np.random.default_rng(0)
    with seeded(rng), closing(Group(config.envs.make_batch([0]))) as group:
        group.envs.bonus_keys = needs.info_keys
        group.begin(rng)
        collect(group, RandomPolicy(config.envs.info.actions), [0] * INFO_CHECK_STEPS, rng, rng)


def _try_cells(config: Resolved) -> None:
    if source := config.sources.get(CELLS_FILE):
        cells = FunctionCells(config.settings["cells"], source, nest(config.settings).get("cells_kwargs", {}))
        with seeded(np.random.default_rng(0)):
            check_function_cells(cells, config.envs, config.label("cells"))


def _build_users_models(config: Resolved) -> BonusNeeds:
    """Build each model that comes from a user's file, and return what the actors must record for the bonus.

    `StateGuard` refuses a model whose state cannot be checkpointed.
    """
    needs = NO_NEEDS
    experiment = config.experiment
    env = config.envs.info
    with as_input_error():
        if config.bonus_source is not None:
            bonus = build_bonus(experiment, config.bonus_source, env, PLAIN_CPU)
            StateGuard(bonus)
            initial_memory(experiment, bonus)
            needs = needs_of(bonus)
        if NETWORK_FILE in config.sources:
            StateGuard(build_policy(experiment, env, PLAIN_CPU, config.sources).network)
    return needs


@contextmanager
def _broken_rule_is_refusal() -> Iterator[None]:
    try:
        yield
    except BrokenRule as error:
        raise InputError(str(error)) from None
