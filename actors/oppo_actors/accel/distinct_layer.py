"""A convolution or a dense layer that multiplies each distinct input once for each tap, connected to autograd."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppo_actors.accel import distinct_kernels
from oppo_actors.accel.indexed_product import MAX_LANES
from oppo_actors.accel.numbering import Products
from oppo_actors.accel.parallel import even_shares, run_shards


def distinct_layer(inputs: Tensor, weight: Tensor, bias: Tensor, plan: Products) -> Tensor:
    """Return a layer's distinct outputs [outputs, out], given its distinct inputs [inputs, in].

    `weight` is [out, taps, in]. The arithmetic is in fp32.
    """
    if weight.shape[1:] != (len(plan.slots), inputs.shape[1]):  # The kernels check no bounds.
        raise ValueError(
            f"a weight {list(weight.shape)} cannot take {len(plan.slots)} taps of {inputs.shape[1]} inputs"
        )
    inputs = inputs.float()
    weight = weight.float()
    bias = bias.float()
    if torch.is_grad_enabled():
        return _DistinctLayerFunction.apply(inputs, weight, bias, plan)
    return _forward(inputs, weight, bias, plan)


class _DistinctLayerFunction(torch.autograd.Function):
    """Connects the kernels to autograd. An input that many outputs share gets the sum of their gradients."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, plan: Products) -> Tensor:
        context.plan = plan
        context.save_for_backward(inputs, weight)
        return _forward(inputs, weight, bias, plan)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        inputs_grad, weight_grad = _backward(grad, inputs, weight, context.plan, context.needs_input_grad[0])
        return inputs_grad, weight_grad, grad.sum(0), None


def _forward(inputs: Tensor, weight: Tensor, bias: Tensor, plan: Products) -> Tensor:
    out_channels = weight.shape[0]
    strip = math.gcd(out_channels, MAX_LANES)
    outputs = torch.empty(plan.slots.shape[1], out_channels)
    arguments = outputs.numpy(), _array(inputs), _array(weight), _array(bias), tuple(plan), strip
    shares = even_shares(plan.num_blocks * out_channels // strip)
    run_shards(lambda thread: distinct_kernels.forward(*arguments, shares[thread]), len(shares))
    return outputs


def _backward(
    grad: Tensor, inputs: Tensor, weight: Tensor, plan: Products, needs_inputs_grad: bool
) -> tuple[Tensor | None, Tensor]:
    """Each thread keeps its own sums. With only one block, no two touch the same weights, and they share those."""
    in_channels = weight.shape[2]
    grad_array = _array(grad)
    channels, idle_channels = distinct_kernels.channels_with_gradient(grad_array)
    if len(idle_channels):
        grad_array = grad_array.take(channels, axis=1)
    shares = even_shares(plan.num_blocks * len(channels) // distinct_kernels.CHANNEL_STEP)
    idle_shares = np.array_split(idle_channels, len(shares))
    inputs_shape = len(inputs) if needs_inputs_grad else 0, in_channels
    inputs_grads = [torch.empty(inputs_shape) for _ in shares]
    if plan.num_blocks > 1:
        weight_grads = [torch.empty(weight.shape) for _ in shares]
    else:
        weight_grads = [torch.empty(weight.shape)] * len(shares)
    lanes = math.gcd(in_channels, MAX_LANES)
    arguments = grad_array, _array(inputs), _array(weight), tuple(plan), channels, lanes
    own_arguments = [
        (inputs_grad.numpy(), weight_grad.numpy(), share, idle_share)
        for inputs_grad, weight_grad, share, idle_share in zip(
            inputs_grads, weight_grads, shares, idle_shares, strict=True
        )
    ]
    run_shards(lambda thread: distinct_kernels.backward(*own_arguments[thread], *arguments), len(shares))
    return _total(inputs_grads) if needs_inputs_grad else None, _total(weight_grads)


def _total(sums: list[Tensor]) -> Tensor:
    """Add the threads' sums to the first, in a fixed order. Threads that shared the first have nothing to add."""
    for other in sums[1:]:
        if other is not sums[0]:
            sums[0] += other
    return sums[0]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
