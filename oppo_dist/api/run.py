"""Reading a run folder. Nothing here starts Ray or executes a run's bonus file."""

import os
import sys
from typing import TYPE_CHECKING, Any

import gymnasium
import pyarrow as pa

from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import open_envs
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.keys import refusals
from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, read_run
from oppo_dist.store.run_files import as_shown
from oppo_learners.settings import Experiment

if TYPE_CHECKING:
    from oppo_dist.api.policy import TrainedPolicy


class Run:
    """A run, finished or not. Public: `path`, `config`, `summary`, `episodes`, `metrics`, `policy` and `make_env`."""

    def __init__(self, stored: StoredRun) -> None:
        self.folder, self.path, self._experiment = stored.folder, str(stored.folder), stored.experiment
        self.summary: dict[str, Any] = stored.summary
        self.settings = stored.settings | (stored.file_settings or {}) | experiment_settings(stored.settings)
        self.config: dict[str, Any] = as_shown(self.settings)
        self.episodes: pa.Table = stored.table("episodes")
        self.metrics: pa.Table = stored.table("metrics")

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def policy(self, seed: int = 0) -> "TrainedPolicy":
        """Return the agent of the newest checkpoint, on the CPU. `seed` is for its random choices."""
        from oppo_dist.api.policy import TrainedPolicy, cpu_of
        from oppo_dist.engine.resuming import fitting

        env = environments_of(self._experiment).info
        weights = read_run(self.folder, lambda run: fitting(run.checkpoints.weights(run.newest_checkpoint()), run, env))
        return TrainedPolicy(self._experiment, env, weights, seed, cpu_of(self.settings))

    def make_env(self) -> gymnasium.Env:
        """Return one environment with the run's own settings, such as its protocol or its map."""
        return AsGymnasium(environments_of(self._experiment))


def environments_of(experiment: Experiment) -> EnvFactory:
    module = experiment.env.rpartition(":")[0]
    if module and module not in sys.modules:  # A stored run must not choose what code is imported.
        raise InputError(f"the run's environment is {experiment.env}; import {module} first, if you trust it")
    with refusals():
        return open_envs(experiment.model_dump())


def open_run(folder: Folder) -> Run:
    return read_run(folder, Run)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open a run folder: its settings, its summary, its tables as Arrow, and its policy.

    If one of those files is missing, or is not as the run wrote it, an `InputError` names it.
    """
    return open_run(Folder(path))
