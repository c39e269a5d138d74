"""Layers that the agents' networks and the bonuses share."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

NATURE_CONVS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Channels, kernel and stride of each layer."""
SMALL_BATCHES = range(9, 65)
CACHED_IMAGES = 32
"""About as many as one core takes through the convolutions without leaving its cache."""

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
    """`functional.linear`. For a few dozen rows on a CPU the transposed product is up to twice as fast."""
    if inputs.is_cpu and len(inputs) in SMALL_BATCHES and weight.shape[1] > 1024:
        return torch.addmm(bias[:, None], weight, inputs.T).T.contiguous()
    return functional.linear(inputs, weight, bias)


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def mixed_precision(like: Tensor, enabled: bool) -> torch.autocast:
    return torch.autocast(like.device.type, torch.bfloat16, enabled=enabled)


class ConvStack(nn.Module):
    """Convolutions from [N, C, side, side] to [N, features], flattened in channels-last order, which needs no copy.

    `same` pads as TensorFlow's SAME does, with the odd pixel at the end. `scale` multiplies the input; it is
    applied to the first layer's weights, which are far fewer than a batch's pixels.
    """

    def __init__(
        self,
        channels: int,
        side: int,
        shapes: Sequence[tuple[int, int, int]] = NATURE_CONVS,
        *,
        same: bool = False,
        scale: float = 1.0,
        activation: Callable[[Tensor], Tensor] = torch.relu_,
        initialise: Callable[[nn.Conv2d], nn.Conv2d] = orthogonal,
    ) -> None:
        super().__init__()
        self._scale, self._activation = scale, activation
        self._geometry: list[tuple[int, int, int]] = []
        layers = []
        for width, kernel, stride in shapes:
            out = math.ceil(side / stride) if same else (side - kernel) // stride + 1
            padding = max((out - 1) * stride + kernel - side, 0)
            layers.append(initialise(nn.Conv2d(channels, width, kernel, stride)))
            self._geometry.append((stride, padding // 2, padding % 2))
            channels, side = width, out
        self.layers = nn.ModuleList(layers)
        self.features = channels * side * side

    def forward(self, images: Tensor) -> Tensor:
        if images.is_cpu and len(images) > CACHED_IMAGES and torch.get_num_threads() == 1:
            return torch.cat([self(part) for part in images.split(CACHED_IMAGES)])
        x = _channels_last_floats(images)
        for depth, (layer, (stride, padding, odd)) in enumerate(zip(self.layers, self._geometry, strict=True)):
            assert isinstance(layer, nn.Conv2d)
            weight = layer.weight * self._scale if depth == 0 and self._scale != 1 else layer.weight
            x = functional.pad(x, (0, 1, 0, 1)) if odd else x
            x = self._activation(functional.conv2d(x, weight, layer.bias, stride, padding))
        return x.permute(0, 2, 3, 1).flatten(1)


def _channels_last_floats(images: Tensor) -> Tensor:
    if images.is_cpu and images.dtype == torch.uint8:  # Twice as fast as changing the memory format.
        return torch.stack(images.unbind(1), -1).permute(0, 3, 1, 2).float()
    return images.contiguous(memory_format=torch.channels_last).float()
