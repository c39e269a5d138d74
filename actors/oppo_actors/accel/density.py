"""PixelCNN's online steps, with the gradients of its `DensityModel` written out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppo_actors.accel.one_sample import NEGLIGIBLE
from oppo_actors.accel.packing import Packing
from oppo_actors.accel.small_conv import repeated, small_conv
from oppo_actors.compiled import compiled

Backward = Callable[[np.ndarray], np.ndarray]
"""This notes a layer's own gradients, given that of its result, and returns that of its input."""
_WIDTH = 16  # As a constant, it makes each half of a gate one vector.
_ONE, _HALF = np.float32(1), np.float32(0.5)


def prediction_gains(model: Any, optimizer: Any, frames: Tensor) -> Tensor:
    """Do what `PixelCNN.prediction_gain` does, for each of the frames [N, side, side] in turn."""
    taps = {each.conv: int(each.mask.sum()) for each in (model.first, *(block.conv for block in model.blocks))}
    packing, gains = Packing(model, taps), np.empty(len(frames), np.float32)
    tensors = packing.parameters, [optimizer.mean_square], [optimizer.velocity]
    values, mean_square, velocity = slots = list(map(packing.pack, tensors))
    grad = np.zeros_like(values)
    density = _Density(model, taps, packing.views(values), packing.views(grad))
    for row, levels in enumerate(frames.numpy()):
        before, backward = density.neg_log_probs(levels)
        backward()
        mean_square += (1 - optimizer.DECAY) * (np.square(grad) - mean_square)
        velocity[:] = optimizer.MOMENTUM * velocity + optimizer.lr * grad / np.sqrt(mean_square + optimizer.EPSILON)
        values -= velocity
        for moment in (mean_square, velocity):
            moment *= np.abs(moment) > NEGLIGIBLE
        gains[row] = (before - density.neg_log_probs(levels)[0]).sum()
    for packed, each in zip(slots, tensors, strict=True):
        packing.unpack(packed, each)
    return torch.from_numpy(gains)


class _Density:
    """Every activation is [pixels, channels]."""

    def __init__(self, model: Any, taps: dict[Any, int], values: dict[Any, Any], grads: dict[Any, Any]) -> None:
        self._model, self._taps, self._values, self._grads = model, taps, values, grads
        self._side = model.position.shape[1]
        self._position = values[model.position].reshape(self._side**2, -1)
        # A sigmoid is (1 + tanh(x / 2)) / 2, so one tanh of both halves of a gate serves.
        self._halves = repeated(np.repeat(np.array([1, 0.5], np.float32), _WIDTH), self._side**2)
        assert model.first.conv.out_channels == _WIDTH

    def neg_log_probs(self, levels: np.ndarray) -> tuple[np.ndarray, Callable[[], None]]:
        """Return each pixel's -log p, and a function that notes the gradients of their mean."""
        model, blocks = self._model, []
        hidden, back_first = self._layer(model.first.conv, levels.astype(np.float32).reshape(-1, 1))
        for block in model.blocks:
            hidden, back_block = self._block(block, hidden)
            blocks.append(back_block)
        shift, back_shift = self._layer(model.head_position, self._position)
        wide, back_wide = self._layer(model.head[1], narrow := np.maximum(hidden + shift, 0))
        logits, back_logits = self._layer(model.head[3], np.maximum(wide, 0, out=wide))
        logits = logits.T.copy()  # Sums over a short last axis are slow.
        logits -= logits.max(0)
        odds, seen = np.exp(logits), (levels.ravel(), np.arange(levels.size))
        total = odds.sum(0)

        def backward() -> None:
            probabilities = odds / total
            probabilities[seen] -= 1
            grad = back_logits(np.ascontiguousarray(probabilities.T) / levels.size)
            grad = back_wide(np.multiply(grad, wide > 0, out=grad)) * (narrow > 0)
            self._grads[model.position][:] = back_shift(grad).reshape(model.position.shape)
            for back_block in reversed(blocks):
                grad = back_block(grad)
            back_first(grad)

        return np.log(total) - logits[seen], backward

    def _block(self, block: Any, hidden: np.ndarray) -> tuple[np.ndarray, Backward]:
        both, back_conv = self._layer(block.conv.conv, hidden)
        shift, back_shift = self._layer(block.position, self._position)
        both += shift
        np.tanh(np.multiply(both, self._halves, out=both), out=both)
        added, back_output = self._layer(block.output, _gate(both))

        def backward(grad: np.ndarray) -> np.ndarray:
            through_gate = _gate_gradient(both, back_output(grad))
            self._grads[self._model.position] += back_shift(through_gate).reshape(self._model.position.shape)
            return grad + back_conv(through_gate)

        return hidden + added, backward

    def _layer(self, layer: Any, inputs: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Apply a masked convolution or a pointwise layer."""
        side, kernel, weight = self._side, getattr(layer, "kernel_size", (1, 1)), self._values[layer.weight]
        images, reach = inputs.reshape(1, side, side, -1), kernel[1] // 2
        inside = 0, slice(reach, None), slice(reach, reach + side)
        if reach:
            images = np.zeros((1, side + reach, side + 2 * reach, inputs.shape[1]), np.float32)
            images[inside] = inputs.reshape(side, side, -1)
        conv = small_conv(images.shape, kernel, 1, self._taps.get(layer))

        def backward(grad: np.ndarray) -> np.ndarray:
            self._grads[layer.weight][:] = conv.weight_gradient(images, grad)
            self._grads[layer.bias][:] = conv.bias_gradient(grad)
            is_first = layer is self._model.first.conv
            return (
                np.zeros_like(inputs) if is_first else conv.images_gradient(weight, grad)[inside].reshape(inputs.shape)
            )

        return conv.forward(images, weight, self._values[layer.bias]), backward


@compiled
def _gate(tanhs: np.ndarray) -> np.ndarray:
    gate = np.empty((len(tanhs), _WIDTH), np.float32)
    for pixel in range(len(tanhs)):
        for channel in range(_WIDTH):
            gate[pixel, channel] = tanhs[pixel, channel] + (tanhs[pixel, _WIDTH + channel] + _ONE) * _HALF
    return gate


@compiled
def _gate_gradient(tanhs: np.ndarray, grad: np.ndarray) -> np.ndarray:
    result = np.empty_like(tanhs)
    for pixel in range(len(tanhs)):
        for channel in range(_WIDTH):
            first, second = tanhs[pixel, channel], tanhs[pixel, _WIDTH + channel]
            result[pixel, channel] = (_ONE - first * first) * grad[pixel, channel]
            result[pixel, _WIDTH + channel] = (_ONE - second * second) * _HALF * _HALF * grad[pixel, channel]
    return result
