"""Adam's step on a CPU for a weight that has a bf16 copy, in one pass over the memory of both."""

import math

import numpy as np
import torch
from torch import Tensor

from oppo_actors.compiled import compiled
from oppo_actors.cpu.rounded import rounded
from oppo_actors.cpu.shares import run_shares


def rounding_step(
    weight: Tensor, first: Tensor, second: Tensor, step: Tensor, lr: float, betas: tuple[float, float], epsilon: float
) -> None:
    """Apply the copy's gradient, and clear it. `first` and `second` are the moments."""
    copy, count, shares = rounded(weight), step.add_(1).item(), torch.get_num_threads()
    assert copy.grad is not None
    assert weight.grad is None
    tensors = weight, first, second, copy.detach().view(torch.int16), copy.grad.contiguous().view(torch.int16)
    arrays = [np.array_split(tensor.detach().view(-1).numpy(), shares) for tensor in tensors]
    rate, scale = lr / (1 - betas[0] ** count), 1 / math.sqrt(1 - betas[1] ** count)
    constants = np.array([1 - betas[0], betas[1], 1 - betas[1], rate, scale, epsilon], np.float32)
    run_shares(lambda share: _step(*(parts[share] for parts in arrays), constants), shares)
    copy.grad = None


@compiled
def _step(
    weight: np.ndarray, first: np.ndarray, second: np.ndarray, copy: np.ndarray, of_copy: np.ndarray, given: np.ndarray
) -> None:
    first_gain, second_decay, second_gain, rate, scale, epsilon = given
    for place in range(len(weight)):
        gradient = np.int32(of_copy[place] << 16).view(np.float32)
        mean = first[place] + first_gain * (gradient - first[place])
        square = second_decay * second[place] + second_gain * gradient * gradient
        value = np.float32(weight[place] - rate * mean / (np.sqrt(square) * scale + epsilon))
        first[place], second[place], weight[place] = mean, square, value
        bits = value.view(np.int32)
        copy[place] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # To the nearest, ties to even.
