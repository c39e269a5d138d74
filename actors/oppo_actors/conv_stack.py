"""The convolutions that the agents' networks and the bonuses share."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.acting import prepared
from oppo_actors.cpu import direct
from oppo_actors.cpu.folding import BLOCK, fold_geometry, fold_images, fold_pixels, fold_weight
from oppo_actors.cpu.plans import COLUMNS, ROWS, Geometry
from oppo_actors.layers import orthogonal

NATURE_CONVS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Channels, kernel and stride of each layer."""
CACHED_IMAGES = 32
"""About as many as one core takes through PyTorch's convolutions without leaving its cache."""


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
        self._geometry: list[Geometry] = []
        self.layers = nn.ModuleList()
        for width, kernel, stride in shapes:
            out = math.ceil(side / stride) if same else (side - kernel) // stride + 1
            padding = max((out - 1) * stride + kernel - side, 0) // 2
            self.layers.append(initialise(nn.Conv2d(channels, width, kernel, stride)))
            self._geometry.append(Geometry(channels, width, side, out, kernel, stride, padding))
            channels, side = width, out
        self.features = channels * side * side
        self._can_fold = shapes[0][2] == BLOCK
        self._fills_tiles = self._can_fold and all(width % COLUMNS == 0 for width, _, _ in shapes)

    def forward(self, images: Tensor) -> Tensor:
        dtype, folds = direct.compute_type(images), images.is_cpu and self._can_fold
        if folds and self._fills_tiles and len(images) % ROWS == 0 and direct.suits_processor(dtype):
            return self._directly(images, dtype)
        layers = prepared(self.layers, dtype, lambda: self._cast_layers(dtype, folds))
        if images.is_cpu and len(images) > CACHED_IMAGES and torch.get_num_threads() == 1:
            return torch.cat([self._through(part, layers, folds) for part in images.split(CACHED_IMAGES)])
        return self._through(images, layers, folds)

    def _directly(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        relu = self._activation is torch.relu_
        fold = fold_pixels if images.dtype == torch.uint8 else fold_images
        x = fold(self._padded(images, dtype)).permute(0, 2, 3, 1)
        for layer in prepared(self, dtype, lambda: [direct.DirectLayer(*of, dtype, relu) for of in self._layers(True)]):
            x = layer(x) if relu else self._activation(layer(x))
        return x.flatten(1)

    def _through(self, x: Tensor, layers: list[tuple[Tensor, Tensor, Geometry]], folds: bool) -> Tensor:
        dtype = layers[0][0].dtype
        x = (fold_images(self._padded(x, dtype)) if folds else x).to(dtype, memory_format=torch.channels_last)
        for weight, bias, geometry in layers:
            x = functional.pad(x, (0, 1, 0, 1)) if geometry.padding_after > geometry.padding else x
            x = self._activation(functional.conv2d(x, weight, bias, geometry.stride, geometry.padding))
        return x.permute(0, 2, 3, 1).flatten(1)

    def _cast_layers(self, dtype: torch.dtype, folds: bool) -> list[tuple[Tensor, Tensor, Geometry]]:
        return [
            (weight.to(dtype, memory_format=torch.channels_last), bias.to(dtype), geometry)
            for weight, bias, geometry in self._layers(folds)
        ]

    def _layers(self, folds: bool) -> Iterator[tuple[Tensor, Tensor, Geometry]]:
        for depth, (layer, geometry) in enumerate(zip(self.layers, self._geometry, strict=True)):
            assert isinstance(layer, nn.Conv2d)
            assert layer.bias is not None
            weight = layer.weight * self._scale if depth == 0 and self._scale != 1 else layer.weight
            if depth == 0 and folds:
                yield fold_weight(weight), layer.bias, fold_geometry(geometry)
            else:
                yield weight, layer.bias, geometry

    def _padded(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        padding = [self._geometry[0].padding, self._geometry[0].padding_after] * 2
        images = images if images.dtype == torch.uint8 else images.to(dtype)
        return functional.pad(images, padding) if any(padding) else images
