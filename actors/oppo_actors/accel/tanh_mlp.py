"""Small networks of dense layers with a tanh between each two, without autograd.

At the usual width of 64, torch's bookkeeping costs several times as much as the arithmetic. Both classes work in the
layers' own memory, and know no loss: the caller supplies its gradient.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.accel.adam import adam_constants
from oppo_actors.accel.one_sample_kernels import adam_step
from oppo_actors.compiled import compiled_sum


class ActingMLP:
    """The forward pass for a few rows, in NumPy."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        *self._hidden, self._last = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Map float32 rows [N, inputs] to [N, outputs]."""
        for weight, bias in self._hidden:
            inputs = np.tanh(_dense_rows(weight, bias, inputs))
        outputs: np.ndarray = _dense_rows(*self._last, inputs)
        return outputs


class PackedAdam:
    """Adam on packed copies of some parameters and their moments, so that clipping and a step are one loop each.

    Fill `gradients` before each `step`, and call `write_back` after the last.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        moments: Sequence[Sequence[Tensor]],
        *,
        steps: int,
        lr: float,
        betas: tuple[float, float],
        epsilon: float,
    ) -> None:
        """`moments` has the parameters' first moments and their second ones. `steps` counts the steps so far."""
        self.steps = steps
        self._settings = lr, betas, epsilon
        self._originals = [[parameter.detach() for parameter in parameters], *moments]
        self._packed = tuple(torch.cat([each.flatten() for each in tensors]).numpy() for tensors in self._originals)
        self._gradient = np.zeros_like(self._packed[0])
        self.values = dict(zip(parameters, self._pieces(self._packed[0]), strict=True))
        """Each parameter's packed copy."""
        self.gradients = dict(zip(parameters, self._pieces(self._gradient), strict=True))

    def step(self, max_grad_norm: float | None) -> None:
        factor = 1.0
        if max_grad_norm is not None:
            norm = math.sqrt(_sum_of_squares(self._gradient))
            factor = min(max_grad_norm / (norm + 1e-6), 1.0)  # As torch's `clip_grad_norm_` has it.
        self.steps += 1
        constants = np.array(adam_constants(self.steps, *self._settings), np.float32)
        adam_step(self._packed, self._gradient, np.float32(factor), constants)

    def write_back(self) -> None:
        for packed, tensors in zip(self._packed, self._originals, strict=True):
            for tensor, piece in zip(tensors, self._pieces(packed), strict=True):
                tensor.copy_(piece)

    def _pieces(self, packed: np.ndarray) -> list[Tensor]:
        parameters = self._originals[0]
        pieces = torch.from_numpy(packed).split([parameter.numel() for parameter in parameters])
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, parameters, strict=True)]


class TrainingMLP:
    """The forward and the backward pass for a minibatch, on an optimiser's packed parameters and gradients."""

    def __init__(self, layers: Sequence[nn.Linear], optimizer: PackedAdam) -> None:
        self._weights = [optimizer.values[layer.weight] for layer in layers]
        self._transposed = [weight.T for weight in self._weights]
        self._biases = [optimizer.values[layer.bias] for layer in layers]
        self._gradients = [(optimizer.gradients[layer.weight], optimizer.gradients[layer.bias]) for layer in layers]
        self._layer_inputs: list[Tensor] = []

    def forward(self, inputs: Tensor) -> np.ndarray:
        """Map rows [N, inputs] to [N, outputs], and remember what `backward` needs."""
        self._layer_inputs = [inputs]
        for weight, bias in zip(self._transposed[:-1], self._biases, strict=False):
            inputs = torch.addmm(bias, inputs, weight)
            activations = inputs.numpy()
            np.tanh(activations, out=activations)
            self._layer_inputs.append(inputs)
        return torch.addmm(self._biases[-1], inputs, self._transposed[-1]).numpy()

    def backward(self, outputs_grad: np.ndarray) -> None:
        """Overwrite the layers' gradients, given that of the last `forward`'s result."""
        grad = torch.from_numpy(outputs_grad)
        for index in reversed(range(len(self._weights))):
            inputs = self._layer_inputs[index]
            weight_grad, bias_grad = self._gradients[index]
            torch.mm(grad.T, inputs, out=weight_grad)
            torch.sum(grad, 0, out=bias_grad)
            if index > 0:
                grad = torch.ops.aten.tanh_backward(torch.mm(grad, self._weights[index]), inputs)


@compiled_sum
def _dense_rows(weight: np.ndarray, bias: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return `inputs @ weight.T + bias`. NumPy's own product would choose its number of threads by the machine."""
    outputs = np.empty((len(inputs), len(weight)), np.float32)
    for row in range(len(inputs)):
        for unit in range(len(weight)):
            total = np.float32(0)
            for i in range(weight.shape[1]):
                total += weight[unit, i] * inputs[row, i]
            outputs[row, unit] = total + bias[unit]
    return outputs


@compiled_sum
def _sum_of_squares(values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += float(values[i]) ** 2
    return total
