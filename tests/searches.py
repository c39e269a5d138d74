"""Searches small enough for tests, and the comparison of what they computed."""

from oppo_dist import Config, train
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun
from oppo_dist.store.search import best_path, read_archive

SIZE = 5
SMALL = {"num_envs": 4, "rollout_steps": 25, "runtime": "inline"}
SEA = SMALL | {"env": "deep_sea", "env_kwargs.size": SIZE, "frames": 1_500}
"""A search of it finds all 15 cells, and the treasure."""
TREASURE = 0.99
CELLS = """\
import os
import pathlib

pathlib.Path(os.environ["CELLS_MARK"]).touch()


def row_and_column(info):
    return tuple(info["position"])
"""
"""A user's file of cells, which leaves a mark when it is executed."""


def search(out, **settings):
    return train(Config(**SEA | {"algo": "go_explore"} | settings), out)


def small_search(env, rounds, **more):
    """Three groups, each of which takes 30 steps in a round."""
    settings = {"algo": "go_explore", "env": env, "num_envs": 6, "group_size": 2, "rollout_steps": 15} | more
    settings.setdefault("runtime", "inline")
    resolved = Config(**settings).resolved
    return Config(**settings, frames=rounds * resolved.experiment.steps_per_round * resolved.envs.info.frames_per_step)


def stored_search(config, out):
    """The newest checkpoint's archive, and its best path."""
    run = StoredRun(Folder(out))
    checkpoint = run.newest_checkpoint()
    env = config.resolved.envs.info
    return read_archive(run, checkpoint, env), best_path(run.checkpoints.weights(checkpoint), env)


def assert_same_search(run, expected):
    assert run.summary["status"] == expected.summary["status"] == "done"
    assert expected.summary["archive_cells"] > 1
    for key in ("weights_sha256", "best_score", "best_length", "archive_cells", "rooms", "first_reward_frames"):
        assert run.summary[key] == expected.summary[key], key
    computed = [name for name in expected.metrics.column_names if "second" not in name and name != "actors"]
    for name in computed:
        assert repr(run.metrics[name].to_pylist()) == repr(expected.metrics[name].to_pylist()), name  # NaN too.
