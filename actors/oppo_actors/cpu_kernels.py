"""The same products as PyTorch's own layers, arranged as a CPU computes them fastest. `docs/speed.md` has the gains."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 4
"""The side of the pixel blocks that `fold_images` makes into channels."""
SMALL_BATCHES = range(9, 65)
_BLOCK_ROW = {torch.uint8: torch.int32, torch.bfloat16: torch.int64, torch.float32: torch.complex128}
_HAS_WIDE_VECTORS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def fold_images(images: Tensor) -> Tensor:
    """Space to depth: [N, C, H, W] as channels-last [N, 16 C, H / 4, W / 4]. No gradient passes through it."""
    rows = images.contiguous().view(_BLOCK_ROW[images.dtype])  # Four pixels move as one number.
    blocks = rows.unflatten(2, (-1, BLOCK)).permute(0, 2, 4, 1, 3)
    return torch.stack(blocks.unbind(3), 3).flatten(3).view(images.dtype).permute(0, 3, 1, 2)


def fold_weight(weight: Tensor) -> Tensor:
    """The kernel that, at stride 1 on folded images, does what `weight` does at stride 4."""
    return functional.pixel_unshuffle(weight, BLOCK).contiguous(memory_format=torch.channels_last)


def convolve(inputs: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
    """For channels-last tensors of one type."""
    if inputs.dtype == torch.bfloat16 and inputs.requires_grad:
        return _Convolution.apply(inputs, weight, bias, stride, padding)
    return functional.conv2d(inputs, weight, bias, stride, padding)


def wide_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _HAS_WIDE_VECTORS and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight, bias)
    if len(inputs) in SMALL_BATCHES:  # The transposed product is up to twice as fast.
        return torch.addmm(bias[:, None], weight, inputs.T).T.contiguous()
    return functional.linear(inputs, weight, bias)


class _Convolution(torch.autograd.Function):
    """In bf16, a weight's gradient is faster as one matrix product with the input's patches."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.geometry = stride, padding
        return functional.conv2d(inputs, weight, bias, stride, padding)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        (inputs, weight), (stride, padding) = context.saved_tensors, context.geometry
        width, channels, kernel, _ = weight.shape
        of_inputs = torch.ops.aten.convolution_backward(
            gradient, inputs, weight, None, [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1, [True, False, False]
        )[0]
        pixels = (functional.pad(inputs, [padding] * 4) if padding else inputs).permute(0, 2, 3, 1)
        patches = pixels.unfold(1, kernel, stride).unfold(2, kernel, stride).permute(0, 1, 2, 4, 5, 3)
        rows = gradient.permute(0, 2, 3, 1).reshape(-1, width)
        of_weight = (rows.T @ patches.reshape(len(rows), -1)).view(width, kernel, kernel, channels)
        return of_inputs, of_weight.permute(0, 3, 1, 2), rows.sum(0), None, None


class _Linear(torch.autograd.Function):
    """PyTorch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. These go to oneDNN."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        if len(inputs) in SMALL_BATCHES:
            return _times_transposed(weight, inputs).T.contiguous().add_(bias)
        return _times_transposed(inputs, weight).add_(bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        return _times_transposed(gradient, weight.T), _times_transposed(gradient.T, inputs.T), gradient.sum(0)


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
