"""The frame of an agent's network: an optional normaliser, an encoder, an optional recurrent core, and heads."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.arrays import Arrays
from oppo_actors.rollout.policy import PolicyInputs
from oppo_learners.encoders.normalizer import Normalizer
from oppo_learners.encoders.recurrent import HIDDEN, RecurrentCore
from oppo_learners.settings import RecurrentExperiment

Outputs = TypeVar("Outputs")


class AgentNetwork(nn.Module, ABC, Generic[Outputs]):
    """A network that can be recurrent, and can keep to action masks. A subclass defines `encode` and `heads`.

    A policy that calls `outputs_for` and a learner that calls `train_on_round` work with or without a core.

    Public: `encode`, `heads`, `masked`, `add_core`, `initial_memory` and `outputs_for`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.normalizer: Normalizer | None = None
        self.core: RecurrentCore | None = None

    def add_core(self, experiment: RecurrentExperiment, features: int) -> int:
        """Add any core that the setting `rnn` names, to read this many features. Return how many the heads read."""
        if experiment.rnn == "none":
            return features
        self.core = RecurrentCore(experiment.rnn, features, experiment.rnn_width)
        return self.core.width

    def encode(self, observations: Tensor) -> Tensor:
        """Return what the core reads, or the heads if there is no core. By default that is the observations."""
        return observations

    @abstractmethod
    def heads(self, features: Tensor) -> Outputs:
        """Return the network's outputs for features [rows, size]."""

    def masked(self, outputs: Outputs, action_mask: Tensor) -> Outputs:
        """Return the outputs with the illegal actions ruled out. A network that can play with masks overrides it."""
        return outputs

    def legal_outputs(self, features: Tensor, action_mask: Tensor | None) -> Outputs:
        """Return what `heads` gives, `masked` if the run has masks. Acting, values and losses all see these."""
        outputs = self.heads(features)
        return outputs if action_mask is None else self.masked(outputs, action_mask)

    def public_features(self, head_inputs: Tensor) -> Tensor:
        """Return the features that a loss is shown, given what the heads read."""
        return head_inputs.float()

    def forward(self, observations: Tensor) -> Outputs:
        """Return the outputs. A recurrent network takes each observation for the first of an episode."""
        features, _ = self.features(observations, None)
        return self.heads(features)

    def features(self, observations: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Return what the heads read, and the core's state after this step. Without a core, that state is None.

        `hidden` is the state before the step, or None at the start of the episodes.
        """
        encoded = self._normalize_and_encode(observations)
        if self.core is None:
            return encoded, None
        if hidden is None:
            hidden = encoded.new_zeros(len(encoded), self.core.hidden_size)
        next_hidden = self.core(encoded, hidden)
        return self.core.output(next_hidden), next_hidden

    def unroll(self, observations: Tensor, hidden: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
        """Return what T calls of `features` would, for a recurrent network and B environments.

        `hidden` is [B, size] and `ended` is [T, B]. The observations and both results have T × B rows, by step and
        then by environment.
        """
        assert self.core is not None
        encoded = self._normalize_and_encode(observations).unflatten(0, ended.shape)
        states = self.core.unroll(encoded, hidden, ended).flatten(0, 1)
        return self.core.output(states), states

    def initial_memory(self) -> Arrays:
        """Return what a policy with this network must remember, at the start of an episode."""
        return {} if self.core is None else {HIDDEN: np.zeros(self.core.hidden_size, np.float32)}

    def outputs_for(self, inputs: PolicyInputs) -> Outputs:
        """Return the outputs at one step of acting, and advance the core's state in `inputs.memory`."""
        hidden = None if self.core is None else torch.from_numpy(inputs.memory[HIDDEN])
        features, next_hidden = self.features(torch.from_numpy(inputs.observations), hidden)
        if next_hidden is not None:
            inputs.memory[HIDDEN] = next_hidden.numpy()
        mask = inputs.action_mask
        return self.legal_outputs(features, None if mask is None else torch.from_numpy(mask))

    def _normalize_and_encode(self, observations: Tensor) -> Tensor:
        return self.encode(observations if self.normalizer is None else self.normalizer(observations))


class _PlainNetwork(AgentNetwork[Any]):
    """Any module, taken as the heads of a network whose features are the observations themselves."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def heads(self, features: Tensor) -> Any:
        return self.module(features)


def as_agent_network(network: nn.Module) -> AgentNetwork[Any]:
    return network if isinstance(network, AgentNetwork) else _PlainNetwork(network)
