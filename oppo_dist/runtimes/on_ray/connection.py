"""Which Ray to use."""

import logging
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from oppo_dist.errors import InputError
from oppo_dist.resources import gpus, machine
from oppo_dist.resources.ray_nodes import FIXED_SIZE, FoundRay
from oppo_dist.runtimes.on_ray.loopback import loopback_ray
from oppo_dist.runtimes.on_ray.quirks import keeping_signal_handlers, plain_logs

KNOCK_SECONDS = 10


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """The Ray that the caller started; else the cluster at `address` or of this job; else a private one."""
    with plain_logs(), _joined(address):
        yield


@contextmanager
def _joined(address: str | None) -> Iterator[None]:
    if ray.is_initialized():
        yield
    elif address is None and not machine.in_ray_job():
        with loopback_ray(machine.cores(), gpus.count()):
            yield
    else:
        try:
            _knock(address)
            with keeping_signal_handlers():
                ray.init(address=address, logging_level=logging.ERROR)
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(f"cannot join the Ray at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


def running_ray(address: str | None) -> FoundRay | None:
    """The Ray that this process has joined, if any."""
    if not ray.is_initialized():
        return None
    resources = ray.cluster_resources()
    return FoundRay(may_grow(address), int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def may_grow(address: str | None) -> bool:
    """Whether nodes may join this process's Ray. A Slurm job or a placement group holds all that it ever will."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if ray.util.get_current_placement_group() or any(FIXED_SIZE in node["Labels"] for node in nodes):
        return False
    return address is not None or machine.in_ray_job() or len(nodes) > 1


def _knock(address: str | None) -> None:
    """Ray itself would try a closed port for minutes."""
    if match := re.fullmatch(r"\[?([^/\]]+)]?:(\d{1,5})", address or ""):
        socket.create_connection((match[1], int(match[2])), KNOCK_SECONDS).close()
