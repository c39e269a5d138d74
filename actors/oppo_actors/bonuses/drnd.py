"""This bonus is distributional RND, DRND (Yang et al. 2024): a predictor chases one of several random targets."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.defaults import tuned
from oppo_actors.bonuses.inputs import Embedding, unused_warm_up
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.bonuses.visit_replay import Capacity, VisitReplay
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Count, Share
from oppo_actors.rollout.transitions import Transitions

IMAGE_OUTPUTS, OTHER_OUTPUTS = 512, 32
_COUNTING = {"oppo/bonus.estimate": "count", "oppo/bonus.scaling": "none", "oppo/bonus.max_novelty": 1.0}
SPEC = BonusSpec(
    defaults=tuned(
        always=_COUNTING,
        images={"bonus.targets": 5, "bonus.alpha": 0.95, "bonus.capacity": 30_000},
        vectors={"oppo/bonus.epochs": 8},  # With 4, under half of the tile's cells are within a factor of 2 of 1/n.
    ),
    unused_settings=lambda env: unused_warm_up(env, whitens_images=True),
    unused_values=lambda values: {
        "bonus.alpha" if values["bonus.estimate"] == "count" else "bonus.capacity": (
            f"bonus.estimate is {values['bonus.estimate']}"
        )
    },
)


def paper_bonus(predicted: Tensor, targets: Tensor, alpha: float) -> Tensor:
    """Return the authors' mix of the error and a pseudo-count. `predicted` is [N, D], and `targets` [N, targets, D]."""
    mean, variance = targets.mean(1), targets.var(1, correction=0)
    ratio = ((predicted.square() - mean.square()).abs() / variance.clamp(min=1e-12)).clamp(1e-6, 1)
    return alpha * (predicted - mean).square().sum(1) + (1 - alpha) * ratio.sqrt().sum(1)


def inverse_count(predicted: Tensor, targets: Tensor) -> Tensor:
    """Return mean((f − μ)² / v), whose expectation is 1/n if f is the mean of n drawn targets."""
    return ((predicted - targets.mean(1)).square() / targets.var(1, correction=0).clamp(min=1e-12)).mean(1)


class DRND(LearnedBonus):
    """With `estimate="paper"` each sample of each minibatch draws its target anew, as in the authors' code.

    That forgets how often a state was seen. So with `estimate="count"` each visit draws once, and a replay keeps it.
    """

    def __init__(
        self,
        env: EnvInfo,
        estimate: Literal["paper", "count"] = "paper",
        targets: Annotated[Count, Field(ge=2, le=64)] = 10,
        alpha: Share = 0.9,
        capacity: Capacity = 200_000,
    ) -> None:
        super().__init__(env)
        self._alpha, outputs = alpha, IMAGE_OUTPUTS if env.modality == "images" else OTHER_OUTPUTS
        self.predictor = Embedding(env, outputs, hidden_layers=2, whitens_images=True)
        self.targets = nn.ModuleList(Embedding(env, outputs, 0, whitens_images=True) for _ in range(targets))
        self.targets.requires_grad_(False)
        self.replay = VisitReplay(env, targets, capacity) if estimate == "count" else None

    def novelty(self, batch: Transitions) -> Tensor:
        predicted, targets = self.predictor(batch.frame), self._target_outputs(batch.frame)
        return (
            paper_bonus(predicted, targets, self._alpha) if self.replay is None else inverse_count(predicted, targets)
        )

    def loss(self, batch: Transitions) -> Tensor:
        if self.replay is None:
            frames, target = batch.frame, self._mixed(batch.frame, self._drawn(batch.uniform).float())
        else:
            frames, target = self.replay.sample_targets(batch.uniform, self._mixed)
        return (self.predictor(frames) - target).square().mean(1)

    def observe(self, batch: Transitions) -> None:
        for network in self.modules():
            if isinstance(network, Embedding):
                network.observe(batch.frame)
        if self.replay is not None:
            self.replay.add(batch.frame, self._drawn(torch.rand(len(batch), dtype=torch.float64)))

    def _drawn(self, uniform: Tensor) -> Tensor:
        return functional.one_hot((uniform * len(self.targets)).long(), len(self.targets))

    def _mixed(self, frames: Tensor, shares: Tensor) -> Tensor:
        return (shares[:, :, None] * self._target_outputs(frames)).sum(1)

    def _target_outputs(self, frames: Tensor) -> Tensor:
        return torch.stack([target(frames) for target in self.targets], 1)
