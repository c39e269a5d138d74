"""A whole learner for any kind of action: the policy gradient, with the round's mean return as its baseline.

oppo-dist train --algo examples/policy_gradient.py:PolicyGradient --env Pendulum-v1
"""

import torch
from torch import nn

from oppo_dist import Learner


class PolicyGradient(Learner):
    defaults = {"lr": 0.01, "gamma": 0.9, "vectors": {"normalize_observations": True}}  # noqa: RUF012

    def __init__(self, env):
        super().__init__(env)
        encoder, features = self.build_encoder()
        self.network = nn.Sequential(encoder, env.actions.policy_layer(features))

    def policy(self, outputs, action_mask):  # The mask is None unless the environment gives one.
        if action_mask is not None:
            outputs = self.env.actions.masked(outputs, torch.as_tensor(action_mask))
        return self.env.actions.distribution(outputs)

    def act(self, inputs, rng):
        outputs = self.network(torch.from_numpy(inputs.observations))
        distribution = self.policy(outputs, inputs.action_mask)
        return distribution.mode() if self.is_greedy else distribution.sample(rng)

    def update(self, experience):
        returns = experience.total_reward.clone()
        goes_on = ~experience.ended
        for step in reversed(range(len(returns) - 1)):
            returns[step] += self.experiment.gamma * goes_on[step] * returns[step + 1]
        self.train_on_round(experience, {"advantage": (returns - returns.mean()) / (returns.std() + 1e-8)})

    def loss(self, batch):
        distribution = self.policy(batch.outputs, batch.transitions.action_mask)
        return -distribution.log_prob(batch.transitions.action) * batch.targets.advantage
