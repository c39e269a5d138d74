"""Acting with a distributional Q-network."""

import numpy as np
import torch

from oppo_actors.actor import Policy
from oppo_actors.group import Choice
from oppo_learners.rainbow.loss import expected_values
from oppo_learners.rainbow.networks import QNetwork
from oppo_learners.rainbow.schedule import epsilon
from oppo_learners.settings import RainbowSettings

EVALUATION_EPSILON = 0.001


class GreedyPolicy(Policy):
    network: QNetwork

    def __init__(self, network: QNetwork, settings: RainbowSettings) -> None:
        self.network, self._settings = network, settings

    def act(self, observations: np.ndarray, step: int | None, rng: np.random.Generator) -> Choice:
        size, settings = len(observations), self._settings
        rate = epsilon(step, settings) if step is not None else 0.0 if settings.noisy else EVALUATION_EPSILON
        actions = rng.integers(self.network.num_actions, size=size)
        greedy = rng.random(size) >= rate
        if greedy.any():
            probabilities = self.network(torch.from_numpy(observations), rng).softmax(2)
            actions[greedy] = expected_values(probabilities, self.network.support).argmax(1).numpy()[greedy]
        return Choice(actions, np.zeros(size, np.float32), np.zeros((size, 0), np.float32))
