"""`oppo-dist-job`, around a stand-in for `oppo-dist` that ends in a chosen way."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

JOB = Path(__file__).parents[2] / "cluster/oppo-dist-job"


@pytest.fixture
def job(tmp_path):
    def start(script, *arguments, **variables):
        program = tmp_path / "oppo-dist"
        program.write_text(f"#!/usr/bin/env bash\nprintf '<%s>' \"$@\"; echo\n{script}\n")
        program.chmod(0o755)
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([JOB, *arguments], env=environment, cwd=tmp_path, text=True, **pipes)

    return start


def outcome(process):
    starts, messages = process.communicate(timeout=60)
    return process.returncode, starts.splitlines(), messages


@pytest.mark.parametrize("status", [0, 1, 2, 127, 130])
def test_a_driver_that_chose_to_end_is_not_started_again(job, status):
    assert outcome(job(f"exit {status}", "train")) == (status, ["<train>"], "")


def test_a_killed_driver_is_started_again_with_the_same_arguments(job):
    status, starts, messages = outcome(job("mkdir once 2>/dev/null && kill -9 $$; exit 0", "train", "a b", "$HOME;*"))
    assert (status, starts) == (0, ["<train><a b><$HOME;*>"] * 2)
    assert "killed by SIGKILL; starting it again" in messages


def test_a_driver_that_is_always_killed_ends_the_job(job):
    status, starts, messages = outcome(job("kill -9 $$", "train"))
    assert (status, len(starts)) == (137, 11) and "giving up" in messages


@pytest.mark.parametrize(("on_stop", "status"), [("sleep 0.2; exit 130", 130), ("kill -9 $$", 137)])
def test_a_stop_reaches_the_driver_waits_for_it_and_is_final(job, on_stop, status):
    process = job(f"trap '{on_stop}' TERM; echo ready; while :; do sleep 0.05; done", "train")
    assert [process.stdout.readline() for _ in range(2)] == ["<train>\n", "ready\n"]
    process.send_signal(signal.SIGTERM)
    assert outcome(process)[:2] == (status, [])


def test_train_alone_gets_the_clusters_redis(job):
    assert outcome(job("", "train", "x", OPPO_DIST_REDIS="url"))[1] == ["<train><--redis><url><x>"]
    assert outcome(job("", "report", "x", OPPO_DIST_REDIS="url"))[1] == ["<report><x>"]


def test_the_doctor_comes_before_the_first_start_alone(job):
    starts = outcome(job('echo "$OPPO_DIST_DOCTOR"; mkdir once 2>/dev/null && kill -9 $$; exit 0', "study"))[1]
    assert starts == ["<study>", "1", "<study>", "0"]
