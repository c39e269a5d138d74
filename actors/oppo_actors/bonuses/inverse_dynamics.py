"""E3B, NGU and RIDE compare states in features that tell which action was taken, and so ignore mere noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.bonuses.inputs import Embedding, before_and_after, two_layers
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.transitions import Transitions


class InverseDynamics(nn.Module):
    """This embeds single frames on the unit sphere, so that no distance grows or shrinks with the weights."""

    def __init__(self, env: EnvInfo, features: int) -> None:
        super().__init__()
        self.embedding, self.inverse_model = Embedding(env, features), two_layers(2 * features, env.num_actions)

    def forward(self, frames: Tensor) -> Tensor:
        return functional.normalize(self.embedding(frames), dim=1)

    def of_frames(self, batch: Transitions) -> Tensor:
        return self(batch.frame)

    def cross_entropy(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        logits = self.inverse_model(torch.cat([before, after], 1) * before.shape[1] ** 0.5)
        return functional.cross_entropy(logits, action, reduction="none")

    def loss(self, batch: Transitions) -> Tensor:
        return self.cross_entropy(*before_and_after(self, batch), batch.action)

    def observe(self, batch: Transitions) -> None:
        self.embedding.observe(batch.frame)
