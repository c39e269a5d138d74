"""The `pixelcnn` bonus: pseudo-counts from a PixelCNN density model, built as in the code of Taïga et al. (2020).

On a CPU, `accel/pixelcnn.py` replaces `prediction_gain` with a NumPy copy of the model and the optimiser. Change it
together with them. `tests/actors/accel/test_online.py` fails if the two disagree.
"""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.bonuses.base import OnlineBonus
from oppo_actors.bonuses.inputs import grey_frames
from oppo_actors.bonuses.pseudo_count import LEVELS, SIDE, inverse_pseudo_count
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.devices import cpu_kernels
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Positive
from oppo_actors.nn.layers import fan_in_uniform
from oppo_actors.rollout.transitions import Transitions

WIDTH = 16  # The channels between the blocks.
POSITION_WIDTH = 4  # The channels of the learned map that tells each pixel where it is.
HEAD_WIDTH = 64
GainFactor = Annotated[Positive, Field(description="The factor in c · gain / √t.")]
SPEC = BonusSpec(is_static=True, tuned={"rainbow": {"bonus.beta": 0.1}})  # Taïga et al. 2020, appendix A.


class PixelCNN(OnlineBonus):
    """Pseudo-counts from a PixelCNN density model (Ostrovski et al. 2017).

    The frame is reduced to 42 x 42 pixels with 8 grey levels, and the model takes one optimiser step on it. That raises
    the frame's log-probability, by much if it is new and by little if it is familiar. This rise, the prediction gain,
    is scaled by c / √(frames seen), and gives the estimate of 1/visits.
    """

    is_count = True
    needs_images = True
    frames_seen: Tensor

    def __init__(self, env: EnvInfo, c: GainFactor = 1.0, lr: float = 1e-4) -> None:
        super().__init__(env)
        self._c = c
        self._env = env
        self.model = DensityModel()
        self.optimizer = TensorFlowRMSProp(sum(parameter.numel() for parameter in self.model.parameters()), lr)
        self.register_buffer("frames_seen", torch.tensor(0))

    def update(self, batch: Transitions) -> Tensor:
        halved = grey_frames(batch.frame, self._env)[:, ::2, ::2]  # As TensorFlow 1 resizes: no averaging.
        frames = halved.long() // (256 // LEVELS)
        if self._may_use_cpu_kernels and type(self) is PixelCNN:  # A subclass may compute anything else.
            gains = cpu_kernels().prediction_gains(self.model, self.optimizer, frames)
        else:
            gains = torch.stack([self.prediction_gain(frame) for frame in frames])
        seen = self.frames_seen + torch.arange(1, len(frames) + 1, device=frames.device)
        self.frames_seen += len(frames)
        return inverse_pseudo_count(self._c * gains / seen.sqrt())

    def prediction_gain(self, levels: Tensor) -> Tensor:
        """Learn one frame [42, 42], and return the rise in its log-probability."""
        parameters = list(self.model.parameters())
        with torch.enable_grad():
            before = self.model.neg_log_probs(levels)
            gradients = torch.autograd.grad(before.mean(), parameters)
        with torch.no_grad():
            self.optimizer.step(parameters, gradients)
            return (before - self.model.neg_log_probs(levels)).sum()


class TensorFlowRMSProp(nn.Module):
    """RMSProp as TensorFlow has it: the mean square starts at 1, and epsilon is under the root.

    Torch's rule differs in both. Its steps on small gradients are up to 100 times larger, which would inflate the gain.
    """

    DECAY = 0.9
    MOMENTUM = 0.9
    EPSILON = 1e-4
    mean_square: Tensor
    velocity: Tensor

    def __init__(self, size: int, lr: float) -> None:
        super().__init__()
        self.lr = lr
        self.register_buffer("mean_square", torch.ones(size))
        self.register_buffer("velocity", torch.zeros(size))

    def step(self, parameters: list[nn.Parameter], gradients: tuple[Tensor, ...]) -> None:
        gradient = torch.cat([part.reshape(-1) for part in gradients])
        self.mean_square.lerp_(gradient.square(), 1 - self.DECAY)
        self.velocity.mul_(self.MOMENTUM).addcdiv_(gradient, (self.mean_square + self.EPSILON).sqrt(), value=self.lr)
        moves = self.velocity.split([parameter.numel() for parameter in parameters])
        for parameter, move in zip(parameters, moves, strict=True):
            parameter.sub_(move.view(parameter.shape))


