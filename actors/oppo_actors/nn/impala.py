"""The convolutions of IMPALA's ResNet (Espeholt et al. 2018)."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from oppo_actors.nn.pictures import MAX_OUTPUT_SIDE, Planes

STAGE_WIDTHS = (16, 32, 32)


class ImpalaConvs(nn.Sequential):
    """Maps pictures [N, C, H, W] to [N, features]. Each stage halves the picture; a side above 96 gets more stages.

    A stage is a convolution, a max-pooling and two residual blocks.
    """

    cpu_kernel: Callable[["ImpalaConvs", Tensor], Tensor] | None = None  # A faster `forward`; see `devices.place`.
    is_channels_last = False  # The order of the features.

    def __init__(self, shape: Sequence[int], scale: float = 1.0, symbols: Sequence[int] = ()) -> None:
        planes = Planes(shape[0], scale, symbols)
        super().__init__(planes)
        channels = planes.channels
        sides = shape[1:]
        widths_left = list(STAGE_WIDTHS)
        while widths_left or max(sides) > MAX_OUTPUT_SIDE:
            width = widths_left.pop(0) if widths_left else channels
            self.extend([nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
            self.extend([ResidualBlock(width), ResidualBlock(width)])
            channels = width
            sides = [math.ceil(side / 2) for side in sides]
        self.extend([nn.ReLU(), nn.Flatten()])
        self.channels = channels
        self.features = channels * math.prod(sides)

    def forward(self, pictures: Tensor) -> Tensor:
        if self.cpu_kernel is not None and pictures.is_cpu:
            return self.cpu_kernel(self, pictures)
        return self.apply_layers(pictures)

    def apply_layers(self, x: Tensor, first: int = 0) -> Tensor:
        """Apply the layers from number `first` on, with PyTorch's own convolutions."""
        for layer in list(self)[first:]:
            x = layer(x)
        return x


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions, each after a ReLU, whose result is added to the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())
