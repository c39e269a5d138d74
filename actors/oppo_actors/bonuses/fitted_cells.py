"""Cells of real vectors whose bins are fitted to the first play that a bonus sees, as `bonus.bin_width=auto` asks.

No one width suits all entries. A width of 0.1 hides MountainCar's speed, which stays below 0.07, and gives nearly every
step of a robot a cell of its own, so that nothing is counted.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.bonuses.frame_keys import hashes
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.rollout.transitions import Transitions

PLAIN_WIDTH = 0.1
"""The width where there is nothing to fit. It keeps whole numbers apart."""
LEAVING_SHARE = 1 / 8
"""At most this share of the first play's steps enter another cell."""
WIDTHS_IN_STEPS = 2 ** np.arange(1, 12, 0.25)
"""The widths that are tried in turn, as multiples of an entry's mean change in a step."""
STILL = 1e-4
"""An entry is still if its mean change in a step is below this share of its standard deviation."""
STILL_DEVIATIONS = 4
"""The width for a still entry, in standard deviations. One bin then holds all of a uniformly drawn goal's values."""


def fitted_bins(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre of each entry's middle bin and the bins' width, given the vectors [N, D] around N steps.

    Each moving entry's width is the same multiple of its mean change in a step. So a position, which changes steadily,
    gets fine bins, and a velocity that mostly follows the random actions gets coarse ones.
    """
    center = after.mean(0)
    deviation = after.std(0)
    step = np.abs(after - before).mean(0)
    is_plain = (after % 1 == 0).all(0) | (np.ptp(after, axis=0) == 0)
    is_moving = ~is_plain & (step >= STILL * deviation)

    start = ((before - center) / np.where(is_moving, step, 1))[:, is_moving]
    end = ((after - center) / np.where(is_moving, step, 1))[:, is_moving]
    for steps in WIDTHS_IN_STEPS:
        leaves_cell = (np.rint(start / steps) != np.rint(end / steps)).any(1)
        if leaves_cell.mean() <= LEAVING_SHARE:
            break
    width = np.select([is_plain, is_moving], [PLAIN_WIDTH, steps * step], STILL_DEVIATIONS * deviation)
    return np.where(is_plain, 0, center), width


class FittedCells(nn.Module):
    """Sorts real vectors into cells by `fitted_bins`. The first batch that it observes fixes them for the whole run."""

    center: Tensor
    width: Tensor
    is_fitted: Tensor

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()
        self._env = env
        size = math.prod(env.frame_shape)
        self.register_buffer("center", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("width", torch.full((size,), PLAIN_WIDTH, dtype=torch.float64))
        self.register_buffer("is_fitted", torch.tensor(False))

    def observe(self, batch: Transitions) -> None:
        if self.is_fitted:
            return
        before = self._rows(batch.scoring("state").frame)
        after = self._rows(batch.scoring("next_state").frame)
        center, width = fitted_bins(before, after)
        self.center.copy_(torch.from_numpy(center))
        self.width.copy_(torch.from_numpy(width))
        self.is_fitted.fill_(True)

    def keys_of(self, frames: Tensor) -> list[int]:
        """Return the hash of each frame's cell."""
        bins = np.rint((self._rows(frames) - self.center.cpu().numpy()) / self.width.cpu().numpy())
        return hashes(bins + 0.0)  # Adding 0 turns -0 into 0, whose bytes differ.

    def _rows(self, frames: Tensor) -> np.ndarray:
        return self._env.without_text(frames).flatten(1).cpu().numpy().astype(float)
