"""This module runs convolutions on our own kernels, which on small images are nearly twice as fast as oneDNN's."""

import sys
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppo_actors.accel import plans
from oppo_actors.accel.parallel import run_shards
from oppo_actors.accel.plans import COLUMNS, ROWS
from oppo_actors.nn.conv_stack import Geometry

_BITS = {torch.uint8: torch.uint8, torch.bfloat16: torch.int16, torch.float32: torch.int32}


@cache
def suits_processor(dtype: torch.dtype) -> bool:
    """Return whether the kernels run here and pay off. With AMX, oneDNN has a faster instruction for bf16 than ours."""
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return dtype == torch.float32 or (torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported())


class DirectLayer:
    """This convolves [N, side, side, inputs], N a multiple of 8, with the weights as they were when it was built."""

    def __init__(self, weight: Tensor, bias: Tensor, geometry: Geometry, dtype: torch.dtype, relu: bool) -> None:
        """`weight` is [outputs, inputs, kernel, kernel]. Both it and `bias` are fp32, as their gradients will be."""
        assert weight.shape == (geometry.outputs, geometry.inputs, geometry.kernel, geometry.kernel)
        assert geometry.outputs % COLUMNS == geometry.inputs % ROWS == 0
        self._weight, self._bias, self._geometry, self._dtype, self.relu = weight, bias, geometry, dtype, relu
        self._per_word = 4 // dtype.itemsize
        self._packed = self._pack(weight)

    def __call__(self, images: Tensor) -> Tensor:
        geometry = self._geometry
        assert images.shape[1:] == (geometry.side, geometry.side, geometry.inputs)
        assert len(images) % ROWS == 0
        assert images.dtype in (self._dtype, torch.uint8)
        assert geometry.inputs % COLUMNS == 0 or not images.requires_grad
        if torch.is_grad_enabled():
            return _Differentiable.apply(self, images, self._weight, self._bias)
        return self.forward(images)

    def forward(self, images: Tensor) -> Tensor:
        from oppo_actors.accel import kernels

        geometry, shards = self._geometry, _shards(len(images))
        side = geometry.output_side
        results = torch.empty(len(images), side, side, geometry.outputs, dtype=self._dtype)
        written, read, bias = _bits(results), _bits(images), self._bias.detach().float().numpy()
        rest = self._packed, bias, tuple(plans.forward(geometry, self._per_word)), 0.0 if self.relu else -np.inf
        run_shards(lambda i: kernels.forward(written[shards[i]], read[shards[i]], *rest), len(shards))
        return results

    def backward(
        self, grad: Tensor, images: Tensor, results: Tensor, to_images: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        from oppo_actors.accel import kernels

        geometry, shards = self._geometry, _shards(len(images))
        images_grad = torch.empty(len(images) if to_images else 0, *images.shape[1:], dtype=self._dtype)
        weight_grad = torch.zeros(len(shards), geometry.kernel, geometry.kernel, geometry.inputs, geometry.outputs)
        bias_grad = torch.zeros(len(shards), geometry.output_side**2 * geometry.outputs)
        written, read = _bits(images_grad), [_bits(each) for each in (grad, results, images)]
        both = tuple(plans.inputs_gradient(geometry, self._per_word)), tuple(plans.weight_gradient(geometry))
        rest = self._transposed if to_images else self._packed, both, self.relu
        calls = [
            ((written[rows], weight_grad[i].numpy(), bias_grad[i].numpy()), *(each[rows] for each in read), *rest)
            for i, rows in enumerate(shards)
        ]
        run_shards(lambda i: kernels.backward(*calls[i]), len(shards))
        parameter_grads = weight_grad.sum(0).permute(3, 2, 0, 1), bias_grad.view(-1, geometry.outputs).sum(0)
        return images_grad if to_images else None, *parameter_grads

    @cached_property
    def _transposed(self) -> np.ndarray:
        return self._pack(self._weight.transpose(0, 1))

    def _pack(self, weight: Tensor) -> np.ndarray:
        """Lay a weight out as the kernels read it, which is [outputs / 32, kernel, kernel, words, 32]."""
        words = weight.detach().permute(0, 2, 3, 1).to(self._dtype).contiguous().flatten(1).view(torch.int32)
        return words.unflatten(0, (-1, COLUMNS)).transpose(1, 2).contiguous().view(_BITS[self._dtype]).numpy()


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: DirectLayer, images: Tensor, *_parameters: Tensor) -> Tensor:
        context.layer, results = layer, layer.forward(images)
        context.save_for_backward(images, results if layer.relu else None, *_parameters)
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (images, results, *_), to_images = context.saved_tensors, context.needs_input_grad[1]
        return None, *context.layer.backward(grad, images, grad if results is None else results, to_images)


def _shards(images: int) -> list[slice]:
    blocks = images // ROWS
    count = max(min(torch.get_num_threads(), blocks), 1)
    return [slice(blocks * i // count * ROWS, blocks * (i + 1) // count * ROWS) for i in range(count)]


def _bits(images: Tensor) -> np.ndarray:
    return images.detach().contiguous().flatten(1).view(_BITS[images.dtype]).numpy()
