"""What is known of a Ray that the product does not start itself."""

import sys
from dataclasses import dataclass

from oppo_dist import machine


@dataclass(frozen=True)
class FoundRay:
    cluster: bool
    """Whether nodes may come and go, so that what the Ray holds now is no limit."""
    cpus: int
    gpus: int
    is_joined: bool = True
    """Until it is, the counts are only guesses."""


def find_ray(address: str | None) -> FoundRay | None:
    """None if the run will start a private Ray."""
    if "ray" in sys.modules:
        from oppo_dist.runtimes.on_ray.connection import running_ray

        if found := running_ray(address):
            return found
    if address is None and not machine.in_ray_job():
        return None
    return FoundRay(cluster=True, cpus=machine.cores(), gpus=0, is_joined=False)
