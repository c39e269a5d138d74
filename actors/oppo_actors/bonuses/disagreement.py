"""The `disagreement` bonus: the variance among an ensemble of forward models."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.defaults import WHOLE_TRANSITIONS, by_modality
from oppo_actors.bonuses.inputs import Embedding, two_layers, unused_warm_up
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Count
from oppo_actors.rollout.transitions import Transitions

IMAGE_FEATURES = 512
OTHER_FEATURES = 64
DROPPED_ONE_IN = 5  # Each model skips one in this many training rows, which keeps the models different.
Models = Annotated[Count, Field(ge=2, le=16, description="Forward models in the ensemble.")]
SPEC = BonusSpec(
    defaults=by_modality(vectors={"bonus.epochs": 1}),
    unused_settings=lambda env: unused_warm_up(env, whitens_images=True) | WHOLE_TRANSITIONS,
)


def disagreement(predictions: Tensor) -> Tensor:
    """Return the population variance over the models of `predictions` [N, models, D], averaged over the features."""
    return (predictions - predictions.mean(1, keepdim=True)).square().mean((1, 2))


class Disagreement(LearnedBonus):
    """Exploration by disagreement (Pathak et al. 2019).

    A fixed random network maps states to features. Several models each predict the next state's features from the
    state's features and the action, and the novelty is the variance among their predictions. Where the outcome is
    random, all the models learn its mean and agree. So noise stops paying, unlike with a prediction error.
    """

    def __init__(self, env: EnvInfo, models: Models = 5) -> None:
        super().__init__(env)
        self._actions = env.actions
        size = IMAGE_FEATURES if env.modality == "images" else OTHER_FEATURES
        self.features = Embedding(env, size, 0, stacked=True, whitens_images=True).requires_grad_(False)
        self.models = nn.ModuleList(two_layers(size + env.actions.encoding_size, size) for _ in range(models))

    def novelty(self, batch: Transitions) -> Tensor:
        return disagreement(self._predictions(batch))

    def loss(self, batch: Transitions) -> Tensor:
        errors = (self._predictions(batch) - self.features(batch.next_state)[:, None]).square().mean(2)
        # Model i reads the i-th base-5 digit of the row's random number, so the models drop rows independently.
        digit_shifts = DROPPED_ONE_IN ** torch.arange(1, len(self.models) + 1, device=errors.device)
        digits = (batch.uniform[:, None] * digit_shifts).long() % DROPPED_ONE_IN
        return (errors * (digits > 0)).sum(1)

    def observe(self, batch: Transitions) -> None:
        self.features.observe(batch.frame)

    def _predictions(self, batch: Transitions) -> Tensor:
        inputs = torch.cat([self.features(batch.state), self._actions.encode(batch.action)], 1)
        return torch.stack([model(inputs) for model in self.models], 1)
