"""The rollout service inside one process."""

import numpy as np

from oppo_actors.segment import Segment
from oppo_dist.service.base import RolloutService, RoundKey, Shelf, whole_round


class MemoryService(RolloutService):
    def __init__(self, groups: int, max_rounds: int) -> None:
        self._shelf: Shelf[Segment] = Shelf(groups, max_rounds)

    def put(self, key: RoundKey, group: int, segment: Segment) -> None:
        self._shelf.put(key, group, segment)

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        self._shelf.put_novelty(key, novelty)

    def read(self, key: RoundKey, *, take: bool) -> Segment:
        return whole_round(*self._shelf.read(key, take))
