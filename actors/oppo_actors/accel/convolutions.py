"""This module is a faster `ConvStack.forward` for CPUs.

The first layer, of stride 4 on few channels, is *folded* into one of stride 1 on many (space to depth), which fills
the processor's vectors.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oppo_actors.accel import direct
from oppo_actors.accel.plans import COLUMNS, ROWS
from oppo_actors.nn.conv_stack import ConvLayers, ConvStack, Geometry, cast_layers
from oppo_actors.nn.inference import cached
from oppo_actors.nn.layers import compute_type

BLOCK = 4
"""Folding turns each square of pixels with this side into channels."""
_BLOCK_ROW = {torch.uint8: torch.int32, torch.bfloat16: torch.int64, torch.float32: torch.complex128}
CACHED_IMAGES = 32
"""One core takes about so many images through PyTorch's convolutions without leaving its cache."""


def conv_stack(stack: ConvStack, images: Tensor) -> Tensor:
    dtype, first = compute_type(images), stack.geometry[0]
    folds = first.stride == BLOCK
    fills_tiles = len(images) % ROWS == 0 and all(layer.outputs % COLUMNS == 0 for layer in stack.geometry)
    if folds and fills_tiles and direct.suits_processor(dtype):
        return _by_own_kernels(stack, _padded(images, first, dtype), dtype)
    layers = cached(stack.layers, dtype, lambda: cast_layers(_folded(stack) if folds else stack.weights(), dtype))
    parts = images.split(CACHED_IMAGES) if len(images) > CACHED_IMAGES and torch.get_num_threads() == 1 else [images]
    results = [stack.convolve(fold_images(_padded(part, first, dtype)) if folds else part, layers) for part in parts]
    return torch.cat(results) if len(results) > 1 else results[0]


def _by_own_kernels(stack: ConvStack, images: Tensor, dtype: torch.dtype) -> Tensor:
    relu = stack.activation is torch.relu_
    x = (fold_pixels if images.dtype == torch.uint8 else fold_images)(images).permute(0, 2, 3, 1)
    for layer in cached(stack, dtype, lambda: [direct.DirectLayer(*each, dtype, relu) for each in _folded(stack)]):
        x = layer(x) if relu else stack.activation(layer(x))
    return x.flatten(1)


def _padded(images: Tensor, first: Geometry, dtype: torch.dtype) -> Tensor:
    padding = [first.padding, first.padding_after] * 2
    images = images if images.dtype == torch.uint8 else images.to(dtype)
    return functional.pad(images, padding) if any(padding) else images


def _folded(stack: ConvStack) -> ConvLayers:
    """Return the layers with a first one that, on padded and folded images, does what the stack's own does."""
    (weight, bias, sizes), *rest = stack.weights()
    kernel = sizes.kernel // BLOCK
    side = sizes.output_side + kernel - 1
    sizes = sizes._replace(inputs=sizes.inputs * BLOCK**2, side=side, kernel=kernel, stride=1, padding=0)
    weight = functional.pixel_unshuffle(weight, BLOCK).contiguous(memory_format=torch.channels_last)
    return [(weight, bias, sizes), *rest]


def fold_images(images: Tensor) -> Tensor:
    """Fold [N, C, H, W] into channels-last [N, 16 C, H / 4, W / 4]. No gradient passes through it."""
    rows = images.contiguous().view(_BLOCK_ROW[images.dtype])  # Four pixels move as one number.
    blocks = rows.unflatten(2, (-1, BLOCK)).permute(0, 2, 4, 1, 3)
    return torch.stack(blocks.unbind(3), 3).flatten(3).view(images.dtype).permute(0, 3, 1, 2)


def fold_pixels(images: Tensor) -> Tensor:
    """Do what `fold_images` does, for uint8 images and with a compiled kernel."""
    from oppo_actors.accel import kernels

    count, channels, side, _ = images.shape
    rows = images.contiguous().flatten(1).view(torch.int32)
    folded = torch.empty_like(rows)
    kernels.gather(folded.numpy(), rows.numpy(), _places(channels, side // BLOCK))
    return folded.view(torch.uint8).view(count, side // BLOCK, side // BLOCK, channels * BLOCK**2).permute(0, 3, 1, 2)


@cache
def _places(channels: int, side: int) -> np.ndarray:
    rows = np.arange(channels * side * BLOCK * side, dtype=np.uint32).reshape(channels, side, BLOCK, side)
    return rows.transpose(1, 3, 0, 2).ravel()
