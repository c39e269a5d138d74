"""The layer for `normalize_observations`. It is part of the network, so its statistics go wherever the weights go."""

import math

import torch
from torch import Tensor, nn

from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.nn.moments import RunningMoments

CLIP = 10.0
EPSILON = 1e-8


class Normalizer(nn.Module):
    """Standardises the vectors of an observation, and passes its pictures and texts through unchanged.

    Only the learner updates the moments, after it has trained on a round.
    """

    is_vector: Tensor
    """For each number of a flat observation, whether it belongs to a vector."""

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()
        self.moments = RunningMoments(env.observation_shape, prior_count=0)
        by_part = [torch.full((math.prod(part.shape),), part.is_vector) for part in env.layout]
        self.register_buffer("is_vector", torch.cat(by_part), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        standard = (observations - self.moments.mean) / (self.moments.var + EPSILON).sqrt()
        return torch.where(self.is_vector, standard.clamp(-CLIP, CLIP), observations).float()
