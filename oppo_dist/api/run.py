"""The public `Run` and `load_run`. Nothing here starts Ray or executes a run's own code unasked."""

import os
from typing import TYPE_CHECKING, Any

import gymnasium
import pyarrow as pa

from oppo_actors.arrays import Arrays
from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.sources import Sources
from oppo_dist.api.search import BestPath, archive_table, public_best_path
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.values import read_value
from oppo_dist.errors import InputError
from oppo_dist.store.config_file import nested_settings
from oppo_dist.store.folder import Folder
from oppo_dist.store.held_out import held_out_table
from oppo_dist.store.reader import StoredRun, read_run
from oppo_dist.store.search import is_search, require_policy
from oppo_dist.store.stored_code import open_environments

if TYPE_CHECKING:
    from oppo_dist.api.policy import TrainedPolicy


class Run:
    """A stored run, finished or not: its settings, its summary, its tables and its agent. `load_run` opens one.

    Public: `path`, `config`, `summary`, `episodes`, `metrics`, `evaluations`, `held_out`, `policy`, `best_path`,
    `archive` and `make_env`.
    """

    path: str
    """The run's folder."""
    config: dict[str, Any]
    """Its settings, as in `config.yaml`."""
    summary: dict[str, Any]
    """Its `summary.json`."""
    episodes: pa.Table
    """An Arrow table of the training episodes. Each table has the rows that the summary counts."""
    metrics: pa.Table
    """A table with a row for each round."""
    evaluations: pa.Table
    """A table of the evaluations' episodes."""
    held_out: pa.Table
    """The same for the held-out tasks."""

    def __init__(self, stored: StoredRun, trust: bool = False) -> None:
        self._stored = stored
        self._trust = trust
        self._experiment = stored.experiment
        self.folder = stored.folder
        self.path = str(stored.folder)
        self.summary = stored.summary
        # The user may have edited the placement in `config.yaml`. The experiment is always the one that was trained.
        self.settings = stored.settings | (stored.file_settings or {}) | experiment_settings(stored.settings)
        self.config = nested_settings(self.settings)
        self.episodes = stored.table("episodes")
        self.metrics = stored.table("metrics")
        self.evaluations = stored.table("evaluations")
        self.held_out = held_out_table(stored)

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def policy(self, seed: int = 0, *, at: int | str | None = None) -> "TrainedPolicy":
        """Return the agent of the newest checkpoint, on the CPU. `seed` is for its random choices.

        With `at`, such as "10M", it has the weights that `keep_at` kept at that budget.
        """
        from oppo_dist.api.policy import TrainedPolicy, hardware_for_playing, loaded_policy

        require_policy(self._stored)
        envs, sources = self._environments()
        weights = self._weights(at)
        policy = loaded_policy(self._experiment, envs.info, weights, hardware_for_playing(self.settings), sources)
        return TrainedPolicy(policy, envs.info, seed)

    def best_path(self, *, at: int | str | None = None) -> BestPath | None:
        """Return a search's best path, or None if it has none yet. `at` is as in `policy`."""
        self._require_search()
        envs, _ = self._environments()
        return public_best_path(self._weights(at), envs.info)

    def archive(self, *, at: int | str | None = None) -> pa.Table:
        """Return a table with a row for each `cell` of a search's archive. `at` is as in `policy`.

        `score` and `length` are those of the path to it, which has not been replayed. `seen` counts the rollouts that
        have touched it since, and `place` is its room or its position on a grid.
        """
        self._require_search()
        return archive_table(self._weights(at))

    def make_env(self) -> gymnasium.Env:
        """Return one environment with the run's own settings, such as its protocol or its map."""
        envs, _ = self._environments()
        return AsGymnasium(envs)

    def _require_search(self) -> None:
        if not is_search(self._stored):
            raise InputError(f"{self.path} is no search, so it has a policy, and no archive or best path")

    def _weights(self, at: int | str | None) -> Arrays:
        def read(run: StoredRun) -> Arrays:
            if at is None:
                return run.checkpoints.weights(run.newest_checkpoint())
            return run.kept_weights(read_value("at", at, {"at": setting_fields()["frames"]}))

        return read_run(self.folder, read)

    def _environments(self) -> tuple[EnvFactory, Sources]:
        return open_environments(self._stored, self._trust, "use load_run(..., trust=True) if you trust it")


def open_run(folder: Folder, trust: bool = False) -> Run:
    """Do as `load_run` does, for a `Folder`."""
    return read_run(folder, lambda stored: Run(stored, trust))


def load_run(path: str | os.PathLike[str], *, trust: bool = False) -> Run:
    """Open a run folder: its settings, its summary, its tables as Arrow, and its policy.

    If one of those files is missing, or is not as the run wrote it, an `InputError` names it. `trust` lets the run's
    methods execute a learner, an environment, a wrapper or a network that the run holds.
    """
    return open_run(Folder(path), trust)
