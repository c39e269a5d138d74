"""The learned features in which E3B, NGU and RIDE compare states."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.bonuses.inputs import Embedding, before_and_after, two_layers
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.rollout.transitions import Transitions


class InverseDynamics(nn.Module):
    """Embeds single frames in features that are trained to tell which action led from one frame to the next.

    Such features keep what the agent can influence, and ignore mere noise. They have length 1, so that distances do not
    grow or shrink with the weights.
    """

    def __init__(self, env: EnvInfo, features: int, *, needs_fp32: bool = False) -> None:
        super().__init__()
        self._actions = env.actions
        self.embedding = Embedding(env, features, needs_fp32=needs_fp32)
        self.inverse_model = two_layers(2 * features, env.actions.encoding_size)

    def forward(self, frames: Tensor) -> Tensor:
        return functional.normalize(self.embedding(frames), dim=1)

    def embed_frames(self, batch: Transitions) -> Tensor:
        """Return the features of `batch.frame`, in the form that `Transitions.precomputed` calls for."""
        return self(batch.frame)

    def action_loss(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        """Return the inverse model's losses [N], given the features before and after each action."""
        scale = before.shape[1] ** 0.5  # Brings the entries of a unit vector to a size of about 1.
        predicted_action = self.inverse_model(torch.cat([before, after], 1) * scale)
        return self._actions.prediction_loss(predicted_action, action)

    def loss(self, batch: Transitions) -> Tensor:
        before, after = before_and_after(self, batch)
        return self.action_loss(before, after, batch.action)

    def observe(self, batch: Transitions) -> None:
        self.embedding.observe(batch.frame)
