"""The `cfn` bonus: a coin flip network, which estimates 1/visits."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.defaults import by_modality
from oppo_actors.bonuses.inputs import Embedding, unused_warm_up
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.bonuses.visit_replay import Capacity, VisitReplay
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Count
from oppo_actors.nn.moments import RunningMoments
from oppo_actors.rollout.transitions import Transitions

_CLOSE_FIT = {"bonus.lr": 3e-3, "bonus.epochs": 8}  # For n = 1,000, each output must be right to within 0.03.
Coins = Annotated[Count, Field(le=1024, description="Coins flipped at each visit.")]
SPEC = BonusSpec(
    defaults=by_modality(images={"bonus.capacity": 30_000}, grids={"bonus.epochs": 2}, vectors=_CLOSE_FIT),
    unused_settings=unused_warm_up,
)


def inverse_count(mean_flips: Tensor) -> Tensor:
    """Return the estimate of 1/n, given each coin's mean over n flips, [N, coins]."""
    return mean_flips.square().mean(1)


class CFN(LearnedBonus):
    """Coin flip network (Lobel et al. 2023).

    Each visit labels the frame with `coins` random values of ±1, and a network regresses on the labels. The mean of n
    such labels has an expected square of 1/n, so the network's mean squared output is the novelty. A fixed random
    prior, whitened and added to that output, gives unseen frames a novelty near 1.
    """

    is_count = True

    def __init__(self, env: EnvInfo, coins: Coins = 20, capacity: Capacity = 200_000) -> None:
        super().__init__(env)
        self._coins = coins
        self.replay = VisitReplay(env, coins, capacity)
        self.network = Embedding(env, coins)
        # A game's frames give nearly equal outputs, so whitening the prior would magnify bf16's rounding.
        self.prior = Embedding(env, coins, needs_fp32=True).requires_grad_(False)
        self.prior_outputs = RunningMoments((coins,), prior_count=0)
        # The network starts at 0, so that at first the prior alone gives the novelty.
        self.network.layers[-1].weight.data.zero_()  # type: ignore[operator]

    def novelty(self, batch: Transitions) -> Tensor:
        has_seen_frames = self.prior_outputs.count > 0
        return torch.where(has_seen_frames, inverse_count(self._mean_flips(batch.frame)), 1.0)

    def loss(self, batch: Transitions) -> Tensor:
        frames, means = self.replay.sample(batch.uniform)
        return (self._mean_flips(frames) - means).square().mean(1)

    def observe(self, batch: Transitions) -> None:
        self.network.observe(batch.frame)
        self.prior.observe(batch.frame)
        flips = 2 * torch.randint(2, (len(batch), self._coins)) - 1
        new_frames = self.replay.add(batch.frame, flips)
        if len(new_frames):  # Whitening by distinct frames keeps the prior steady when the same frames keep coming.
            self.prior_outputs.update(self.prior(new_frames))

    def _mean_flips(self, frames: Tensor) -> Tensor:
        """Return the estimate of each coin's mean for each frame, [N, coins]."""
        mean = self.prior_outputs.mean.float()
        deviation = (self.prior_outputs.var.float() + 1e-8).sqrt()
        return self.network(frames) + ((self.prior(frames) - mean) / deviation).clamp(-5, 5)
