"""A trained agent is loaded from a run folder, together with the factory of its environments."""

import importlib
from dataclasses import dataclass

from oppo_actors.arrays import Arrays
from oppo_actors.envs.factory import EnvFactory
from oppo_dist.api.run import environments_of
from oppo_dist.engine.resuming import fitting
from oppo_dist.errors import InputError
from oppo_dist.store.checkpoints import Checkpoint
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, read_run
from oppo_dist.store.study_index import is_study, read_index
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class StoredAgent:
    run: StoredRun
    envs: EnvFactory
    weights: Arrays
    frames: int
    """The weights had been trained for this many frames, or were kept at this budget."""
    checkpoint: Checkpoint | None
    """This is the checkpoint that holds the weights, or None for weights that were kept at a budget."""

    @property
    def experiment(self) -> Experiment:
        return self.run.experiment


def open_agent(folder: Folder, at: int | None, trust: bool) -> StoredAgent:
    """Load the run's last weights, or those kept `at` a budget. `trust` lets the run name a module to import."""
    if is_study(folder):
        example = folder.child(read_index(folder).runs[0].path)
        raise InputError(f"{folder} is a study; give one of its runs, such as {example}")

    def read(run: StoredRun) -> StoredAgent:
        envs = _envs(run.experiment, trust)
        if at is not None:
            return StoredAgent(run, envs, fitting(run.kept_weights(at), run, envs.info), at, None)
        checkpoint = run.newest_checkpoint()
        weights = fitting(run.checkpoints.weights(checkpoint), run, envs.info)
        return StoredAgent(run, envs, weights, checkpoint.totals.frames, checkpoint)

    return read_run(folder, read)


def _envs(experiment: Experiment, trust: bool) -> EnvFactory:
    if module := experiment.env.rpartition(":")[0]:
        if not trust:
            raise InputError(f"the run's environment comes from the module {module}; --trust lets it be imported")
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"cannot import {module}, which holds the run's environment: {error}") from error
    return environments_of(experiment)
