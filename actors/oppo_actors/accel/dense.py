"""This module speeds up dense layers with many inputs, in their products and in Adam's step on their weights."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

from oppo_actors.accel.direct import DirectLayer, suits_processor
from oppo_actors.accel.parallel import run_shards
from oppo_actors.accel.plans import COLUMNS, ROWS
from oppo_actors.nn.conv_stack import Geometry
from oppo_actors.nn.inference import cached, is_acting
from oppo_actors.nn.layers import compute_type

WIDE = 1024
SMALL_BATCHES = range(9, 65)
_HAS_WIDE_VECTORS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_copies = WeakIdKeyDictionary()


def wide_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not inputs.is_cpu:  # The layer was moved after it was placed.
        return functional.linear(inputs, weight, bias)
    dtype, (outputs, width) = compute_type(inputs), weight.shape
    if is_acting() and len(inputs) <= ROWS and outputs % COLUMNS == width % ROWS == 0 and suits_processor(dtype):
        one_pixel = Geometry(width, outputs, side=1, output_side=1, kernel=1, stride=1, padding=0)
        layer = cached(weight, dtype, lambda: DirectLayer(weight[..., None, None], bias, one_pixel, dtype, False))
        filled = functional.pad(inputs.to(dtype), (0, 0, 0, ROWS - len(inputs)))  # Reading the weights takes the time.
        return layer(filled[:, None, None]).flatten(1)[: len(inputs)]
    if _HAS_WIDE_VECTORS and inputs.dtype == dtype == torch.float32:
        return _Linear.apply(inputs, weight, bias)
    weight = bf16_copy(weight) if dtype == torch.bfloat16 else weight
    if len(inputs) in SMALL_BATCHES:  # The transposed product is up to twice as fast.
        return torch.addmm(bias[:, None], weight, inputs.T).T.contiguous()
    return functional.linear(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    """This sends fp32 products to oneDNN. PyTorch would use MKL, which leaves AVX-512 unused on AMD's processors."""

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


def keep_bf16_copy(weight: Tensor) -> None:
    """Give a weight a lasting bf16 copy, which gets its gradient in bf16 layers. A step outside PyTorch writes both.

    At a small batch, rounding a large weight and widening its gradient take longer than the products themselves.
    """
    _copies[weight] = weight.detach().bfloat16().requires_grad_(), weight._version


def bf16_copy(weight: Tensor) -> Tensor:
    """Return the weight's copy, made afresh if PyTorch has changed the weight, or the weight itself if it has none."""
    if weight not in _copies:
        return weight
    if _copies[weight][1] != weight._version:
        keep_bf16_copy(weight)
    copy: Tensor = _copies[weight][0]
    return copy


def step_with_bf16_copy(
    weight: Tensor, avg: Tensor, avg_sq: Tensor, step: Tensor, lr: float, betas: tuple[float, float], epsilon: float
) -> None:
    """Take an Adam step on a weight and its copy, and clear the copy's gradient. `avg` and `avg_sq` are the moments."""
    from oppo_actors.accel import kernels

    copy, count, shards = bf16_copy(weight), step.add_(1).item(), torch.get_num_threads()
    assert copy.grad is not None
    assert weight.grad is None
    tensors = weight, avg, avg_sq, copy.detach().view(torch.int16), copy.grad.contiguous().view(torch.int16)
    arrays = [np.array_split(tensor.detach().view(-1).numpy(), shards) for tensor in tensors]
    rate, scale = lr / (1 - betas[0] ** count), 1 / math.sqrt(1 - betas[1] ** count)
    constants = np.array([1 - betas[0], betas[1], 1 - betas[1], rate, scale, epsilon], np.float32)
    run_shards(lambda shard: kernels.adam_step(*(parts[shard] for parts in arrays), constants), shards)
    copy.grad = None
