"""The rollout service as a Ray actor. It holds segments by value, so they outlive the actor that played them."""

from typing import Any

import numpy as np
import ray

from oppo_actors.arrays import decode, encode
from oppo_actors.segment import Segment
from oppo_dist.service.base import RolloutService, RoundKey, Shelf, whole_round


class RayService(RolloutService):
    """A handle, which travels to every worker."""

    def __init__(self, groups: int, max_rounds: int) -> None:
        self.shelf: Any = ray.remote(_RemoteShelf).options(num_cpus=0).remote(groups, max_rounds)

    def put(self, key: RoundKey, group: int, segment: Segment) -> None:
        ray.get(self.shelf.put.remote(key, group, encode(segment.arrays())))

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        ray.get(self.shelf.put_novelty.remote(key, novelty))

    def read(self, key: RoundKey, *, take: bool) -> Segment:
        encoded, novelty = ray.get(self.shelf.read.remote(key, take))
        return whole_round([Segment(**decode(data)) for data in encoded], novelty)


class _RemoteShelf(Shelf[bytes]):
    """Ray rewrites the methods of a class that it makes an actor of, so it gets a class of its own."""
