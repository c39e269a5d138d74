"""`normalize_observations` standardises vectors inside the network, so its statistics go wherever the weights go."""

import math

import torch
from torch import Tensor, nn

from oppo_actors.envs.base import EnvInfo
from oppo_actors.nn.moments import RunningMoments

CLIP, EPSILON = 10.0, 1e-8


class Normalizer(nn.Module):
    """Only the learner updates the moments, after it has trained on a round. Pictures pass through unchanged."""

    is_vector: Tensor

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()
        self.moments = RunningMoments(env.observation_shape, prior_count=0)
        marks = [torch.full((math.prod(part.shape),), not part.is_picture) for part in env.layout]
        self.register_buffer("is_vector", torch.cat(marks), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        standard = (observations - self.moments.mean) / (self.moments.var + EPSILON).sqrt()
        return torch.where(self.is_vector, standard.clamp(-CLIP, CLIP), observations).float()
