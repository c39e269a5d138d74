"""The rollout service inside one process."""

import numpy as np

from oppo_actors.segment import Segment
from oppo_dist.service.base import RolloutService, RoundKey, Shape, redone_differently, whole_round
from oppo_dist.service.shelf import Shelf


class MemoryService(RolloutService):
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._shelf: Shelf[Segment] = Shelf(shape.max_rounds)

    def put(self, key: RoundKey, group: int, segment: Segment) -> None:
        earlier = self._shelf.put(key, group, segment)
        if earlier and not all(map(np.array_equal, earlier.arrays().values(), segment.arrays().values())):
            raise redone_differently(key, group)

    def put_novelty(self, key: RoundKey, novelty: np.ndarray) -> None:
        self._shelf.put_novelty(key, novelty)

    def read(self, key: RoundKey, *, scored: bool = False) -> Segment:
        held = self._shelf.read(key)
        return whole_round(key, self._shape, held.segments, held.novelty, scored)

    def release(self, key: RoundKey) -> None:
        self._shelf.release(key)
