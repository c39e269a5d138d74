"""What the public `Run` gives of a search: its best path, and its archive's index."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.search.briefing import Briefing
from oppo_actors.search.entries import ENDED
from oppo_dist.store.search import best_path


@dataclass(frozen=True, eq=False)
class BestPath:
    """The best path that a search has replayed from a true reset. Its score is no policy's.

    In `Run.make_env()`, `reset(seed=seed)` and then `actions` repeat it, unless the steps are random, as sticky actions
    are. `oppo-dist eval` repeats any path.
    """

    seed: int
    """The seed of its reset."""
    actions: np.ndarray
    """An action for each step, as the environment takes it."""
    score: float
    """Its raw score."""
    ends_episode: bool
    """Whether its last step ends the episode."""


def public_best_path(weights: Arrays, env: EnvInfo) -> BestPath | None:
    path = best_path(weights, env)
    if path is None:
        return None
    reset_seed = int(path.legs["seed"][0])
    return BestPath(reset_seed, env.actions.to_env(path.actions.copy()), path.score, path.has_ended)


def archive_table(weights: Arrays) -> pa.Table:
    index = Briefing.from_arrays(weights).index
    index = index[index["cell"] != ENDED]
    columns = {name: pa.array(index[name]) for name in ("cell", "score", "length", "seen")}
    return pa.table(columns | {"place": pa.array(index["place"], mask=index["place"] < 0)})
