"""Convolutions for pictures of any shape, and for grids of symbols. `conv_stack.py` is for Atari's shape alone."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.nn.layers import orthogonal

GRID_CONVS = ((16, 2, 1), (32, 2, 1), (32, 2, 1))
"""Each triple is one layer's channels, kernel size and stride."""
MAX_OUTPUT_SIDE = 12
"""`PictureConvs` adds layers until its output is no higher and no wider than this."""


class Planes(nn.Module):
    """Turns pictures [N, C, H, W] into the float planes that a network reads.

    Pixels are multiplied by `scale`. If the pictures hold symbols instead, `symbols` gives their number in each
    channel, and each channel becomes that many one-hot planes.
    """

    offsets: Tensor  # The index of each channel's first one-hot plane.

    def __init__(self, channels: int, scale: float, symbols: Sequence[int]) -> None:
        super().__init__()
        self.scale = scale
        self.has_symbols = bool(symbols)
        self.channels = sum(symbols) or channels
        self.register_buffer("offsets", torch.tensor([0, *symbols[:-1]]).cumsum(0), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        if not self.has_symbols:
            return (pictures * self.scale).contiguous(memory_format=torch.channels_last)
        hot_planes = pictures.permute(0, 2, 3, 1).long() + self.offsets
        planes = torch.zeros(*hot_planes.shape[:3], self.channels, device=pictures.device)
        return planes.scatter_(3, hot_planes, 1.0).permute(0, 3, 1, 2)


class PictureConvs(nn.Module):
    """Convolutions that map pictures [N, C, H, W] to [N, features].

    Each of `layers` is (channels, kernel size, stride), and is padded just enough to cover every pixel. If the result
    is still large, further layers of stride 2 halve it.
    """

    cpu_kernel: Callable[["PictureConvs", Tensor], Tensor] | None = None  # A faster `forward`; see `devices.place`.
    is_channels_last = True  # The order of the features.

    def __init__(
        self,
        shape: Sequence[int],
        layers: Sequence[tuple[int, int, int]],
        scale: float = 1.0,
        symbols: Sequence[int] = (),
        activation: type[nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__()
        self.planes = Planes(shape[0], scale, symbols)
        self.layers = nn.Sequential()
        self.output_sizes: list[tuple[int, int]] = []  # The height and the width after each convolution.
        channels = self.planes.channels
        height, width = shape[1:]
        remaining = list(layers)
        while remaining or max(height, width) > MAX_OUTPUT_SIDE:
            out_channels, kernel, stride = remaining.pop(0) if remaining else (channels, 3, 2)
            padding = _covering_padding(height, kernel, stride), _covering_padding(width, kernel, stride)
            conv = orthogonal(nn.Conv2d(channels, out_channels, kernel, stride, padding))
            self.layers.extend([conv, activation()])
            channels = out_channels
            height = (height + 2 * padding[0] - kernel) // stride + 1
            width = (width + 2 * padding[1] - kernel) // stride + 1
            self.output_sizes.append((height, width))
        self.channels = channels
        self.features = channels * height * width

    def forward(self, pictures: Tensor) -> Tensor:
        if self.cpu_kernel is not None and pictures.is_cpu:
            return self.cpu_kernel(self, pictures)
        return self.convolve(pictures)

    def convolve(self, pictures: Tensor) -> Tensor:
        """Apply the layers with PyTorch's own convolutions."""
        return self.layers(self.planes(pictures)).permute(0, 2, 3, 1).flatten(1)


def as_grey_frames(frames: Tensor, scale: float, side: int) -> Tensor:
    """Return pictures [N, C, H, W] as uint8 [N, side, side], for a model that is made for Atari's frames."""
    grey = functional.adaptive_avg_pool2d(frames.float().mean(1, keepdim=True), side)[:, 0]
    return (grey * (255 * scale)).round().clamp(0, 255).to(torch.uint8)


def _covering_padding(side: int, kernel: int, stride: int) -> int:
    """Return the least padding on each side with which the kernel fits, and its last position covers the last pixel."""
    missing = max(kernel - side, (kernel - side) % stride)
    return math.ceil(missing / 2)
