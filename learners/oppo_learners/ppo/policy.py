"""Acting with an actor-critic."""

import numpy as np
import torch
from torch import nn

from oppo_actors.actor import Policy
from oppo_actors.group import Choice


class SampledPolicy(Policy):
    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def act(self, observations: np.ndarray, step: int | None, rng: np.random.Generator) -> Choice:
        logits, values = self.network(torch.from_numpy(observations))
        log_probs = logits.log_softmax(1).numpy()
        actions = (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)
        return Choice(actions, log_probs[np.arange(len(actions)), actions], values.numpy())
