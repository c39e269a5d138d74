"""The agents' networks and the bonuses share one stack of convolutions, defined here."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.nn.inference import cached
from oppo_actors.nn.layers import compute_type, orthogonal

NATURE_CONVS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Each triple is one layer's channels, kernel size and stride."""


class Geometry(NamedTuple):
    """These are the sizes of one convolution of square, channels-last images."""

    inputs: int
    outputs: int
    side: int
    output_side: int
    kernel: int
    stride: int
    padding: int  # This many zeros come before the first pixel.

    @property
    def padding_after(self) -> int:
        return max((self.output_side - 1) * self.stride + self.kernel - self.side - self.padding, 0)


ConvLayers = list[tuple[Tensor, Tensor, Geometry]]


class ConvStack(nn.Module):
    """These convolutions map [N, C, side, side] to [N, features], flattened channels-last, which needs no copy.

    `same` pads as TensorFlow's SAME does, with the odd pixel at the end. `scale` multiplies the input; it is
    applied to the first layer's weights, which are far fewer than a batch's pixels.
    """

    cpu_kernel: Callable[["ConvStack", Tensor], Tensor] | None = None  # `place` may attach a faster `forward`.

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
        self.scale, self.activation = scale, activation
        self.geometry: list[Geometry] = []
        self.layers = nn.ModuleList()
        for width, kernel, stride in shapes:
            out = math.ceil(side / stride) if same else (side - kernel) // stride + 1
            padding = max((out - 1) * stride + kernel - side, 0) // 2
            self.layers.append(initialise(nn.Conv2d(channels, width, kernel, stride)))
            self.geometry.append(Geometry(channels, width, side, out, kernel, stride, padding))
            channels, side = width, out
        self.features = channels * side * side

    def forward(self, images: Tensor) -> Tensor:
        if self.cpu_kernel is not None and images.is_cpu:
            return self.cpu_kernel(self, images)
        dtype = compute_type(images)
        return self.convolve(images, cached(self.layers, dtype, lambda: cast_layers(self.weights(), dtype)))

    def convolve(self, images: Tensor, layers: ConvLayers) -> Tensor:
        x = images.to(layers[0][0].dtype, memory_format=torch.channels_last)
        for weight, bias, geometry in layers:
            before, after = geometry.padding, geometry.padding_after
            x = functional.pad(x, (0, after - before) * 2) if after > before else x
            x = self.activation(functional.conv2d(x, weight, bias, geometry.stride, before))
        return x.permute(0, 2, 3, 1).flatten(1)

    def weights(self) -> ConvLayers:
        """Return each layer's weight, bias and sizes, with `scale` applied."""
        layers: list[Any] = list(self.layers)
        first = layers[0].weight * self.scale if self.scale != 1 else layers[0].weight
        weights = [first, *(layer.weight for layer in layers[1:])]
        return list(zip(weights, (layer.bias for layer in layers), self.geometry, strict=True))


def cast_layers(layers: ConvLayers, dtype: torch.dtype) -> ConvLayers:
    return [(w.to(dtype, memory_format=torch.channels_last), b.to(dtype), sizes) for w, b, sizes in layers]
