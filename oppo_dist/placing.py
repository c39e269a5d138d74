"""Opening a run's runtime, and settling its placement on what the nodes there really have."""

from dataclasses import replace

from oppo_dist.devices import gpu_count
from oppo_dist.plan import Plan
from oppo_dist.runtimes.base import Runtime
from oppo_dist.runtimes.inline import InlineRuntime
from oppo_dist.setup import ray_of, settle
from oppo_dist.stages import gpu_holders


def open_runtime(plan: Plan) -> Runtime:
    if plan.setup.runtime == "inline":
        return InlineRuntime()
    from oppo_dist.runtimes.on_ray.runtime import RayRuntime

    return RayRuntime(plan.config.placement.address)


def placed(plan: Plan, runtime: Runtime) -> Plan:
    """The plan with its final set-up. The runtime then holds the GPUs that were tried, if the run is to use them."""
    setup = settle(plan.config, plan.last_start)
    if holders := gpu_holders(setup):
        if not setup.cluster:  # Too few cards are refused below, unless the run falls back to the CPU.
            holders = holders[: gpu_count(ray_of(plan.config))]
        setup = settle(plan.config, plan.last_start, runtime.try_gpus(holders))
        if gpu_holders(setup) != holders:
            runtime.end_all()
    return replace(plan, setup=setup)
