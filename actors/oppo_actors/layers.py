"""Layers that the agents' networks and the bonuses share."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.cpu_kernels import BLOCK, convolve, fold_images, fold_weight, wide_linear
from oppo_actors.exact import threads

NATURE_CONVS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Channels, kernel and stride of each layer."""
WIDE = 1024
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
    if inputs.is_cpu and weight.shape[1] > WIDE:
        return wide_linear(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def mixed_precision(like: Tensor, enabled: bool) -> torch.autocast:
    return torch.autocast(like.device.type, torch.bfloat16, enabled=enabled)


@contextmanager
def acting() -> Iterator[None]:
    """One thread, no gradients, and weights that stand still: each is cast to bf16 once, not at every step."""
    with threads(1), torch.no_grad(), torch.autocast("cpu", enabled=False):  # Casts last until the outermost ends.
        yield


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
        kind = images.device.type
        dtype = torch.bfloat16 if torch.is_autocast_enabled(kind) else torch.float32
        folds = images.is_cpu and self._geometry[0][0] == BLOCK
        parameters = []
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, nn.Conv2d)
            assert layer.bias is not None
            weight = layer.weight * self._scale if depth == 0 and self._scale != 1 else layer.weight
            weight = fold_weight(weight) if depth == 0 and folds else weight
            parameters.append((weight.to(dtype), layer.bias.to(dtype)))
        if images.is_cpu and len(images) > CACHED_IMAGES and torch.get_num_threads() == 1:
            return torch.cat([self._through(part, parameters, folds) for part in images.split(CACHED_IMAGES)])
        return self._through(images, parameters, folds)

    def _through(self, x: Tensor, parameters: list[tuple[Tensor, Tensor]], folds: bool) -> Tensor:
        dtype, geometry = parameters[0][0].dtype, self._geometry
        if folds:
            _, padding, odd = geometry[0]
            x = x if x.dtype == torch.uint8 else x.to(dtype)
            x = fold_images(functional.pad(x, [padding, padding + odd] * 2) if padding or odd else x)
            geometry = [(1, 0, 0), *geometry[1:]]
        x = x.to(dtype, memory_format=torch.channels_last)
        convolution = convolve if x.is_cpu else functional.conv2d
        for (weight, bias), (stride, padding, odd) in zip(parameters, geometry, strict=True):
            x = functional.pad(x, (0, 1, 0, 1)) if odd else x
            x = self._activation(convolution(x, weight, bias, stride, padding))
        return x.permute(0, 2, 3, 1).flatten(1)
