"""The units for `scale_rewards`: rewards are divided by a typical size, so other settings suit any scale."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.nn.moments import RunningMoments


class RewardUnit(nn.Module, ABC):
    """The unit in which the reward's value head learns.

    The module is part of the network, whose values it turns back into the reward's own units.
    """

    @property
    @abstractmethod
    def scale(self) -> Tensor:
        """The unit's size."""

    @abstractmethod
    def update_and_divide(self, rewards: Tensor, ended: Tensor | None = None) -> Tensor:
        """Add a round's rewards [T, N] to the statistics, and return them in the new unit. They lie on the CPU.

        `ended` marks the steps that ended an episode, if any did.
        """

    def forward(self, values: Tensor) -> Tensor:
        """Multiply the reward's head of `values` [..., heads] by the scale. A bonus's head stays as it is."""
        return torch.cat([values[..., :1] * self.scale, values[..., 1:]], -1)

    def inverse(self, values: Tensor) -> Tensor:
        """Undo `forward`, for values on any device."""
        return torch.cat([values[..., :1] / self.scale.to(values.device), values[..., 1:]], -1)


class RewardScale(RewardUnit):
    """The root mean square of all the rewards so far that were not 0. It is 1 until there is one.

    Leaving out the zeros gives a sparse reward its own size, however rare it is.
    """

    mean_square: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_square", torch.ones((), dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    @property
    def scale(self) -> Tensor:
        return self.mean_square.sqrt().float()

    def update_and_divide(self, rewards: Tensor, ended: Tensor | None = None) -> Tensor:
        nonzero = int(rewards.count_nonzero())
        if nonzero:
            total = self.mean_square * self.count + rewards.double().square().sum().item()
            self.count += nonzero
            self.mean_square.copy_(total / self.count)
        return rewards / self.scale.cpu()


class ReturnScale(RewardUnit):
    """The standard deviation, over all steps so far, of the discounted sum of an episode's rewards up to that step.

    That is the usual unit in continuous control, and the one in which `bonus.scaling=return` puts a bonus.
    """

    sums: Tensor
    """Each environment's discounted sum at the end of the last round."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma
        self.moments = RunningMoments()
        self.register_buffer("sums", torch.zeros(num_envs, dtype=torch.float64))

    @property
    def scale(self) -> Tensor:
        return (self.moments.var + 1e-8).sqrt().float()

    def update_and_divide(self, rewards: Tensor, ended: Tensor | None = None) -> Tensor:
        goes_on = np.ones(rewards.shape, bool) if ended is None else ~ended.numpy()
        sums = rewards.numpy().astype(np.float64)
        carried = self.sums.cpu().numpy()
        for step in range(len(sums)):
            sums[step] += self._gamma * carried
            carried = sums[step] * goes_on[step]
        self.sums.copy_(torch.from_numpy(carried))
        self.moments.update(torch.from_numpy(sums).flatten().to(self.sums.device))
        return rewards / self.scale.cpu()
