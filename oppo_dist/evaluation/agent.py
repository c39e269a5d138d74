"""The agent that a run folder holds."""

import hashlib
import importlib
from dataclasses import dataclass

from oppo_actors.arrays import Arrays
from oppo_actors.envs.factory import EnvFactory
from oppo_dist.config.resolve import BONUS_FILE, experiment_of
from oppo_dist.errors import InputError
from oppo_dist.store.checkpoints import Checkpoint, Checkpoints
from oppo_dist.store.folder import Folder
from oppo_dist.stored_run import Run
from oppo_dist.study.index import is_study, read_index
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class StoredAgent:
    folder: Folder
    experiment: Experiment
    envs: EnvFactory
    weights: Arrays
    frames: int
    """For kept weights, the budget at which they were kept."""
    checkpoint: Checkpoint | None
    """None for kept weights."""

    def bonus_source(self) -> str | None:
        """The text of the user's bonus file, which the caller may execute only if asked to."""
        if ":" not in self.experiment.bonus.name:
            return None
        source = self.folder.read(BONUS_FILE) if self.folder.exists(BONUS_FILE) else b""
        if hashlib.sha256(source).hexdigest() != self.experiment.bonus.sha256:
            raise InputError(f"{BONUS_FILE} in {self.folder} is missing, or is not the file that the run trained with")
        return source.decode()


def open_agent(folder: Folder, at: int | None, trust: bool) -> StoredAgent:
    """With the last weights, or those kept `at` a budget. `trust` lets the run name a module to import."""
    if is_study(folder):
        raise InputError(
            f"{folder} is a study; give one of its runs, such as {folder.child(read_index(folder).runs[0].path)}"
        )
    run, checkpoints = Run(folder), Checkpoints(folder)
    experiment = experiment_of(run.settings)
    envs = _envs(run, experiment.env.rpartition(":")[0], trust)
    if at is None:
        if (checkpoint := checkpoints.newest()) is None:
            raise InputError(f"{folder} has no checkpoint yet")
        return StoredAgent(
            folder, experiment, envs, checkpoints.weights(checkpoint), checkpoint.totals.frames, checkpoint
        )
    if at not in (kept := checkpoints.kept()):
        choices = (
            f"it kept them at {'; '.join(f'{budget:,}' for budget in kept)}" if kept else "it has kept none (keep_at)"
        )
        raise InputError(f"{folder} has no weights at {at:,} frames: {choices}. Without --at, the last are used")
    return StoredAgent(folder, experiment, envs, checkpoints.kept_weights(at), at, None)


def _envs(run: Run, module: str, trust: bool) -> EnvFactory:
    if module and not trust:
        raise InputError(f"the run's environment comes from the module {module}; --trust lets it be imported")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"cannot import {module}, which holds the run's environment: {error}") from error
    return run.envs()
