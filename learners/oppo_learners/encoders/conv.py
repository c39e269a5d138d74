"""This module builds the convolutional encoder that the `network` setting names."""

from collections.abc import Callable

from torch import nn

from oppo_actors.envs.base import FRAME_SIZE, IMAGE_STACK
from oppo_actors.nn.conv_stack import NATURE_CONVS, ConvStack

RND_CONVS = ((32, 8, 4), (64, 4, 2), (64, 4, 1))


def conv_trunk(network: str, initialise: Callable[[nn.Conv2d], nn.Conv2d]) -> ConvStack:
    """Return an encoder of uint8 stacks, with 3,136 features for `nature`, 2,304 for `rnd` and 7,744 for `dopamine`."""
    shapes = RND_CONVS if network == "rnd" else NATURE_CONVS
    return ConvStack(IMAGE_STACK, FRAME_SIZE, shapes, same=network == "dopamine", scale=1 / 255, initialise=initialise)
