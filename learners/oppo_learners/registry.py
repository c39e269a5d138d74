"""This module lists the learners, and builds the experiment that has all their settings. It loads no torch."""

import importlib
from typing import Annotated, Any, Literal

from pydantic import create_model, model_validator

from oppo_actors.envs.registry import FAMILIES
from oppo_actors.fields import AnyCase, Settings
from oppo_learners.algorithm import Algorithm
from oppo_learners.settings import Experiment

FOLDERS = [
    "ppo",
    "rainbow",
]
"""Each folder has a module `description`, whose `DESCRIPTIONS` are instances of `Algorithm`."""

ALGORITHMS: dict[str, Algorithm[Any]] = {
    algorithm.name: algorithm
    for folder in FOLDERS
    for algorithm in importlib.import_module(f"oppo_learners.{folder}.description").DESCRIPTIONS
}


def _consistent(experiment: Experiment) -> Experiment:
    ALGORITHMS[experiment.algo].check(experiment)
    return experiment


def _full_experiment() -> type[Experiment]:
    sections: Any = {f.kind: (f.settings_type, f.settings_type()) for f in FAMILIES if f.settings_type is not Settings}
    learners = dict.fromkeys(algorithm.experiment_type for algorithm in ALGORITHMS.values())
    bases: Any = (*reversed(learners), create_model("Families", __base__=Settings, **sections))
    algo: Any = Annotated[Literal[*ALGORITHMS], AnyCase], Experiment.model_fields["algo"].default
    checks: Any = {"_consistent": model_validator(mode="after")(_consistent)}
    return create_model("FullExperiment", __base__=bases, __module__=__name__, __validators__=checks, algo=algo)


FullExperiment = _full_experiment()
"""This is the class of a run's experiment, with the sections of every learner and every family of environments."""
