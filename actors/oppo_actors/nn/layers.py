"""The agents' networks and the bonuses share these dense layers, initialisers and helpers for mixed precision."""

import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    return zero_bias(layer)


def fan_in_uniform(layer: Layer, limit: float) -> Layer:
    """Draw the layer's weights from U(±limit / sqrt(fan in)), and zero its bias."""
    bound = limit / math.sqrt(layer.weight[0].numel())
    nn.init.uniform_(layer.weight, -bound, bound)
    return zero_bias(layer)


def zero_bias(layer: Layer) -> Layer:
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Dense(nn.Linear):
    product: Callable[..., Tensor] = staticmethod(functional.linear)  # `place` may attach a faster one.

    def forward(self, input: Tensor) -> Tensor:
        return self.product(input, self.weight, self.bias)


class NoisyDense(nn.Module):
    """This linear layer has factorised Gaussian noise (Fortunato et al. 2018). One draw serves the whole batch."""

    product: Callable[..., Tensor] = staticmethod(functional.linear)

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma * bound))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma * bound))

    def forward(self, inputs: Tensor, normal: Tensor) -> Tensor:
        """`normal` holds standard normal draws, the inputs' and then the outputs'. No noisy matrix is formed."""
        into, out_of = (normal.sign() * normal.abs().sqrt()).split(list(self.weight.shape[::-1]))
        noise = self.product(inputs * into, self.weight_sigma, self.bias_sigma) * out_of
        return self.product(inputs, self.weight, self.bias) + noise


def compute_type(inputs: Tensor) -> torch.dtype:
    return torch.bfloat16 if torch.is_autocast_enabled(inputs.device.type) else torch.float32


def mixed_precision(like: Tensor, enabled: bool) -> torch.autocast:
    return torch.autocast(like.device.type, torch.bfloat16, enabled=enabled)
