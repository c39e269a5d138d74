"""Reading a stored search: its best path, and its archive. Nothing here makes an environment or executes a file."""

from oppo_actors.arrays import Arrays, under
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.search.briefing import Briefing
from oppo_actors.search.paths import Path
from oppo_dist.config.experiment import stored_algorithm
from oppo_dist.errors import InputError
from oppo_dist.store.checkpoints import Checkpoint
from oppo_dist.store.reader import StoredRun
from oppo_learners.go_explore.archive import Archive


def is_search(run: StoredRun) -> bool:
    return stored_algorithm(run.settings).is_search


def require_policy(run: StoredRun) -> None:
    """Raise `InputError` if the run is a search, which has no policy to load."""
    if is_search(run):
        raise InputError(
            f"{run.folder} is a search, which has a best path and no policy. `oppo-dist eval` replays that path, and "
            "restart_from trains a policy from the search's states"
        )


def best_path(weights: Arrays, env: EnvInfo) -> Path | None:
    """Return the best path that a search had replayed, given a checkpoint's weights or those of `keep_at`."""
    data = Briefing.from_arrays(weights).best_path
    return Path.from_bytes(data, env.actions) if data else None


def read_archive(run: StoredRun, checkpoint: Checkpoint, env: EnvInfo) -> Archive:
    """Return the whole archive of a checkpoint. For its index alone, read the weights as a `Briefing`."""
    checkpoints = run.checkpoints
    archive = Archive(env)
    for changes in checkpoints.replay(checkpoint):
        archive.refill(changes)
    index = Briefing.from_arrays(checkpoints.weights(checkpoint)).index
    archive.restore(index, under("archive", checkpoints.learner(checkpoint)))
    return archive
