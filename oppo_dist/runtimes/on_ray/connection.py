"""Which Ray to use."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from oppo_dist import machine
from oppo_dist.errors import InputError
from oppo_dist.runtimes.found_ray import FoundRay
from oppo_dist.runtimes.on_ray.loopback import loopback_ray
from oppo_dist.runtimes.on_ray.quirks import keeping_signal_handlers, plain_logs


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
        with loopback_ray(machine.cores()):
            yield
    else:
        try:
            with keeping_signal_handlers():
                ray.init(address=address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"cannot join the Ray at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


def running_ray(cluster: bool) -> FoundRay | None:
    """The Ray that this process has joined. A placement group, such as Tune's, holds all that it ever will."""
    if not ray.is_initialized():
        return None
    has_nodes = sum(node["Alive"] for node in ray.nodes()) > 1
    resources = ray.cluster_resources()
    is_open = (cluster or has_nodes) and ray.util.get_current_placement_group() is None
    return FoundRay(is_open, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
