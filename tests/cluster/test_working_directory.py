"""Ray deletes the working directory that it unpacks for a job, so no command may leave its results there."""

import os
import subprocess
import sys

import pytest
import ray

from oppo_dist import train
from tests.many_nodes import many_nodes
from tests.small_runs import small

pytestmark = pytest.mark.long


def test_each_command_refuses_a_relative_path_there_before_any_work(tmp_path):
    def outcome(*arguments):
        done = subprocess.run([sys.executable, "-m", "oppo_dist", *arguments], capture_output=True, text=True)
        return done.returncode, "which Ray deletes" in done.stderr, sorted(os.listdir())  # noqa: PTH208

    run = str(train(small("ppo", "bandit_tile", "none", 1), tmp_path / "run").folder)
    (job := tmp_path / "job").mkdir()
    (job / "study.yaml").write_text("envs: bandit_tile\nseeds: 1\nframes: 512\nmethods: {plain: {algo: ppo}}\n")
    training = "train", "--env", "bandit_tile", "--frames", "512", "--runtime", "inline", "--set", "num_envs=4"
    refused = [
        training,
        ("study", "study.yaml", "--out", "study"),
        ("report", run, "--out", "report"),
        ("probe", "--env", "bandit_tile", "--bonus", "count"),
        ("export", run, "policy.onnx"),
    ]
    with many_nodes() as cluster, ray.init(cluster.address, runtime_env={"working_dir": str(job)}):
        in_job = ray.remote(num_cpus=0)(outcome)
        for command in refused:
            assert ray.get(in_job.remote(*command)) == (2, True, ["study.yaml"]), command
        assert ray.get(in_job.remote(*training, "--out", str(tmp_path / "lasting"))) == (0, False, ["study.yaml"])
