"""The `drnd` bonus: distributional random network distillation."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.defaults import by_modality
from oppo_actors.bonuses.inputs import Embedding, unused_warm_up
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.bonuses.visit_replay import Capacity, VisitReplay
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Count, Flat, Share
from oppo_actors.rollout.transitions import Transitions

IMAGE_OUTPUTS = 512
OTHER_OUTPUTS = 32
_COUNTING = {"oppo/bonus.estimate": "count", "oppo/bonus.scaling": "none", "oppo/bonus.max_novelty": 1.0}


def _unused_by_estimate(values: Flat) -> dict[str, str]:
    estimate = values["bonus.estimate"]
    unused = "bonus.alpha" if estimate == "count" else "bonus.capacity"
    return {unused: f"bonus.estimate is {estimate}"}


Estimate = Annotated[Literal["paper", "count"], Field(description="`paper`, or `count` to estimate 1/visits.")]
Targets = Annotated[Count, Field(ge=2, le=64, description="Random target networks.")]
Alpha = Annotated[Share, Field(description="The squared error's share of the novelty.")]
SPEC = BonusSpec(
    defaults=by_modality(
        always=_COUNTING,
        images={"bonus.targets": 5, "bonus.alpha": 0.95, "bonus.capacity": 30_000},
        vectors={"oppo/bonus.epochs": 8},  # With 4, under half of the tile's cells are within a factor of 2 of 1/n.
    ),
    unused_settings=lambda env: unused_warm_up(env, whitens_images=True),
    unused_values=_unused_by_estimate,
)


def paper_bonus(predicted: Tensor, targets: Tensor, alpha: float) -> Tensor:
    """Return the authors' mix of the error and a pseudo-count. `predicted` is [N, D], and `targets` [N, targets, D]."""
    mean = targets.mean(1)
    variance = targets.var(1, correction=0)
    ratio = ((predicted.square() - mean.square()).abs() / variance.clamp(min=1e-12)).clamp(1e-6, 1)
    return alpha * (predicted - mean).square().sum(1) + (1 - alpha) * ratio.sqrt().sum(1)


def inverse_count(predicted: Tensor, targets: Tensor) -> Tensor:
    """Return mean((f − μ)² / v), for the prediction f and the targets' mean μ and variance v.

    If f is the mean of n randomly drawn targets, the expected result is 1/n.
    """
    return ((predicted - targets.mean(1)).square() / targets.var(1, correction=0).clamp(min=1e-12)).mean(1)


class DRND(LearnedBonus):
    """Distributional RND (Yang et al. 2024).

    There are several fixed random target networks, and the predictor is trained towards one drawn at random. The more
    often a frame is visited, the closer the prediction comes to the targets' mean, and the novelty measures the gap.

    With `estimate="paper"`, each sample of each minibatch draws its target anew, as in the authors' code. That loses
    how often a frame was visited. With `estimate="count"`, each visit draws once and a replay keeps the draw, so that
    the novelty estimates 1/visits.
    """

    def __init__(
        self,
        env: EnvInfo,
        estimate: Estimate = "paper",
        targets: Targets = 10,
        alpha: Alpha = 0.9,
        capacity: Capacity = 200_000,
    ) -> None:
        super().__init__(env)
        self._alpha = alpha
        outputs = IMAGE_OUTPUTS if env.modality == "images" else OTHER_OUTPUTS
        self.predictor = Embedding(env, outputs, hidden_layers=2, whitens_images=True)
        self.targets = nn.ModuleList(Embedding(env, outputs, 0, whitens_images=True) for _ in range(targets))
        self.targets.requires_grad_(False)
        self.replay = VisitReplay(env, targets, capacity) if estimate == "count" else None

    def novelty(self, batch: Transitions) -> Tensor:
        predicted = self.predictor(batch.frame)
        targets = self._target_outputs(batch.frame)
        if self.replay is None:
            return paper_bonus(predicted, targets, self._alpha)
        return inverse_count(predicted, targets)

    def loss(self, batch: Transitions) -> Tensor:
        if self.replay is None:
            frames = batch.frame
            target = self._mixed_target(frames, self._draw_targets(batch.uniform).float())
        else:
            frames, target = self.replay.sample_targets(batch.uniform, self._mixed_target)
        return (self.predictor(frames) - target).square().mean(1)

    def observe(self, batch: Transitions) -> None:
        for network in self.modules():
            if isinstance(network, Embedding):
                network.observe(batch.frame)
        if self.replay is not None:
            self.replay.add(batch.frame, self._draw_targets(torch.rand(len(batch), dtype=torch.float64)))

    def _draw_targets(self, uniform: Tensor) -> Tensor:
        """Return the target network that each number in [0, 1) chooses, as one-hot rows [N, targets]."""
        return functional.one_hot((uniform * len(self.targets)).long(), len(self.targets))

    def _mixed_target(self, frames: Tensor, shares: Tensor) -> Tensor:
        """Return the mean of the target networks' outputs, weighted by `shares` [N, targets]."""
        return (shares[:, :, None] * self._target_outputs(frames)).sum(1)

    def _target_outputs(self, frames: Tensor) -> Tensor:
        return torch.stack([target(frames) for target in self.targets], 1)
