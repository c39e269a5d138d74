"""RND and ICM as online bonuses, with their gradients written out: on one sample, autograd costs more than it computes.

Each function scores and learns the samples in turn, as `AsOnline` does, and leaves the same state up to rounding.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.accel.one_sample import adam_step, dense, dense_step
from oppo_actors.accel.packing import Packing
from oppo_actors.accel.small_conv import small_conv
from oppo_actors.nn.conv_stack import ConvStack

_ONE = np.float32(1)


def distillation_steps(
    convs: ConvStack, layers: Iterable[nn.Module], slope: float, optimizer: Any, inputs: Tensor, targets: Tensor
) -> Tensor:
    """Return RND's errors. Its predictor has `convs` with leaky ReLUs of that `slope`, and then the dense `layers`."""
    leak, errors = np.float32(slope), np.empty(len(inputs), np.float32)
    leaky_relu = _Activation(lambda x: np.maximum(x, leak * x), lambda y: np.where(y > 0, _ONE, leak))
    body, head = _Convs(convs, leaky_relu, optimizer), _MLP(layers, optimizer)
    steps = zip(inputs.permute(0, 2, 3, 1).numpy(), targets.numpy(), _adam_steps(optimizer, len(inputs)), strict=True)
    for row, (image, target, adam) in enumerate(steps):
        difference = head.forward(body.forward(image[None])[0]) - target
        errors[row] = np.square(difference).mean()
        body.learn(head.learn(difference * np.float32(2 / len(target)), adam), adam)
    body.store()
    return torch.from_numpy(errors)


def curiosity_steps(
    convs: ConvStack, models: tuple[nn.Sequential, ...], alpha: float, optimizer: Any, pairs: Tensor, actions: Tensor
) -> Tensor:
    """Return ICM's errors, given its inverse and its forward model. `pairs` are the states [N, 2, C, H, W]."""
    elu = _Activation(lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))), lambda y: np.minimum(y, 0) + _ONE)
    body, (inverse, forward) = _Convs(convs, elu, optimizer), (_MLP(model, optimizer) for model in models)
    errors, size, one_hot = np.empty(len(pairs), np.float32), convs.features, np.eye(inverse.outputs, dtype=np.float32)
    steps = zip(pairs.permute(0, 1, 3, 4, 2).numpy(), actions.tolist(), _adam_steps(optimizer, len(pairs)), strict=True)
    for row, (pair, action, adam) in enumerate(steps):
        features = body.forward(pair)
        difference = forward.forward(np.concatenate([features[0], one_hot[action]])) - features[1]
        errors[row] = np.square(difference).sum()
        logits = inverse.forward(features.ravel())
        odds = np.exp(logits - logits.max())
        grad = inverse.learn((1 - alpha) * (odds / odds.sum() - one_hot[action]), adam)
        grad[:size] += forward.learn(alpha * difference, adam)[:size]
        grad[size:] -= alpha * difference
        body.learn(grad, adam)
    body.store()
    return torch.from_numpy(errors)


def _adam_steps(optimizer: Any, count: int) -> np.ndarray:
    """Count so many more steps, and return the constants of each."""
    (group,), states = optimizer.param_groups, list(optimizer.state.values())
    (first, second), done = group["betas"], int(states[0]["step"])
    for state in states:
        state["step"] += count
    corrections = ((1 - first**step, math.sqrt(1 - second**step)) for step in range(done + 1, done + count + 1))
    rows = [(1 - first, second, 1 - second, group["lr"] / a, 1 / b, group["eps"]) for a, b in corrections]
    return np.array(rows, np.float32)


def _with_moments(parameter: Tensor, optimizer: Any) -> tuple[Tensor, ...]:
    return parameter.detach(), optimizer.state[parameter]["exp_avg"], optimizer.state[parameter]["exp_avg_sq"]


class _Activation(NamedTuple):
    apply: Callable[[np.ndarray], np.ndarray]
    slope_at_output: Callable[[np.ndarray], np.ndarray]


class _MLP:
    """These are dense layers with ReLUs between them. They learn in the modules' and the optimiser's own memory."""

    def __init__(self, modules: Iterable[nn.Module], optimizer: Any) -> None:
        self._layers = [
            [tuple(each.numpy() for each in _with_moments(part, optimizer)) for part in (layer.weight, layer.bias)]
            for layer in modules
            if isinstance(layer, nn.Linear)
        ]
        self.outputs = len(self._layers[-1][1][0])

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._inputs: list[np.ndarray] = []
        for weight, bias in self._layers:
            assert x.shape == weight[0].shape[1:]
            self._inputs.append(np.maximum(x, 0) if self._inputs else x)
            x = dense(weight[0], bias[0], self._inputs[-1])
        return x

    def learn(self, grad: np.ndarray, adam: np.ndarray) -> np.ndarray:
        """Take a step, given the gradient of the last `forward`'s result. Return that of its argument."""
        for weight, bias in reversed(self._layers):
            adam_step(bias, grad, _ONE, adam)
            grad = dense_step(weight, inputs := self._inputs.pop(), grad, adam)
            if self._inputs:
                grad *= inputs > 0
        return grad


class _Convs:
    """This is a `ConvStack` that learns in packed copies, until `store`."""

    def __init__(self, stack: ConvStack, activation: _Activation, optimizer: Any) -> None:
        self._activation, self._scale, self._packing = activation, np.float32(stack.scale), Packing(stack)
        self._tensors = list(zip(*(_with_moments(each, optimizer) for each in self._packing.parameters), strict=True))
        self._slots = tuple(map(self._packing.pack, self._tensors))
        self._grad = np.zeros_like(self._slots[0])
        self._values, self._grads = self._packing.views(self._slots[0]), self._packing.views(self._grad)
        self._layers: list[Any] = list(zip(stack.layers, stack.geometry, strict=True))

    def forward(self, images: np.ndarray) -> np.ndarray:
        """Map [N, side, side, C] to [N, features]."""
        self._saved, x = [], images * self._scale
        for layer, sizes in self._layers:
            side, inside = (
                sizes.padding + sizes.side + sizes.padding_after,
                slice(sizes.padding, sizes.padding + sizes.side),
            )
            padded = np.zeros((len(images), side, side, sizes.inputs), np.float32)
            padded[:, inside, inside] = x
            conv = small_conv(padded.shape, (sizes.kernel, sizes.kernel), sizes.stride)
            y = self._activation.apply(conv.forward(padded, self._values[layer.weight], self._values[layer.bias]))
            self._saved.append((layer, conv, padded, inside, y))
            x = y.reshape(conv.output_shape)
        return x.reshape(len(images), -1)

    def learn(self, grad: np.ndarray, adam: np.ndarray) -> None:
        while self._saved:
            layer, conv, padded, inside, y = self._saved.pop()
            grad = grad.reshape(y.shape) * self._activation.slope_at_output(y)
            self._grads[layer.weight][:] = conv.weight_gradient(padded, grad)
            self._grads[layer.bias][:] = conv.bias_gradient(grad)
            if self._saved:
                grad = conv.images_gradient(self._values[layer.weight], grad)[:, inside, inside]
        adam_step(self._slots, self._grad, _ONE, adam)

    def store(self) -> None:
        for packed, tensors in zip(self._slots, self._tensors, strict=True):
            self._packing.unpack(packed, tensors)
