"""Keys that tell frames apart. `FrameKeys` works where the frames lie, so that a GPU sends back only the keys."""

import math
from hashlib import blake2b

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.envs.env_info import EnvInfo

SUMS = 3
KEY_BYTES = 8 * SUMS
EXACT_BITS = 53  # A float64 holds every whole number of this many bits.
CPU_BLOCK_BYTES = 2**17
"""How many bytes of frames are converted at once. As float64 they take 8 times as much, which should fit the cache."""
GPU_BLOCK_BYTES = 2**24


def hashes(rows: np.ndarray) -> list[int]:
    """Return a hash of each row's bytes. It fits an int64, and is the same in every process."""
    return [int.from_bytes(blake2b(row.tobytes(), digest_size=8).digest(), "little", signed=True) for row in rows]


class FrameKeys(nn.Module):
    """A universal hash: a frame's key is three sums of its bytes, each with its own fixed random weights.

    The weights are whole numbers, and small enough that no sum is ever rounded. So a frame has the same key on every
    device and in every batch. Two different Atari frames share a key with a probability of at most 2⁻⁹⁶.
    """

    _weights: Tensor

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()
        self._env = env
        weight_bits = EXACT_BITS - 8 - math.ceil(math.log2(env.frame_bytes))
        weights = np.random.default_rng(0).integers(2**weight_bits, size=(SUMS, env.frame_bytes))
        self.register_buffer("_weights", torch.from_numpy(weights), persistent=False)

    def forward(self, frames: Tensor) -> list[bytes]:
        """Return a key for each of the frames [N, ...]. A mission does not count."""
        if not len(frames):
            return []
        rows = self._env.without_text(frames).reshape(len(frames), -1).contiguous().view(torch.uint8)
        weights = self._weights.double()
        block_rows = max((CPU_BLOCK_BYTES if rows.is_cpu else GPU_BLOCK_BYTES) // rows.shape[1], 1)
        sums = torch.cat([(weights @ block.double().T).T for block in rows.split(block_rows)])
        return sums.long().contiguous().cpu().numpy().view(f"V{KEY_BYTES}").ravel().tolist()
