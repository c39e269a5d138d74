"""Opening a run's runtime, and resolving its placement on what the nodes there really have."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.stages import gpu_holders
from oppo_dist.resources import gpus, machine
from oppo_dist.resources.devices import gpu_count
from oppo_dist.resources.gpus import Gpu
from oppo_dist.resources.placement import ResolvedPlacement, fit_placement
from oppo_dist.resources.ray_nodes import FoundRay
from oppo_dist.runtimes.base import Runtime
from oppo_dist.runtimes.inline import InlineRuntime


def find_ray(config: Resolved) -> FoundRay | None:
    """Return the Ray that the run will join, or None if the run is inline or will start a private Ray."""
    address = config.placement.address
    if config.placement.runtime == "inline":
        return None
    if "ray" in sys.modules:
        from oppo_dist.runtimes.on_ray.connection import running_ray

        if found := running_ray(address):
            return found
    is_private = address is None and not machine.in_ray_job()
    return None if is_private else FoundRay(cluster=True, cpus=machine.cores(), gpus=0, is_joined=False)


def resolve_placement(
    config: Resolved, last_start: Mapping[str, Any] | None = None, cards: Sequence[Gpu] = ()
) -> ResolvedPlacement:
    return fit_placement(config, find_ray(config), last_start or {}, cards)


def resolve_placement_here(config: Resolved, last_start: Mapping[str, Any] | None = None) -> ResolvedPlacement:
    """Resolve the placement without starting workers. If they would use this machine's GPU, this process tries it."""
    placement = resolve_placement(config, last_start)
    is_here = placement.uses_gpu and find_ray(config) is None
    return resolve_placement(config, last_start, [gpus.try_gpu()]) if is_here else placement


def open_runtime(config: Resolved) -> Runtime:
    if config.placement.runtime == "inline":
        return InlineRuntime()
    from oppo_dist.runtimes.on_ray.runtime import RayRuntime

    return RayRuntime(config.placement.address)


def resolve_placement_on(runtime: Runtime, config: Resolved, last_start: Mapping[str, Any]) -> ResolvedPlacement:
    """Return the final placement. The runtime then holds the GPUs that were tried, if the run is to use them."""
    placement = resolve_placement(config, last_start)
    if holders := gpu_holders(placement):
        if not placement.cluster:  # Too few cards are refused below, unless the run falls back to the CPU.
            holders = holders[: gpu_count(find_ray(config))]
        placement = resolve_placement(config, last_start, runtime.try_gpus(holders))
        if gpu_holders(placement) != holders:
            runtime.end_all()
    return placement
