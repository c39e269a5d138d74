"""These compiled loops train on one sample. They check no bounds.

A dense layer's gradient is then the outer product of two vectors. It is never stored: one pass over the weight and its
moments takes the Adam step and finds the inputs' gradient.
"""

import numpy as np

from oppo_actors.compiled import compiled, compiled_sum

NEGLIGIBLE = np.float32(1e-25)
"""A smaller moment becomes 0. It would decay into a denormal number, on which many processors are very slow."""


@compiled_sum
def dense(weight: np.ndarray, bias: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    outputs = np.empty_like(bias)
    for row in range(len(weight)):
        total = np.float32(0)
        for place in range(len(inputs)):
            total += weight[row, place] * inputs[place]
        outputs[row] = total + bias[row]
    return outputs


@compiled
def dense_step(
    slots: tuple[np.ndarray, ...], inputs: np.ndarray, grad: np.ndarray, constants: np.ndarray
) -> np.ndarray:
    """Take an Adam step on `slots`, which are a weight and its two moments. Return the gradient of the inputs."""
    inputs_grad = np.zeros_like(inputs)
    for row in range(len(grad)):
        weight, factor = slots[0][row], grad[row]
        if factor:
            for place in range(len(inputs)):
                inputs_grad[place] += factor * weight[place]
        adam_step((weight, slots[1][row], slots[2][row]), inputs, factor, constants)
    return inputs_grad


@compiled
def adam_step(slots: tuple[np.ndarray, ...], grad: np.ndarray, factor: np.float32, constants: np.ndarray) -> None:
    """Take a step on a flat parameter and its two moments, with the gradient `factor * grad`."""
    (values, avg, avg_sq), (first_gain, second_decay, second_gain, rate, scale, epsilon) = slots, constants
    for place in range(len(values)):
        gradient = factor * grad[place]
        mean = avg[place] + first_gain * (gradient - avg[place])
        square = second_decay * avg_sq[place] + second_gain * gradient * gradient
        values[place] -= rate * mean / (np.sqrt(square) * scale + epsilon)
        avg[place] = mean if abs(mean) > NEGLIGIBLE else np.float32(0)
        avg_sq[place] = square if square > NEGLIGIBLE else np.float32(0)
