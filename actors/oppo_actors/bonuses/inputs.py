"""The built-in bonuses read every kind of observation through the layers and the functions of this module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oppo_actors.envs.base import FRAME_SIZE, EnvInfo, Part
from oppo_actors.nn.conv_stack import NATURE_CONVS
from oppo_actors.nn.pictures import GRID_CONVS, PictureConvs, as_grey_frames


class Trunk(nn.Module):
    """This maps observations or frames to [N, features]. Only pictures pass through convolutions."""

    def __init__(self, parts: Sequence[Part], activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self._parts, self._sizes = parts, [torch.Size(part.shape).numel() for part in parts]
        self.readers = nn.ModuleList(_convs(part, activation) if part.is_picture else nn.Identity() for part in parts)
        widths = zip(self.readers, self._sizes, strict=True)
        self.features: int = sum(getattr(reader, "features", size) for reader, size in widths)

    def forward(self, inputs: Tensor) -> Tensor:
        pieces = zip(self.readers, self._parts, inputs.flatten(1).split(self._sizes, 1), strict=True)
        return torch.cat([read(piece.unflatten(1, part.shape)).float() for read, part, piece in pieces], 1)


def frame_layout(env: EnvInfo) -> tuple[Part, ...]:
    """Return the parts of one frame. `EnvInfo.layout` has those of a whole observation."""
    if env.stack == 1:
        return env.layout
    return (env.layout[0]._replace(shape=(1, *env.frame_shape) if env.has_grey_frames else env.frame_shape),)


def grey_frames(frames: Tensor, env: EnvInfo) -> Tensor:
    """Return the frames of an environment that `has_images` as Atari's are: uint8 [N, 84, 84]."""
    return frames if env.has_grey_frames else as_grey_frames(frames, env.pixel_scale, FRAME_SIZE)


def _convs(part: Part, activation: type[nn.Module]) -> PictureConvs:
    return PictureConvs(part.shape, NATURE_CONVS if part.is_image else GRID_CONVS, part.scale, part.symbols, activation)
