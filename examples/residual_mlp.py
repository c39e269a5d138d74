"""Dense residual blocks with layer normalisation, as a network. It flattens any observation.

oppo-dist train --env CartPole-v1 --algo ppo --set network=examples/residual_mlp.py:ResidualMLP --frames 100k
"""

import math

from torch import nn

from oppo_dist import Encoder


class ResidualMLP(Encoder):
    def __init__(self, env, width: int = 64, blocks: int = 2):
        super().__init__(env)
        self.first = nn.Linear(math.prod(env.observation_shape), width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(blocks)
        )
        self.scale = env.pixel_scale

    def forward(self, observations):
        features = self.first(observations.flatten(1) * self.scale)
        for block in self.blocks:
            features = features + block(features)
        return features  # [N, width]. The learner adds its heads.
