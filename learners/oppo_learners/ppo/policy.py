"""PPO's policy, which samples its actions."""

import numpy as np
import torch

from oppo_actors.arrays import Arrays
from oppo_actors.envs.actions import ActionSpace
from oppo_actors.rollout.policy import LOG_PROBS, Policy, PolicyInputs, PolicyOutput
from oppo_learners.ppo.networks import ActorCritic

VALUES = "values"
"""The extra that holds each state's values under the weights that acted, [B, value heads]."""


class SampledPolicy(Policy):
    """Draws each action from the distribution that the network gives."""

    network: ActorCritic

    def __init__(self, network: ActorCritic, actions: ActionSpace) -> None:
        self.network = network
        self._actions = actions

    def initial_memory(self) -> Arrays:
        return self.network.initial_memory()

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        outputs = self.network.outputs_for(inputs)
        distribution = self._actions.distribution(outputs.policy)
        actions = distribution.mode() if self.is_greedy else distribution.sample(rng)
        log_probs = distribution.log_prob(torch.from_numpy(actions))
        return PolicyOutput(actions, {LOG_PROBS: log_probs.numpy(), VALUES: outputs.value.numpy()})
