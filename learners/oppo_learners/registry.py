"""The learners that the setting `algo` can name. Looking one up loads no torch.

Ask `algorithms()` when a name has to be resolved, and never keep its answer in a module-level table: a learner may be
registered after that module was imported. Code that already has an experiment asks `experiment.algorithm_of` instead.
"""

import importlib
from functools import cache
from typing import Any

from oppo_learners.algorithm import Algorithm

MODULES = "ppo.description", "rainbow.description", "catalog", "go_explore.description"
"""The modules whose `DESCRIPTIONS` are the `Algorithm`s of the built-in learners."""

_registered: dict[str, Algorithm[Any]] = {}


def algorithms() -> dict[str, Algorithm[Any]]:
    """Return the description of every learner that this process knows, by name, with the built-in ones first."""
    return built_in_algorithms() | _registered


def register(algorithm: Algorithm[Any]) -> None:
    """Add a learner for this process. A run's workers need no registration, since the experiment carries it there."""
    if algorithm.name in algorithms():
        raise ValueError(f"there is already a learner named {algorithm.name}")
    _registered[algorithm.name] = algorithm


@cache
def built_in_algorithms() -> dict[str, Algorithm[Any]]:
    modules = [importlib.import_module(f"oppo_learners.{module}") for module in MODULES]
    return {algorithm.name: algorithm for module in modules for algorithm in module.DESCRIPTIONS}
