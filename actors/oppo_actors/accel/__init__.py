"""These optional CPU kernels compute the same products as the layers of `nn/`, faster and with other rounding.

Only `devices.cpu_kernels` imports this package, for the names below. `docs/speed.md` has the gains.
"""

from torch import nn

from oppo_actors.accel import grids
from oppo_actors.accel.convolutions import conv_stack
from oppo_actors.accel.dense import WIDE, keep_bf16_copy, step_with_bf16_copy, wide_linear
from oppo_actors.accel.density import prediction_gains
from oppo_actors.accel.online import curiosity_steps, distillation_steps
from oppo_actors.nn.conv_stack import ConvStack
from oppo_actors.nn.layers import Dense, NoisyDense
from oppo_actors.nn.pictures import PictureConvs

__all__ = [
    "attach",
    "curiosity_steps",
    "distillation_steps",
    "keep_bf16_copy",
    "prediction_gains",
    "step_with_bf16_copy",
]


def attach(layer: nn.Module) -> None:
    """Make a layer use its kernel, if there is one for it."""
    if isinstance(layer, ConvStack):
        layer.cpu_kernel = conv_stack
    elif isinstance(layer, PictureConvs) and grids.suits(layer):
        layer.cpu_kernel = grids.grid_convs
    elif isinstance(layer, Dense | NoisyDense) and layer.weight.shape[1] > WIDE:
        layer.product = wide_linear
