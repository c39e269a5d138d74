"""Choosing the Ray to use, connecting to it, and finding out what it holds."""

import logging
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import ray

from oppo_dist.errors import InputError
from oppo_dist.resources import gpus, machine
from oppo_dist.resources.ray_nodes import FIXED_SIZE, FoundRay
from oppo_dist.runtimes.on_ray.loopback import loopback_ray
from oppo_dist.runtimes.on_ray.quirks import keeping_signal_handlers, plain_logs

CONNECT_SECONDS = 10

reserved: ContextVar[FoundRay | None] = ContextVar("reserved", default=None)
"""A task sets this to what it holds for a run's workers. They then stay on its node and GPU, and reserve nothing."""


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Use the Ray that the caller started; else the cluster at `address` or of this job; else start a private one."""
    with plain_logs(), ExitStack() as stack:
        if not ray.is_initialized():
            if address is None and not machine.in_ray_job():
                stack.enter_context(loopback_ray(machine.cores(), gpus.count()))
            else:
                _join(address)
                stack.callback(ray.shutdown)
        yield


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def running_ray(address: str | None) -> FoundRay | None:
    """Describe the Ray that this process has joined, or return None if it has joined none."""
    if not ray.is_initialized():
        return None
    resources = ray.cluster_resources()
    return reserved.get() or FoundRay(may_grow(address), int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def may_grow(address: str | None) -> bool:
    """Return whether nodes may join this Ray. A Slurm job or a placement group holds all that it ever will."""
    nodes = live_nodes()
    if reserved.get() or ray.util.get_current_placement_group() or any(FIXED_SIZE in node["Labels"] for node in nodes):
        return False
    return address is not None or machine.in_ray_job() or len(nodes) > 1


def _join(address: str | None) -> None:
    """Join a cluster. Its port is tried first, since Ray itself would retry a closed one for minutes."""
    try:
        if match := re.fullmatch(r"\[?([^/\]]+)]?:(\d{1,5})", address or ""):
            socket.create_connection((match[1], int(match[2])), CONNECT_SECONDS).close()
        with keeping_signal_handlers():
            ray.init(address=address, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot join the Ray at {address}: {error}") from error