class DensityModel(nn.Module):
    """A small PixelCNN, which predicts each pixel's grey level from the pixels above it and to its left."""

    def __init__(self) -> None:
        super().__init__()
        bound = math.sqrt(3) / SIDE  # Variance scaling by fan-in, which TensorFlow takes to be 42 * 42.
        self.position = nn.Parameter(torch.empty(1, SIDE, SIDE, POSITION_WIDTH).uniform_(-bound, bound))
        self.first = _MaskedConv(1, WIDTH, 7, sees_centre=False)
        self.blocks = nn.ModuleList([_GatedBlock(), _GatedBlock()])
        self.head_position = _pointwise(POSITION_WIDTH, WIDTH)
        self.head = nn.Sequential(nn.ReLU(), _pointwise(WIDTH, HEAD_WIDTH), nn.ReLU(), _pointwise(HEAD_WIDTH, LEVELS))

    def forward(self, levels: Tensor) -> Tensor:
        """Return logits [42, 42, 8] for each pixel, from the pixels before it. Channels are last throughout."""
        hidden = self.first(levels.float()[None, :, :, None])
        for block in self.blocks:
            hidden = block(hidden, self.position)
        return self.head(hidden + self.head_position(self.position))[0]

    def neg_log_probs(self, levels: Tensor) -> Tensor:
        """Return each pixel's -log p, as one flat tensor."""
        logits = self(levels).flatten(0, 1).T.contiguous()  # Softmax over a short last axis is slow.
        return -logits.log_softmax(0).gather(0, levels.reshape(1, -1))[0]


class _GatedBlock(nn.Module):
    """A residual block: a masked convolution, a gate of a tanh and a sigmoid, and a pointwise layer."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = _MaskedConv(WIDTH, 2 * WIDTH, 3, sees_centre=True)
        self.position = _pointwise(POSITION_WIDTH, 2 * WIDTH)
        self.output = _pointwise(WIDTH, WIDTH)

    def forward(self, hidden: Tensor, position: Tensor) -> Tensor:
        first, second = (self.conv(hidden) + self.position(position)).chunk(2, dim=-1)
        # The released code adds the gate's halves, where the usual gate multiplies them.
        return hidden + self.output(first.contiguous().tanh() + second.contiguous().sigmoid())


class _MaskedConv(nn.Module):
    """A convolution that sees only the rows above a pixel and the pixels to its left, and itself if `sees_centre`.

    The kernel's rows below the centre would be wholly masked, so they are not stored.
    """

    mask: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, *, sees_centre: bool) -> None:
        super().__init__()
        self._reach = kernel // 2
        conv = nn.Conv2d(inputs, outputs, (self._reach + 1, kernel))
        self.conv = fan_in_uniform(conv, math.sqrt(3 * (self._reach + 1) / kernel))  # The whole kernel's fan-in.
        mask = torch.ones(self._reach + 1, kernel)
        first_hidden = self._reach + 1 if sees_centre else self._reach
        mask[-1, first_hidden:] = 0
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.conv.weight * self.mask
        outputs = functional.conv2d(inputs.permute(0, 3, 1, 2), weight, self.conv.bias, padding=self._reach)
        return outputs[:, :, : inputs.shape[1]].permute(0, 2, 3, 1)


def _pointwise(inputs: int, outputs: int) -> nn.Linear:
    """Return a 1 x 1 convolution, which on channels-last inputs is a linear layer."""
    return fan_in_uniform(nn.Linear(inputs, outputs), math.sqrt(3))
