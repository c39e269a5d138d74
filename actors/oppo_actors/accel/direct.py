"""A convolution layer on our own AVX-512 kernels, which on small images are nearly twice as fast as oneDNN's.

The convolution is *direct*: it reads the images where they lie, and never copies them into a matrix of patches.
`direct_plans.py` cuts the work into small matrix products, and `direct_kernels.py` computes those.
"""

import sys
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppo_actors.accel import direct_kernels, direct_plans
from oppo_actors.accel.direct_plans import COLUMNS, ROWS
from oppo_actors.accel.parallel import even_shares, run_shards
from oppo_actors.nn.conv_stack import Geometry

_BITS_DTYPE = {torch.uint8: torch.uint8, torch.bfloat16: torch.int16, torch.float32: torch.int32}
"""The integer type as which the kernels receive each type of number."""


@cache
def suits_processor(dtype: torch.dtype) -> bool:
    """Return whether the kernels run here and pay off. With AMX, oneDNN has a faster instruction for bf16 than ours."""
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return dtype == torch.float32 or (torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported())


class DirectLayer:
    """One convolution, and optionally a ReLU, of channels-last images [N, side, side, C], with N a multiple of 8.

    The weight is copied into the kernels' layout when the layer is built, so build a new layer after any update.
    """

    def __init__(self, weight: Tensor, bias: Tensor, geometry: Geometry, dtype: torch.dtype, relu: bool) -> None:
        """`weight` is [out, in, kernel, kernel]. It and `bias` are fp32, and the arithmetic is in `dtype`."""
        assert weight.shape == (geometry.out_channels, geometry.in_channels, geometry.kernel, geometry.kernel)
        assert geometry.out_channels % COLUMNS == 0
        assert geometry.in_channels % ROWS == 0
        self.relu = relu
        self._weight = weight
        self._bias = bias
        self._geometry = geometry
        self._dtype = dtype
        self._numbers_per_word = 4 // dtype.itemsize
        self._packed_weight = self._pack(weight)

    def __call__(self, images: Tensor) -> Tensor:
        geometry = self._geometry
        assert images.shape[1:] == (geometry.side, geometry.side, geometry.in_channels)
        assert len(images) % ROWS == 0
        assert images.dtype in (self._dtype, torch.uint8)
        assert geometry.in_channels % COLUMNS == 0 or not images.requires_grad
        if torch.is_grad_enabled():
            return _DirectConvFunction.apply(self, images, self._weight, self._bias)
        return self.forward(images)

    def forward(self, images: Tensor) -> Tensor:
        """Return the results, outside autograd."""
        geometry = self._geometry
        side = geometry.output_side
        results = torch.empty(len(images), side, side, geometry.out_channels, dtype=self._dtype)
        result_bits = _bits(results)
        image_bits = _bits(images)
        bias = self._bias.detach().float().numpy()
        plan = tuple(direct_plans.forward(geometry, self._numbers_per_word))
        floor = 0.0 if self.relu else -np.inf
        shards = _shards(len(images))

        def convolve(shard: int) -> None:
            rows = shards[shard]
            direct_kernels.forward(result_bits[rows], image_bits[rows], self._packed_weight, bias, plan, floor)

        run_shards(convolve, len(shards))
        return results

    def backward(
        self, grad: Tensor, images: Tensor, results: Tensor, needs_images_grad: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        """Return the gradients of the images, the weight and the bias. `results` is read only to undo a ReLU."""
        geometry = self._geometry
        shards = _shards(len(images))
        images_grad = torch.empty(len(images) if needs_images_grad else 0, *images.shape[1:], dtype=self._dtype)
        # Each thread adds to parameter gradients of its own, which are summed at the end.
        weight_shape = geometry.kernel, geometry.kernel, geometry.in_channels, geometry.out_channels
        weight_grads = torch.zeros(len(shards), *weight_shape)
        bias_grads = torch.zeros(len(shards), geometry.output_side**2 * geometry.out_channels)

        images_grad_bits = _bits(images_grad)
        grad_bits = _bits(grad)
        result_bits = _bits(results)
        image_bits = _bits(images)
        weight_grad_arrays = weight_grads.numpy()
        bias_grad_arrays = bias_grads.numpy()
        # Without the images' gradient the kernel reads no weight, and any array of the right type will do.
        transposed_weight = self._packed_transposed_weight if needs_images_grad else self._packed_weight
        images_plan = tuple(direct_plans.inputs_gradient(geometry, self._numbers_per_word))
        weight_plan = tuple(direct_plans.weight_gradient(geometry))

        def differentiate(shard: int) -> None:
            rows = shards[shard]
            direct_kernels.backward(
                images_grad_bits[rows],
                weight_grad_arrays[shard],
                bias_grad_arrays[shard],
                grad_bits[rows],
                result_bits[rows],
                image_bits[rows],
                transposed_weight,
                images_plan,
                weight_plan,
                self.relu,
            )

        run_shards(differentiate, len(shards))
        weight_grad = weight_grads.sum(0).permute(3, 2, 0, 1)
        bias_grad = bias_grads.view(-1, geometry.out_channels).sum(0)
        return images_grad if needs_images_grad else None, weight_grad, bias_grad

    @cached_property
    def _packed_transposed_weight(self) -> np.ndarray:
        return self._pack(self._weight.transpose(0, 1))

    def _pack(self, weight: Tensor) -> np.ndarray:
        """Lay a weight out as the kernels read it: [out / 32, kernel, kernel, words of input channels, 32]."""
        words = weight.detach().permute(0, 2, 3, 1).to(self._dtype).contiguous().flatten(1).view(torch.int32)
        return words.unflatten(0, (-1, COLUMNS)).transpose(1, 2).contiguous().view(_BITS_DTYPE[self._dtype]).numpy()


class _DirectConvFunction(torch.autograd.Function):
    """Connects a `DirectLayer` to autograd. The parameters are arguments only so that they receive gradients."""

    @staticmethod
    def forward(context: Any, layer: DirectLayer, images: Tensor, *parameters: Tensor) -> Tensor:
        results = layer.forward(images)
        context.layer = layer
        context.save_for_backward(images, results if layer.relu else None, *parameters)
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        images, results, *_ = context.saved_tensors
        if results is None:  # There is no ReLU, so any tensor of that shape will do.
            results = grad
        return None, *context.layer.backward(grad, images, results, needs_images_grad=context.needs_input_grad[1])


def _shards(num_images: int) -> list[slice]:
    """Share the images among the threads, in whole blocks of 8."""
    return [slice(start * ROWS, end * ROWS) for start, end in even_shares(num_images // ROWS)]


def _bits(images: Tensor) -> np.ndarray:
    """Return the images as the kernels receive them: one flat row of integers for each."""
    return images.detach().contiguous().flatten(1).view(_BITS_DTYPE[images.dtype]).numpy()
