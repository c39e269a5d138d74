"""Searches small enough for the tests of the tools around them."""

import yaml

from oppo_dist import Config, train
from tests.command_line import invoke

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


def sea_study(out, methods, **more):
    """Run a study of Deep Sea with two seeds. Its file lies beside `out`."""
    base = SMALL | {"env_kwargs.size": SIZE} | more.pop("base", {})
    document = {"envs": ["deep_sea"], "seeds": 2, "frames": SEA["frames"], "base": base, "methods": methods} | more
    file = out.with_suffix(".yaml")
    file.write_text(yaml.safe_dump(document, sort_keys=False))
    result = invoke("study", file, "--out", out)
    assert result.exit_code == 0, result.output
    return result
