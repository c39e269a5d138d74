"""What is known, before anything starts, of a Ray that the product does not start itself."""

import sys
from dataclasses import dataclass

from oppo_dist import machine


@dataclass(frozen=True)
class FoundRay:
    cluster: bool
    """Whether nodes may come and go, so that what the Ray holds now is no limit."""
    cpus: int
    gpus: int


def find_ray(address: str | None) -> FoundRay | None:
    """None if the run will start a private Ray."""
    if "ray" in sys.modules:
        from oppo_dist.runtimes.on_ray.connection import running_ray

        if found := running_ray(cluster=address is not None or machine.in_ray_job()):
            return found
    if address is None and not machine.in_ray_job():
        return None
    return FoundRay(cluster=True, cpus=machine.cores(), gpus=machine.gpus())
