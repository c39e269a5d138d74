"""This bonus counts visits exactly, in a table of discretised observations."""

from hashlib import blake2b
from typing import Annotated

import cv2
import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import OnlineBonus
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.base import FRAME_SIZE, EnvInfo
from oppo_actors.fields import Positive, Whole
from oppo_actors.rollout.transitions import Transitions

Side = Annotated[Whole, Field(ge=1, le=FRAME_SIZE)]
Levels = Annotated[Whole, Field(ge=2, le=256)]


def _unused_settings(env: EnvInfo) -> dict[str, str]:
    unused = dict.fromkeys(() if env.has_images else ("bonus.side", "bonus.levels"), "the observations are not images")
    return unused | ({} if env.dtype == "float32" else {"bonus.bin_width": "the observations are not real vectors"})


SPEC = BonusSpec(is_neural=False, is_exact=True, unused_settings=_unused_settings)


class Count(OnlineBonus):
    """The novelty is 1/n, where n counts visits to the cell, this one included. A 64-bit hash tells cells apart.

    An image's cell is the frame shrunk to `side` x `side` with `levels` greys. A real vector's is its entries
    rounded to multiples of `bin_width`. The tile's one-hot states are cells already.
    """

    is_count = True

    def __init__(self, env: EnvInfo, side: Side = 11, levels: Levels = 8, bin_width: Positive = 0.1) -> None:
        super().__init__(env)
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
        return frames if self._env.is_one_hot else np.rint(frames / self._bin_width) + 0.0  # Turns -0 into 0.
