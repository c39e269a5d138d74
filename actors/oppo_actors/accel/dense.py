"""Dense layers with many inputs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from oppo_actors.accel.bf16_copies import bf16_copy
from oppo_actors.accel.direct import DirectLayer, suits_processor
from oppo_actors.accel.plans import COLUMNS, ROWS
from oppo_actors.nn.conv_stack import Geometry
from oppo_actors.nn.inference import is_acting, prepared
from oppo_actors.nn.layers import compute_type

WIDE = 1024
SMALL_BATCHES = range(9, 65)
_HAS_WIDE_VECTORS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def wide_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not inputs.is_cpu:  # The layer was moved after it was placed.
        return functional.linear(inputs, weight, bias)
    dtype, (outputs, width) = compute_type(inputs), weight.shape
    if is_acting() and len(inputs) <= ROWS and outputs % COLUMNS == width % ROWS == 0 and suits_processor(dtype):
        one_pixel = Geometry(width, outputs, side=1, output_side=1, kernel=1, stride=1, padding=0)
        layer = prepared(weight, dtype, lambda: DirectLayer(weight[..., None, None], bias, one_pixel, dtype, False))
        filled = functional.pad(inputs.to(dtype), (0, 0, 0, ROWS - len(inputs)))  # Reading the weights takes the time.
        return layer(filled[:, None, None]).flatten(1)[: len(inputs)]
    if _HAS_WIDE_VECTORS and inputs.dtype == dtype == torch.float32:
        return _Linear.apply(inputs, weight, bias)
    weight = bf16_copy(weight) if dtype == torch.bfloat16 else weight
    if len(inputs) in SMALL_BATCHES:  # The transposed product is up to twice as fast.
        return torch.addmm(bias[:, None], weight, inputs.T).T.contiguous()
    return functional.linear(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    """PyTorch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. These go to oneDNN."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        if len(inputs) in SMALL_BATCHES:
            return _times_transposed(weight, inputs).T.contiguous().add_(bias)
        return _times_transposed(inputs, weight).add_(bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        return _times_transposed(gradient, weight.T), _times_transposed(gradient.T, inputs.T), gradient.sum(0)


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
