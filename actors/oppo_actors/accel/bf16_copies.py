"""bf16 copies of large weights that outlast an update.

At a small batch, rounding such a weight and widening its gradient take longer than the products themselves.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from oppo_actors.accel.parallel import run_shards

_copies = WeakIdKeyDictionary()


def keep_bf16_copy(weight: Tensor) -> None:
    """From now on its gradient in bf16 layers goes to the copy. Whoever steps it outside PyTorch has to write both."""
    _copies[weight] = weight.detach().bfloat16().requires_grad_(), weight._version


def bf16_copy(weight: Tensor) -> Tensor:
    """The copy, made afresh if PyTorch has changed the weight; or the weight itself, if it has none."""
    if weight not in _copies:
        return weight
    if _copies[weight][1] != weight._version:
        keep_bf16_copy(weight)
    copy: Tensor = _copies[weight][0]
    return copy


def step_with_bf16_copy(
    weight: Tensor, first: Tensor, second: Tensor, step: Tensor, lr: float, betas: tuple[float, float], epsilon: float
) -> None:
    """Apply the copy's gradient, and clear it. `first` and `second` are the moments."""
    from oppo_actors.accel import kernels

    copy, count, shards = bf16_copy(weight), step.add_(1).item(), torch.get_num_threads()
    assert copy.grad is not None
    assert weight.grad is None
    tensors = weight, first, second, copy.detach().view(torch.int16), copy.grad.contiguous().view(torch.int16)
    arrays = [np.array_split(tensor.detach().view(-1).numpy(), shards) for tensor in tensors]
    rate, scale = lr / (1 - betas[0] ** count), 1 / math.sqrt(1 - betas[1] ** count)
    constants = np.array([1 - betas[0], betas[1], 1 - betas[1], rate, scale, epsilon], np.float32)
    run_shards(lambda shard: kernels.adam_step(*(parts[shard] for parts in arrays), constants), shards)
    copy.grad = None
