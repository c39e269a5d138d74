"""This bonus is the coin flip network, CFN (Lobel et al. 2023). The mean of n fair flips has a mean square of 1/n."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.defaults import tuned
from oppo_actors.bonuses.inputs import Embedding, unused_warm_up
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.bonuses.visit_replay import Capacity, VisitReplay
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Count
from oppo_actors.nn.moments import RunningMoments
from oppo_actors.rollout.transitions import Transitions

_CLOSE_FIT = {"bonus.lr": 3e-3, "bonus.epochs": 8}  # For n = 1,000, each output must be right to within 0.03.
SPEC = BonusSpec(
    defaults=tuned(images={"bonus.capacity": 30_000}, grids={"bonus.epochs": 2}, vectors=_CLOSE_FIT),
    unused_settings=unused_warm_up,
)


def inverse_count(mean_flips: Tensor) -> Tensor:
    """Return the estimate of 1/n, given each coin's mean over n flips, [N, coins]."""
    return mean_flips.square().mean(1)


class CFN(LearnedBonus):
    """Each visit flips its coins once. The network fits their means, and a whitened random prior makes the unseen 1."""

    is_count = True

    def __init__(
        self, env: EnvInfo, coins: Annotated[Count, Field(le=1024)] = 20, capacity: Capacity = 200_000
    ) -> None:
        super().__init__(env)
        self._coins, self.replay = coins, VisitReplay(env, coins, capacity)
        self.network, self.prior = Embedding(env, coins), Embedding(env, coins).requires_grad_(False)
        self.prior_outputs = RunningMoments((coins,), prior_count=0)
        self.network.layers[-1].weight.data.zero_()  # type: ignore[operator]

    def novelty(self, batch: Transitions) -> Tensor:
        return torch.where(self.prior_outputs.count > 0, inverse_count(self._mean_flips(batch.frame)), 1.0)

    def loss(self, batch: Transitions) -> Tensor:
        frames, means = self.replay.sample(batch.uniform)
        return (self._mean_flips(frames) - means).square().mean(1)

    def observe(self, batch: Transitions) -> None:
        self.network.observe(batch.frame)
        self.prior.observe(batch.frame)
        new = self.replay.add(batch.frame, 2 * torch.randint(2, (len(batch), self._coins)) - 1)
        if len(new):  # Counting each frame once keeps the prior steady where the same frames come again and again.
            self.prior_outputs.update(self.prior(new))

    def _mean_flips(self, frames: Tensor) -> Tensor:
        mean, deviation = self.prior_outputs.mean.float(), (self.prior_outputs.var.float() + 1e-8).sqrt()
        return self.network(frames) + ((self.prior(frames) - mean) / deviation).clamp(-5, 5)
