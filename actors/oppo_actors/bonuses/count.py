"""Exact visit counts."""

from hashlib import blake2b

import cv2
import numpy as np
import torch
from torch import Tensor

from oppo_actors.bonuses.base import OnlineBonus
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Count as AtLeastOne
from oppo_actors.fields import Positive
from oppo_actors.transitions import Transitions


class Count(OnlineBonus):
    """Novelty 1/n, where n includes this visit. Cells are told apart by a 64-bit hash.

    An image's cell is the frame shrunk to `side` x `side` with `levels` greys. A real vector's is its entries
    rounded to multiples of `bin_width`. The tile's one-hot states are cells already.
    """

    is_count = True

    def __init__(self, env: EnvInfo, side: AtLeastOne = 11, levels: AtLeastOne = 8, bin_width: Positive = 0.1) -> None:
        super().__init__(env)
        if side > 84 or not 2 <= levels <= 256:
            raise ValueError("bonus.side can be at most 84, and bonus.levels runs from 2 to 256")
        self._env, self._side, self._levels, self._bin_width = env, side, levels, bin_width
        self._visits: dict[int, int] = {}

    def update(self, batch: Transitions) -> Tensor:
        counts = []
        for cell in self._cells(batch.frame.cpu().numpy()):
            key = int.from_bytes(blake2b(cell.tobytes(), digest_size=8).digest(), "little", signed=True)
            self._visits[key] = visits = self._visits.get(key, 0) + 1
            counts.append(visits)
        return 1 / torch.tensor(counts)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([list(self._visits), list(self._visits.values())], dtype=torch.int64)

    def set_extra_state(self, state: Tensor) -> None:
        self._visits = dict(zip(*state.tolist(), strict=True))

    def _cells(self, frames: np.ndarray) -> np.ndarray:
        if self._env.has_images:
            small = [cv2.resize(frame, (self._side, self._side), interpolation=cv2.INTER_AREA) for frame in frames]
            return np.array(small, np.uint16) * self._levels // 256
        return frames if self._env.kind == "tile" else np.rint(frames / self._bin_width) + 0.0  # Turns -0 into 0.
