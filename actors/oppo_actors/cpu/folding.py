"""Space to depth: a first layer of stride 4 on few channels as one of stride 1 on many, which fills the vectors."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oppo_actors.cpu.plans import Geometry

BLOCK = 4
"""The side of the pixel blocks that become channels."""
_BLOCK_ROW = {torch.uint8: torch.int32, torch.bfloat16: torch.int64, torch.float32: torch.complex128}


def fold_images(images: Tensor) -> Tensor:
    """[N, C, H, W] as channels-last [N, 16 C, H / 4, W / 4]. No gradient passes through it."""
    rows = images.contiguous().view(_BLOCK_ROW[images.dtype])  # Four pixels move as one number.
    blocks = rows.unflatten(2, (-1, BLOCK)).permute(0, 2, 4, 1, 3)
    return torch.stack(blocks.unbind(3), 3).flatten(3).view(images.dtype).permute(0, 3, 1, 2)


def fold_pixels(images: Tensor) -> Tensor:
    """`fold_images` for uint8, compiled."""
    from oppo_actors.cpu import kernels

    count, channels, side, _ = images.shape
    rows = images.contiguous().flatten(1).view(torch.int32)
    folded = torch.empty_like(rows)
    kernels.gather(folded.numpy(), rows.numpy(), _places(channels, side // BLOCK))
    return folded.view(torch.uint8).view(count, side // BLOCK, side // BLOCK, channels * BLOCK**2).permute(0, 3, 1, 2)


def fold_weight(weight: Tensor) -> Tensor:
    """The kernel that, at stride 1 on folded images, does what `weight` does at stride 4."""
    return functional.pixel_unshuffle(weight, BLOCK).contiguous(memory_format=torch.channels_last)


def fold_geometry(geometry: Geometry) -> Geometry:
    """For images that were padded before they were folded."""
    kernel = geometry.kernel // BLOCK
    side = geometry.output_side + kernel - 1
    return geometry._replace(inputs=geometry.inputs * BLOCK**2, side=side, kernel=kernel, stride=1, padding=0)


@cache
def _places(channels: int, side: int) -> np.ndarray:
    rows = np.arange(channels * side * BLOCK * side, dtype=np.uint32).reshape(channels, side, BLOCK, side)
    return rows.transpose(1, 3, 0, 2).ravel()
