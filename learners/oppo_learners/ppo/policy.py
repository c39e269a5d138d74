"""PPO's policy samples each action from its network's logits."""

import numpy as np
import torch

from oppo_actors.rollout.actor import Policy
from oppo_actors.rollout.group import PolicyOutput
from oppo_learners.ppo.networks import ActorCritic


class SampledPolicy(Policy):
    network: ActorCritic

    def __init__(self, network: ActorCritic) -> None:
        self.network, self.hidden_size = network, network.core.hidden_size if network.core else 0

    def act(
        self, observations: np.ndarray, step: int | None, rng: np.random.Generator, hidden: np.ndarray | None = None
    ) -> PolicyOutput:
        before = None if hidden is None else torch.from_numpy(hidden)
        logits, values, after = self.network.step(torch.from_numpy(observations), before)
        if before is not None and after is not None:
            before.copy_(after)
        log_probs = logits.log_softmax(1).numpy()
        actions = (log_probs if self.is_greedy else log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)
        return PolicyOutput(actions, log_probs[np.arange(len(actions)), actions], values.numpy())
