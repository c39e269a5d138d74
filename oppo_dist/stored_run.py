"""Reading a run folder. Nothing here starts Ray or executes a run's bonus file."""

import os
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium
import pyarrow as pa

from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.envs.factory import EnvFactory
from oppo_dist.config.keys import nest, refusals
from oppo_dist.config.resolve import experiment_of
from oppo_dist.errors import InputError
from oppo_dist.store.checkpoints import Checkpoints
from oppo_dist.store.folder import Folder
from oppo_dist.store.run_files import read_settings, read_summary
from oppo_dist.store.tables import EPISODES, read_table

if TYPE_CHECKING:
    from oppo_dist.trained_policy import TrainedPolicy


class Run:
    """A run, finished or not. Public: `path`, `config`, `summary`, `episodes`, `metrics`, `policy` and `make_env`."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.path = folder, str(folder)
        self.summary: dict[str, Any] = read_summary(folder)
        self.settings = read_settings(folder)
        self.config: dict[str, Any] = nest(self.settings)

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    @cached_property
    def episodes(self) -> pa.Table:
        return read_table(self.folder, "episodes", EPISODES)

    @cached_property
    def metrics(self) -> pa.Table:
        return read_table(self.folder, "metrics")

    def policy(self, seed: int = 0) -> "TrainedPolicy":
        """The agent of the newest checkpoint, on the CPU. `seed` is for its random choices."""
        from oppo_dist.trained_policy import TrainedPolicy

        checkpoints, experiment = Checkpoints(self.folder), experiment_of(self.settings)
        if (checkpoint := checkpoints.newest()) is None:
            raise InputError(f"{self.path} has no checkpoint yet")
        return TrainedPolicy(experiment, self.envs().info, checkpoints.weights(checkpoint), seed)

    def make_env(self) -> gymnasium.Env:
        """One environment with the run's own settings, such as its protocol or its map."""
        return AsGymnasium(self.envs())

    def envs(self) -> EnvFactory:
        experiment = experiment_of(self.settings)
        module = experiment.env.rpartition(":")[0]
        if module and module not in sys.modules:  # A stored run must not choose what code is imported.
            raise InputError(f"the run's environment is {experiment.env}; import {module} first, if you trust it")
        with refusals():
            return EnvFactory(experiment.env, experiment.atari, experiment.tile)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open a run folder: its settings, its summary, its tables as Arrow, and its policy."""
    return Run(Folder(path))
