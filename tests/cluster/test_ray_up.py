"""The manual's steps, with Ray's real launcher, on machines that are namespaces.

Ray's commands end every Ray process in sight, so they run on these machines and never in the tests' own namespaces.
"""

import shlex
import time

import pytest
import yaml

import oppo_dist
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import holds_run, read_run
from tests.cluster.launched import NODE, own_machines, wait_for
from tests.cluster.machines import HOME, what_is_missing

pytestmark = pytest.mark.long

FILE = "cluster/own-machines.yaml"
ROUND = 4 * 32 * 4
SETTINGS = {
    "algo": "oppo",
    "env": "breakout",
    "num_envs": 4,
    "group_size": 1,
    "rollout_steps": 32,
    "policy_lag": 1,
    "network": "nature",
    "precision": "fp32",
    "learner_threads": 1,
    "checkpoint_every": 2 * ROUND,
    "ppo.epochs": 1,
}


class User:
    """Types the manual's commands on the launcher."""

    def __init__(self, launcher):
        self._launcher, self.began = launcher, time.monotonic()

    def ray(self, arguments, **options):
        return self._launcher.run(
            f"cd checkout && RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265 ray {arguments}", **options
        )

    def submit(self, job, frames, *options):
        train = f"oppo-dist-job train experiment.yaml --frames {frames} --out {HOME}/runs/a"
        return self.ray(f"job submit --submission-id {job} --working-dir . {shlex.join(options)} -- {train}")

    def note(self, what):
        print(f"{time.monotonic() - self.began:4.0f} s  {what}")


@pytest.fixture
def cluster(tmp_path):
    if missing := what_is_missing():
        pytest.skip(f"needs {missing}")
    with own_machines(tmp_path) as machines:
        yield machines


def test_a_job_that_loses_a_worker_and_its_driver_computes_what_one_process_does(cluster, tmp_path):
    launcher, head, (lost, survivor) = cluster
    user, checkout, live = User(launcher), launcher.home / "checkout", Folder(head.home / "runs/a")
    (checkout / "experiment.yaml").write_text(yaml.dump(SETTINGS))
    (checkout / "runs").mkdir()
    with (checkout / "runs/large").open("wb") as file:
        file.truncate(1 << 30)

    def actors_by_round():
        if not head.processes("oppo-dist-job"):
            pytest.fail(user.ray("job logs first"))
        metrics = read_run(live, lambda run: run.table("metrics")) if holds_run(live) else []
        return metrics["actors"].to_pylist() if len(metrics) else []

    def ask_redis(command):
        password = f"REDISCLI_AUTH=$(cat {NODE}/redis-password)"
        return head.run(f"{password} redis-cli -p 6380 {command}")

    user.ray(f"up --yes {FILE}")
    wait_for(lambda: lost.processes("raylet") and survivor.processes("raylet"), "the workers to join")
    tunnel = launcher.start(f"cd checkout && exec ray dashboard {FILE}", tmp_path / "dashboard.log")
    wait_for(lambda: ":8265" in launcher.run("ss -ltn"), "the tunnel to the dashboard")
    user.note("ray up")

    assert f"{head.address}:8265" not in (ports := head.run("ss -ltn")) and "127.0.0.1:8265" in ports
    assert "0.0.0.0:8265" not in ports and "0.0.0.0:6380" not in ports
    assert "NOAUTH" in survivor.run(f"redis-cli -h {head.address} -p 6380 ping", check=False)
    stranger = "RAY_AUTH_TOKEN=wrong ray job list --address http://127.0.0.1:8265"
    assert "Authentication" in launcher.run(f"! {stranger}")

    user.submit("first", "1B", "--no-wait")
    wait_for(lambda: head.processes("oppo-dist-job"), "the job to start")
    wait_for(lambda: actors_by_round()[-2:] == [4, 4], "rounds with two env actors on each worker")
    assert "cmdstat_xadd" in ask_redis("info commandstats")
    assert all(f"addr={worker.address}:" in ask_redis("client list") for worker in (lost, survivor))
    lost.kill()
    user.note(f"killed a worker after {len(actors_by_round())} rounds")

    wait_for(lambda: actors_by_round()[-2:] == [2, 2], "rounds on the other worker alone")
    (driver,) = head.processes("bin/oppo-dist train")
    driver.kill()
    rounds = len(actors_by_round())
    user.note(f"killed the driver after {rounds} rounds")

    wait_for(lambda: len(actors_by_round()) > rounds + 2, "the job to go on by itself")
    user.ray("job stop first")
    logs, stopped = user.ray("job logs first"), oppo_dist.load_run(str(live)).summary
    user.note(f"stopped the job after {stopped['rounds']} rounds")
    assert "was lost" in logs and "killed by SIGKILL; starting it again" in logs
    assert "stopping after this round" in logs and "Aborted" not in logs
    assert stopped["status"] == "interrupted" and stopped["checkpoint_frames"] == stopped["frames"]

    frames = stopped["frames"] + 3 * ROUND
    logs += user.submit("second", frames)
    assert "Job 'second' succeeded" in logs
    user.ray(f"rsync-down {FILE} {HOME}/runs/a/ {HOME}/fetched/")
    user.note(f"finished at {frames} frames")

    uploaded = head.disk.glob("ray/session_2*/runtime_resources/working_dir_files/**/*")
    sent = {path.name for path in [*uploaded, *head.home.rglob("*")]}
    assert "experiment.yaml" in sent and "large" not in sent
    password = (head.home / NODE / "redis-password").read_bytes().strip()
    written = [*(launcher.home / "fetched").rglob("*"), *head.disk.glob("ray/session_2*/logs/**/*")]
    assert not [path for path in written if path.is_file() and password in path.read_bytes()]
    assert password.decode() not in logs

    user.ray(f"down --yes {FILE}")
    wait_for(lambda: not head.processes("redis-server") and not head.processes("gcs_server"), "the head to stop", 60)
    wait_for(lambda: not survivor.processes("raylet") and not survivor.processes("ray::"), "the worker to stop")
    launcher.kill()
    tunnel.wait()
    user.note("ray down")

    oppo_dist.train(oppo_dist.Config(**SETTINGS, frames=frames, runtime="inline"), out=tmp_path / "inline")
    there, here = oppo_dist.load_run(launcher.home / "fetched"), oppo_dist.load_run(tmp_path / "inline")
    user.note(f"inline: {here.summary['episodes']} episodes, weights {here.summary['weights_sha256']}")
    assert there.summary["status"] == "done" and there.summary["restarts"] == 2 and there.summary["recoveries"] >= 1
    assert there.summary["weights_sha256"] == here.summary["weights_sha256"]
    assert len(here.episodes) > 0 and there.episodes.equals(here.episodes)
    assert there.metrics["frames"].equals(here.metrics["frames"])
