"""Loading a trained agent from a run folder, together with the factory of its environments."""

from dataclasses import dataclass

from oppo_actors.arrays import Arrays
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.rollout.policy import Policy
from oppo_actors.sources import Sources
from oppo_dist.api.policy import hardware_for_playing, loaded_policy
from oppo_dist.errors import InputError
from oppo_dist.store.checkpoints import Checkpoint
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, read_run
from oppo_dist.store.search import require_policy
from oppo_dist.store.stored_code import open_environments
from oppo_dist.store.study_index import is_study, read_index
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class StoredAgent:
    """One set of a stored run's weights, with all that is needed to play them. A search's hold its best path."""

    run: StoredRun
    envs: EnvFactory
    sources: Sources
    weights: Arrays
    frames: int
    """How many frames the weights were trained for, or the budget at which they were kept."""
    checkpoint: Checkpoint | None
    """The checkpoint that holds the weights, or None for weights that were kept at a budget."""

    @property
    def experiment(self) -> Experiment:
        return self.run.experiment

    def policy(self) -> Policy:
        require_policy(self.run)
        return loaded_policy(
            self.experiment, self.envs.info, self.weights, hardware_for_playing(self.run.settings), self.sources
        )


def open_agent(folder: Folder, at: int | None, trust: bool) -> StoredAgent:
    """Load the run's last weights, or those kept `at` a budget. `trust` lets the run's own code be executed."""
    if is_study(folder):
        example = folder.child(read_index(folder).runs[0].path)
        raise InputError(f"{folder} is a study; give one of its runs, such as {example}")

    def read(run: StoredRun) -> StoredAgent:
        envs, sources = open_environments(run, trust, "add --trust if you trust it")
        if at is not None:
            return StoredAgent(run, envs, sources, run.kept_weights(at), at, None)
        checkpoint = run.newest_checkpoint()
        weights = run.checkpoints.weights(checkpoint)
        return StoredAgent(run, envs, sources, weights, checkpoint.totals.frames, checkpoint)

    return read_run(folder, read)
