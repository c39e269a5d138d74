"""This module is a faster `PictureConvs.forward` for grids of symbols, such as MiniGrid's, in fp32 on a CPU.

A convolution of one-hot planes only adds up rows of its weight, so the planes are never made.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.accel.small_conv import small_conv
from oppo_actors.accel.tiles import add_vector
from oppo_actors.compiled import compiled
from oppo_actors.nn.inference import cached
from oppo_actors.nn.layers import compute_type
from oppo_actors.nn.pictures import GRID_CONVS, PictureConvs

WIDTH = GRID_CONVS[0][0]  # The first layer's outputs are one vector.
Layer = tuple[np.ndarray, np.ndarray]  # The weight is [height, width, inputs, outputs].


def suits(convs: PictureConvs) -> bool:
    layers: list[Any] = list(convs.layers)
    are_plain = all(each.stride == (1, 1) and each.padding == (0, 0) for each in layers[::2])
    return convs.planes.has_symbols and are_plain and layers[0].out_channels == WIDTH and type(layers[1]) is nn.ReLU


def grid_convs(convs: PictureConvs, grids: Tensor) -> Tensor:
    if grids.dtype != torch.uint8 or compute_type(grids) != torch.float32 or not len(grids):
        return convs.convolve(grids)
    planes = np.ascontiguousarray(grids.numpy().transpose(0, 2, 3, 1) + convs.planes.offsets.numpy())
    if planes.max() >= convs.planes.channels:
        return convs.convolve(grids)  # It raises, where the kernels would read past the weight.
    parameters = cached(convs, torch.uint8, lambda: list(convs.parameters()))
    layers = cached(convs, torch.float32, lambda: list(map(_laid_out, parameters[::2], parameters[1::2])))
    if torch.is_grad_enabled():
        return _Differentiable.apply(planes, layers, *parameters)
    return torch.from_numpy(_activations(planes, layers)[-1]).flatten(1)


def _laid_out(weight: Tensor, bias: Tensor) -> Layer:
    return np.ascontiguousarray(weight.detach().numpy().transpose(2, 3, 1, 0)), bias.detach().numpy()


def _activations(planes: np.ndarray, layers: list[Layer]) -> list[np.ndarray]:
    results = [_add_rows(planes, *layers[0])]
    for weight, bias in layers[1:]:
        conv = small_conv(results[-1].shape, weight.shape[:2])
        result = conv.forward(results[-1], weight.reshape(-1, len(bias)), bias)
        results.append(np.maximum(result, 0, out=result).reshape(conv.output_shape))
    return results


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, planes: np.ndarray, layers: list[Layer], *_parameters: Tensor) -> Tensor:
        *hidden, last = _activations(planes, layers)
        context.planes, context.layers, context.hidden = planes, layers, hidden
        context.save_for_backward(features := torch.from_numpy(last.reshape(len(last), -1)))
        return features

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grad, result, grads = gradient.numpy(), context.saved_tensors[0].detach().numpy(), []
        for (weight, bias), inputs in zip(context.layers[::-1], [*context.hidden[::-1], None], strict=True):
            grad = np.multiply(grad, result > 0, order="C").reshape(-1, len(bias))
            if inputs is None:
                weight_grad = _add_to_rows(context.planes, grad, np.zeros_like(weight))
                bias_grad = weight_grad[0, 0].sum(0) / context.planes.shape[3]  # Each pixel has so many planes lit.
            else:
                conv = small_conv(inputs.shape, weight.shape[:2])
                weight_grad, bias_grad = conv.weight_gradient(inputs, grad), conv.bias_gradient(grad)
                grad, result = conv.images_gradient(weight.reshape(-1, len(bias)), grad), inputs
            by_output = torch.from_numpy(weight_grad.reshape(weight.shape)).permute(3, 2, 0, 1)
            grads += [torch.from_numpy(bias_grad), by_output]
        return None, None, *grads[::-1]


@compiled
def _add_rows(planes: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return the first layer's ReLUs, given the numbers [N, H, W, C] of the planes that are lit."""
    (count, height, width, lit), (downs, rights, channels, _) = planes.shape, weight.shape
    result = np.zeros((count, height - downs + 1, width - rights + 1, WIDTH), np.float32)
    pixel = 0
    for image in range(count):
        for y in range(result.shape[1]):
            for x in range(result.shape[2]):
                add_vector(result, pixel * WIDTH, bias, 0, WIDTH)
                for down in range(downs):
                    for right in range(rights):
                        for each in range(lit):
                            row = (down * rights + right) * channels + planes[image, y + down, x + right, each]
                            add_vector(result, pixel * WIDTH, weight, row * WIDTH, WIDTH)
                pixel += 1
    return np.maximum(result, np.float32(0))


@compiled
def _add_to_rows(planes: np.ndarray, grad: np.ndarray, weight_grad: np.ndarray) -> np.ndarray:
    (count, height, width, lit), (downs, rights, channels, _) = planes.shape, weight_grad.shape
    pixel = 0
    for image in range(count):
        for y in range(height - downs + 1):
            for x in range(width - rights + 1):
                for down in range(downs):
                    for right in range(rights):
                        for each in range(lit):
                            row = (down * rights + right) * channels + planes[image, y + down, x + right, each]
                            add_vector(weight_grad, row * WIDTH, grad, pixel * WIDTH, WIDTH)
                pixel += 1
    return weight_grad
