"""The files in deploy/, and the shell scripts."""

import os
import shlex
import shutil
import socket
import subprocess
from importlib import metadata
from pathlib import Path

import psutil
import pytest
import redis
import yaml
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.cluster.launched import wait_for

ROOT = Path(__file__).parents[2]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program) and "CI" not in os.environ, reason=f"needs {program}")


@needs("shellcheck")
def test_shellcheck_passes_every_script():
    files = [path for folder in ("cluster", "deploy") for path in (ROOT / folder).iterdir()]
    files += ROOT.glob("examples/*.sh")
    scripts = [path for path in files if path.read_text().startswith("#!")]
    assert ROOT / "deploy/slurm.sbatch" in scripts
    subprocess.run(["shellcheck", *scripts], check=True)


@needs("redis-server")
def test_redis_wants_its_password_shows_it_nowhere_and_keeps_everything_in_memory(tmp_path):
    password = 'a "quoted" \\ #pässword'
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [ROOT / "deploy/start-redis.sh", "127.0.0.2", "--port", str(port)]
    environment = os.environ | {"REDISCLI_AUTH": password}
    with subprocess.Popen(command, env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            process = psutil.Process(server.pid)
            wait_for(lambda: len(process.net_connections()) >= 2, "Redis to listen", 30)
            assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1", "127.0.0.2"}
            with pytest.raises(redis.AuthenticationError):
                redis.Redis("127.0.0.2", port, retry=Retry(NoBackoff(), 0)).ping()
            client = redis.Redis("127.0.0.2", port, password=password, decode_responses=True)
            client.set("key", "value")
            assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
            assert "quoted" not in " ".join(process.cmdline())
        finally:
            server.terminate()
        assert "quoted" not in server.stdout.read()
    assert not list(tmp_path.iterdir())


def test_redis_does_not_start_without_a_password():
    environment = os.environ | {"REDISCLI_AUTH": ""}
    command = [ROOT / "deploy/start-redis.sh", "127.0.0.1", "--port", "0"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)
    assert result.returncode and "must hold the password" in result.stderr


def test_the_ray_job_wants_a_token_holds_no_secret_and_removes_its_cluster():
    job = yaml.safe_load((ROOT / "deploy/rayjob.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    assert cluster["rayVersion"] == metadata.version("ray") and cluster["authOptions"] == {"mode": "token"}
    assert job["shutdownAfterJobFinishes"] and cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    head = cluster["headGroupSpec"]["template"]["spec"]
    for container in head["initContainers"] + head["containers"]:
        (password,) = [variable for variable in container["env"] if variable["name"] == "REDISCLI_AUTH"]
        assert "secretKeyRef" in password["valueFrom"] and "value" not in password


def test_every_pod_gets_the_buckets_credentials():
    cluster = yaml.safe_load((ROOT / "deploy/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert group["template"]["spec"]["containers"][0]["envFrom"][0]["secretRef"]["name"] == "oppo-dist-bucket"


def test_the_image_holds_what_the_ray_job_runs():
    job = yaml.safe_load((ROOT / "deploy/rayjob.yaml").read_text())["spec"]
    (sidecar,) = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["initContainers"]
    programs = {f"cluster/{shlex.split(job['entrypoint'])[0]}", sidecar["command"][0].removeprefix("/opt/oppo-dist/")}
    copied = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert programs <= copied and all(os.access(ROOT / program, os.X_OK) for program in programs)
    assert all((ROOT / path).exists() for path in copied)
