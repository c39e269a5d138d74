"""These convolutions take pictures of any shape, and grids of symbols. `conv_stack.py` is for Atari's shape alone."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.nn.layers import orthogonal

GRID_CONVS = ((16, 2, 1), (32, 2, 1), (32, 2, 1))
"""Each triple is one layer's channels, kernel size and stride."""
MAX_OUTPUT_SIDE = 12


class Planes(nn.Module):
    """This maps pictures [N, C, H, W] to floats: pixels are scaled, and each channel's symbols become one-hot."""

    offsets: Tensor

    def __init__(self, channels: int, scale: float, symbols: Sequence[int]) -> None:
        super().__init__()
        self._scale, self.has_symbols, self.channels = scale, bool(symbols), sum(symbols) or channels
        self.register_buffer("offsets", torch.tensor([0, *symbols[:-1]]).cumsum(0), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        if not self.has_symbols:
            return (pictures * self._scale).contiguous(memory_format=torch.channels_last)
        places = pictures.permute(0, 2, 3, 1).long() + self.offsets
        planes = torch.zeros(*places.shape[:3], self.channels, device=pictures.device)
        return planes.scatter_(3, places, 1.0).permute(0, 3, 1, 2)


class PictureConvs(nn.Module):
    """These map [N, C, H, W] to [N, features]. Padding keeps every pixel in view, and a large result is halved."""

    cpu_kernel: Callable[["PictureConvs", Tensor], Tensor] | None = None  # `place` may attach a faster `forward`.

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
        channels, sides, remaining = self.planes.channels, tuple(shape[1:]), list(layers)
        while remaining or max(sides) > MAX_OUTPUT_SIDE:
            width, kernel, stride = remaining.pop(0) if remaining else (channels, 3, 2)
            missing = [max(kernel - side, (kernel - side) % stride) for side in sides]
            height_padding, width_padding = (math.ceil(each / 2) for each in missing)
            conv = orthogonal(nn.Conv2d(channels, width, kernel, stride, (height_padding, width_padding)))
            self.layers.extend([conv, activation()])
            padded = zip(sides, (height_padding, width_padding), strict=True)
            channels, sides = width, tuple((side + 2 * padding - kernel) // stride + 1 for side, padding in padded)
        self.features = channels * math.prod(sides)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.cpu_kernel(self, pictures) if self.cpu_kernel and pictures.is_cpu else self.convolve(pictures)

    def convolve(self, pictures: Tensor) -> Tensor:
        return self.layers(self.planes(pictures)).permute(0, 2, 3, 1).flatten(1)


def as_grey_frames(frames: Tensor, scale: float, side: int) -> Tensor:
    """Return pictures [N, C, H, W] as uint8 [N, side, side], for a model that is made for Atari's frames."""
    grey = functional.adaptive_avg_pool2d(frames.float().mean(1, keepdim=True), side)[:, 0]
    return (grey * (255 * scale)).round().clamp(0, 255).to(torch.uint8)
