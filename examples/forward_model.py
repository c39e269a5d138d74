"""The error of a forward model on fixed random features (Burda et al. 2018), as a bonus of the learned kind.

oppo-dist train --env Frostbite --bonus examples/forward_model.py:ForwardModel --set bonus.width=128
"""

import math

import torch
from torch import nn

from oppo_dist import LearnedBonus


class ForwardModel(LearnedBonus):
    def __init__(self, env, width: int = 64):
        super().__init__(env)
        self.scale = env.pixel_scale
        self.features = nn.Linear(math.prod(env.observation_shape), width).requires_grad_(False)
        self.actions = env.actions
        self.embedding = nn.Parameter(torch.randn(env.actions.encoding_size, width))
        self.predictor = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width))

    def novelty(self, batch):
        before, after = (self.features(state.flatten(1) * self.scale) for state in (batch.state, batch.next_state))
        action = self.actions.encode(batch.action).float() @ self.embedding  # It takes any kind of action.
        predicted = self.predictor(torch.cat([before, action], dim=1))
        return (predicted - after).square().mean(1)
