"""The networks and the preprocessing through which the built-in bonuses read any kind of observation."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from oppo_actors.envs.env_info import FRAME_SIZE, EnvInfo, ObservationPart
from oppo_actors.nn.conv_stack import NATURE_CONVS, ConvStack
from oppo_actors.nn.layers import Dense, mixed_precision, orthogonal
from oppo_actors.nn.moments import RunningMoments
from oppo_actors.nn.pictures import PictureConvs, Planes, as_grey_frames
from oppo_actors.nn.repeats import once_per_grid, once_per_state
from oppo_actors.rollout.transitions import Transitions

HIDDEN = 256  # The width of a hidden layer.
INPUT_CLIP = 5.0  # Whitened inputs are clamped to this many standard deviations.


class Trunk(nn.Module):
    """A network's first stage, which maps observations or frames to [N, features]. Only images are convolved.

    A grid is flattened, with its symbols one-hot: a bonus must tell similar grids apart, which dense layers do well.
    A mission is left out, as every new one would make familiar places look new.
    """

    def __init__(self, parts: Sequence[ObservationPart], activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self._parts = parts
        self._sizes = [math.prod(part.shape) for part in parts]
        self.readers = nn.ModuleList()
        self.features = 0
        for part in parts:
            reader, features = _reader(part, activation)
            self.readers.append(reader)
            self.features += features

    def forward(self, inputs: Tensor) -> Tensor:
        pieces = inputs.flatten(1).split(self._sizes, 1)
        features = [
            reader(piece.unflatten(1, part.shape))
            for reader, part, piece in zip(self.readers, self._parts, pieces, strict=True)
        ]
        if len(features) > 1:
            return torch.cat([each.float() for each in features], 1)
        return features[0] if features[0].dtype == torch.bfloat16 else features[0].float()


class Embedding(nn.Module):
    """A network that maps frames, or whole states if `stacked`, to [N, outputs].

    Real vectors are whitened by their running moments, so call `observe` with every frame. Images are whitened if
    `whitens_images`, which a random network needs in order to see more than the background.

    Where the run allows bf16, all layers but the last read images in it, as RND's do. With `needs_fp32` they do so
    only to compute gradients. That is for outputs whose smallest differences matter.
    """

    bf16 = False  # The run sets it, as it does a bonus's.

    def __init__(
        self,
        env: EnvInfo,
        outputs: int,
        hidden_layers: int = 1,
        *,
        stacked: bool = False,
        whitens_images: bool = False,
        needs_fp32: bool = False,
    ) -> None:
        super().__init__()
        self._env = env
        self._is_one_hot = env.is_one_hot
        self._needs_fp32 = needs_fp32
        self.moments = RunningMoments(env.frame_shape, prior_count=0) if is_whitened(env, whitens_images) else None
        parts = env.layout if stacked else frame_layout(env)
        if self.moments is not None:  # Whitened pixels need no further scaling.
            parts = tuple(part._replace(scale=1.0) for part in parts)
        if not env.has_images:  # Without convolutions, the network would otherwise be linear.
            hidden_layers = max(hidden_layers, 1)

        trunk = Trunk(parts, nn.LeakyReLU)
        layers: list[nn.Module] = [trunk]
        size = trunk.features
        for _ in range(hidden_layers):
            layers += [orthogonal(Dense(size, HIDDEN)), nn.LeakyReLU()]
            size = HIDDEN
        self.layers = nn.Sequential(*layers, orthogonal(Dense(size, outputs), 1.0))
        if env.is_one_hot:  # A one-hot vector would otherwise give far smaller activations than any other input.
            nn.init.normal_(self.layers[1].weight)  # type: ignore[arg-type]

    def forward(self, inputs: Tensor) -> Tensor:
        if self.moments is not None:
            inputs = whitened(inputs, self.moments)
        if self._env.modality == "grids":
            return once_per_grid(self.layers, inputs)
        if self._is_one_hot:
            return once_per_state(self.layers, inputs)
        *body, last_layer = self.layers
        with mixed_precision(inputs, self._uses_bf16()):
            for layer in body:
                inputs = layer(inputs)
        return last_layer(inputs.float())

    def observe(self, frames: Tensor) -> None:
        if self.moments is not None:
            self.moments.update(frames)

    def _uses_bf16(self) -> bool:
        if not self.bf16 or self._env.modality != "images":
            return False
        is_being_trained = torch.is_grad_enabled() and next(self.parameters()).requires_grad
        return is_being_trained or not self._needs_fp32


def whitened(inputs: Tensor, moments: RunningMoments) -> Tensor:
    """Standardise and clamp frames, or stacks of them, by the moments of single frames."""
    centred = inputs.reshape(-1, *moments.mean.shape) - moments.mean.float()
    deviation = (moments.var.float() + 1e-8).sqrt()
    return (centred / deviation).clamp(-INPUT_CLIP, INPUT_CLIP).view(inputs.shape)


def is_whitened(env: EnvInfo, whitens_images: bool = False) -> bool:
    """Return whether an `Embedding` whitens these observations. Symbols, one-hot states and small pictures are not."""
    if any(part.symbols for part in env.layout):
        return False
    if env.has_images:
        return whitens_images and env.modality == "images"
    return not env.is_one_hot


def unused_warm_up(env: EnvInfo, whitens_images: bool = False) -> dict[str, str]:
    """Return `bonus.warmup_steps` as an unused setting, with the reason, if there is no whitening to warm up."""
    return {} if is_whitened(env, whitens_images) else {"bonus.warmup_steps": "these observations are not whitened"}


def before_and_after(network: Callable[[Tensor], Tensor], batch: Transitions) -> tuple[Tensor, Tensor]:
    """Return a network's outputs for the newest frames of the states and of the next states."""
    frames = torch.cat([batch.scoring("state").frame, batch.scoring("next_state").frame])
    before, after = network(frames).chunk(2)
    return before, after


