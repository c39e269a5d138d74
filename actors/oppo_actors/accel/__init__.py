"""Optional CPU kernels. They compute the same sums as plain torch layers, faster and with other rounding.

Only `devices.cpu_kernels` imports the package, and its callers use only the names in `__all__`.
`docs/reference/speed.md` has the measured gains.
A *tap* is one position in a convolution's kernel, so a 3 x 3 kernel has 9 taps.

    convolutions.py   the convolutions of pictures, which choose between the next two
    distinct*.py      layers that compute each distinct patch of a batch once, on any processor
    direct*.py        dense convolutions of Atari's frames, with AVX-512
    grids.py          MiniGrid's convolutions, on small_conv.py and indexed_product.py
    dense.py          dense layers with many inputs
    adam.py           Adam's step on a weight that has a bf16 copy
    one_sample.py     layers that learn from one sample at a time, for online RND and ICM
    tanh_mlp.py       small MLPs without autograd, for PPO's continuous control
    pixelcnn.py       PixelCNN's whole online step
"""

from torch import nn

from oppo_actors.accel import convolutions, dense, distinct_impala, grids
from oppo_actors.accel.adam import keep_bf16_copy, step_with_bf16_copy
from oppo_actors.accel.one_sample import (
    ELU,
    OneSampleConvs,
    OneSampleMLP,
    begin_adam_steps,
    leaky_relu,
)
from oppo_actors.accel.pixelcnn import prediction_gains
from oppo_actors.accel.tanh_mlp import ActingMLP, PackedAdam, TrainingMLP
from oppo_actors.nn.conv_stack import ConvStack
from oppo_actors.nn.impala import ImpalaConvs
from oppo_actors.nn.layers import Dense, NoisyDense
from oppo_actors.nn.pictures import PictureConvs

__all__ = [
    "ELU",
    "ActingMLP",
    "OneSampleConvs",
    "OneSampleMLP",
    "PackedAdam",
    "TrainingMLP",
    "attach",
    "begin_adam_steps",
    "keep_bf16_copy",
    "leaky_relu",
    "prediction_gains",
    "step_with_bf16_copy",
]


def attach(layer: nn.Module) -> None:
    """Make a layer use its CPU kernel, if there is one for it."""
    if isinstance(layer, ConvStack):
        layer.cpu_kernel = convolutions.conv_stack_forward
    elif isinstance(layer, PictureConvs) and grids.has_kernel_for(layer):
        layer.cpu_kernel = grids.grid_forward
    elif isinstance(layer, PictureConvs) and not layer.planes.has_symbols and layer.layers[0].stride != (1, 1):
        layer.cpu_kernel = convolutions.picture_convs_forward
    elif isinstance(layer, ImpalaConvs) and not layer[0].has_symbols:
        layer.cpu_kernel = distinct_impala.impala_forward
    elif isinstance(layer, Dense | NoisyDense) and layer.weight.shape[1] > dense.WIDE_INPUTS:
        layer.product = dense.wide_linear
