"""Layers that the agents' networks and the bonuses share."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.cpu.dense import wide_linear

WIDE = 1024

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    return zero_bias(layer)


def fan_in_uniform(layer: Layer, limit: float) -> Layer:
    """Weights from U(±limit / sqrt(fan in))."""
    bound = limit / math.sqrt(layer.weight[0].numel())
    nn.init.uniform_(layer.weight, -bound, bound)
    return zero_bias(layer)


def zero_bias(layer: Layer) -> Layer:
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if inputs.is_cpu and weight.shape[1] > WIDE:
        return wide_linear(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def mixed_precision(like: Tensor, enabled: bool) -> torch.autocast:
    return torch.autocast(like.device.type, torch.bfloat16, enabled=enabled)
