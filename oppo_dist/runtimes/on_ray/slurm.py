"""Ray on the nodes of a Slurm job, for `deploy/slurm.sbatch`.

    python -m oppo_dist.runtimes.on_ray.slurm head IP COMMAND...

starts a head here and a worker on each other node, and runs the command with `--address` added. `ray start` would take
fixed ports, a folder in /tmp that all users share, and the whole machine's memory, and would probe for a cloud.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil
from ray._private import node, services
from ray._private.parameter import RayParams

from oppo_dist.resources import machine
from oppo_dist.resources.ray_nodes import FIXED_SIZE, memory_split

NODE_LOST = 75
"""This exit status asks the batch script to queue the job again."""
JOIN_SECONDS, LEAVE_SECONDS = 600, 20
_PR_SET_CHILD_SUBREAPER = 36
_SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "memory_monitor_refresh_ms": 0,  # It would kill our workers when other jobs fill the node.
}


def run_head(ip: str, command: list[str]) -> int:
    count = int(os.environ["SLURM_JOB_NUM_NODES"])
    with _ray_node(ip) as head, _workers(head.gcs_address, count - 1) as workers:
        deadline = time.monotonic() + JOIN_SECONDS
        while _live_nodes(head) < count:
            if workers.poll() is not None or time.monotonic() > deadline:
                print(f"error: only {_live_nodes(head)} of the job's {count} nodes started Ray", file=sys.stderr)
                return 1
            time.sleep(0.5)

        driver = subprocess.Popen([*command, "--address", head.gcs_address])
        signal.signal(signal.SIGTERM, lambda *_: driver.terminate())
        while driver.poll() is None and workers.poll() is None and _is_alive(head):
            time.sleep(0.5)
        if driver.returncode == 0 or (workers.poll() is None and _is_alive(head)):
            return driver.returncode
        print("warning: Ray ended on one of the job's nodes", file=sys.stderr)  # No other can take its place.
        driver.terminate()
        return driver.wait() and NODE_LOST


def run_worker(address: str) -> int:
    """Run a worker node until the head closes this process's input, and return the exit status."""
    with _ray_node(services.get_node_ip_address(address), address) as worker:
        while _is_alive(worker):
            if select.select([sys.stdin], [], [], 0.5)[0]:
                return 0
    return 1


@contextmanager
def _ray_node(ip: str, head_address: str | None = None) -> Iterator[Any]:
    """Run a Ray node of the size that Slurm granted, on ports that were free."""
    memory, store = memory_split()
    with ExitStack() as stack:
        # Not under TMPDIR, which is often too long for a socket's path, or shared among the nodes.
        folder = stack.enter_context(tempfile.TemporaryDirectory("", "ray-", "/tmp", ignore_cleanup_errors=True))
        stack.enter_context(_leaving_no_process())
        parameters = RayParams(
            gcs_address=head_address,
            node_ip_address=ip,
            num_cpus=machine.cores(),
            num_gpus=machine.visible_gpus(),
            memory=memory,
            object_store_memory=store,
            resources={"TPU": 0},  # Looking for TPUs asks a metadata server.
            labels={FIXED_SIZE: "true"},
            temp_dir=folder,
            dashboard_agent_listen_port=0,
            no_monitor=True,
            _system_config=None if head_address else _SYSTEM_CONFIG,  # type: ignore[arg-type]
        )
        with patch.object(node.Node, "start_api_server", lambda *_, **__: None):
            started = node.Node(parameters, head=not head_address, shutdown_at_exit=False, spawn_reaper=False)
        stack.callback(started.kill_all_processes, check_alive=False, allow_graceful=False, wait=True)
        yield started


@contextmanager
def _leaving_no_process() -> Iterator[None]:
    """End every descendant on leaving. Ray's workers outlive their raylet, and without cgroups Slurm loses orphans."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # An orphan then becomes this process's child.
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=LEAVE_SECONDS)


@contextmanager
def _workers(address: str, count: int) -> Iterator[subprocess.Popen]:
    options = [f"--nodes={count}", f"--ntasks={count}", f"--exclude={os.environ['SLURMD_NODENAME']}"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # Some versions of srun do not inherit it.
        options.append(f"--cpus-per-task={cpus}")
    program = [sys.executable, "-m", __spec__.name, "worker", address]
    step = subprocess.Popen(["srun", *options, "--kill-on-bad-exit", *program], stdin=subprocess.PIPE)
    try:
        yield step
    finally:
        with suppress(subprocess.TimeoutExpired):  # Slurm ends the step with the job, but leaves its files.
            step.communicate(timeout=LEAVE_SECONDS)


def _live_nodes(head: Any) -> int:
    return sum(each.state == each.ALIVE for each in head.get_gcs_client().get_all_node_info().values())


def _is_alive(started: Any) -> bool:
    return not {"raylet", "gcs_server"} & {kind for kind, _ in started.dead_processes()}


if __name__ == "__main__":
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # Slurm sets it on the nodes where the job has GPUs.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(130))
    role, where, *rest = sys.argv[1:]
    sys.exit(run_head(where, rest) if role == "head" else run_worker(where))