def two_layers(inputs: int, outputs: int) -> nn.Sequential:
    """Return an MLP with one hidden layer."""
    return nn.Sequential(orthogonal(nn.Linear(inputs, HIDDEN)), nn.ReLU(), orthogonal(nn.Linear(HIDDEN, outputs), 1.0))


def frame_layout(env: EnvInfo) -> tuple[ObservationPart, ...]:
    """Return the parts of one frame. `EnvInfo.layout` has those of a whole observation."""
    if env.stack == 1:
        return env.layout
    (part,) = env.layout
    stacked_channels, *sides = part.shape
    return (part._replace(shape=(stacked_channels // env.stack, *sides)),)


def grey_frames(frames: Tensor, env: EnvInfo) -> Tensor:
    """Convert the frames of an environment that `has_images` to the form of Atari's: grey uint8 [N, 84, 84]."""
    return frames if env.has_atari_frames else as_grey_frames(frames, env.pixel_scale, FRAME_SIZE)


def _reader(part: ObservationPart, activation: type[nn.Module]) -> tuple[nn.Module, int]:
    """Return a module that turns one part of an observation into flat features, and the number of those."""
    if part.is_image:
        convs: ConvStack | PictureConvs
        if part.shape[1:] == (FRAME_SIZE, FRAME_SIZE):  # The CPU kernels serve this shape.
            convs = ConvStack(part.shape[0], FRAME_SIZE, scale=part.scale, activation=activation())
        else:
            convs = PictureConvs(part.shape, NATURE_CONVS, part.scale, activation=activation)
        return convs, convs.features
    if part.is_text:
        return _NoFeatures(), 0
    if not part.is_picture:
        return nn.Identity(), part.shape[0]
    planes = Planes(part.shape[0], part.scale, part.symbols)
    return nn.Sequential(planes, _FlattenChannelsLast()), planes.channels * math.prod(part.shape[1:])


class _NoFeatures(nn.Module):
    """Leaves a part of the observation out."""

    def forward(self, part: Tensor) -> Tensor:
        return part[:, :0]


class _FlattenChannelsLast(nn.Module):
    """Flattens planes channels-last. They lie in memory in that order, so no copy is needed."""

    def forward(self, planes: Tensor) -> Tensor:
        return planes.permute(0, 2, 3, 1).flatten(1)
