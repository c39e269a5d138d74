"""Asking a study's nodes about their GPUs, before any run is handed out."""

import logging
from collections.abc import Collection

from oppo_dist.api.config import Config
from oppo_dist.errors import InputError
from oppo_dist.resources import gpus
from oppo_dist.resources.reservations import GpuNodes, needs_of
from oppo_dist.runtimes.on_ray.run_pool import RunPool

log = logging.getLogger(__name__)


def gpu_supply(pool: RunPool, configs: Collection[Config], may_grow: bool) -> GpuNodes | None:
    """None if the runs are to use no GPU. If they insist on one and Ray has none yet, this waits for the first."""
    if not any(needs_of(config.resolved, has_gpus=True).gpus for config in configs):
        return None
    insists = any(needs_of(config.resolved, has_gpus=False).gpus for config in configs)
    tried = pool.try_gpus(wait_for_one=insists and may_grow)
    broken = {each.node: each.gpu for each in tried if each.gpu.problem}
    pool.keep_gpu_runs_off(broken.keys())
    nodes = [node for node in pool.nodes() if node.gpus]
    if broken:
        complaint = f"{next(iter(broken.values())).complaint}. {gpus.ADVICE}"
        if insists and not nodes:
            raise InputError(f"the study asks for cuda, but {complaint}. Install one, or use cpu")
        outcome = f"{len(broken)} of the nodes with GPUs get no GPU runs" if nodes else "the runs use the CPU"
        log.warning("%s, since %s", outcome, complaint)
    if not (usable := [each for each in tried if not each.gpu.problem]):
        return GpuNodes() if nodes else None  # Their GPUs were too busy to be tried.
    gpus_without_cpus = {node.id: node.gpus for node in nodes if not node.cpus}
    cores = [int(each.cores / gpus_without_cpus[each.node]) or 1 for each in usable if each.node in gpus_without_cpus]
    cards = [each.gpu for each in usable]
    return GpuNodes(
        min(card.memory_bytes for card in cards), any(card.is_exclusive for card in cards), min(cores, default=None)
    )
