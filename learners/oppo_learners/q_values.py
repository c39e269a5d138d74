"""What the learners with one Q-value for each action share: small formulas, and the form in which they are exported."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.envs.actions import ILLEGAL_VALUE
from oppo_actors.nn.policy_graph import ActionRule, PolicyGraph, Port
from oppo_learners.encoders.agent_network import AgentNetwork


def masked(values: Tensor, mask: Tensor | np.ndarray | None) -> Tensor:
    """Return `values` [rows, ..., actions] with `ILLEGAL_VALUE` wherever the `mask` [rows, actions] is False."""
    if mask is None:
        return values
    is_legal = mask if isinstance(mask, Tensor) else torch.tensor(mask, device=values.device)
    for _ in range(values.ndim - 2):
        is_legal = is_legal[:, None]
    return values.masked_fill(~is_legal, ILLEGAL_VALUE)


def of_action(values: Tensor, action: Tensor) -> Tensor:
    """Pick each row's action [rows] out of `values` [rows, ..., actions]."""
    index = action.long().view(-1, *[1] * (values.ndim - 1))
    return values.take_along_dim(index, -1)[..., 0]


class QGraph(PolicyGraph):
    """A policy that is evaluated by taking the action of the largest Q-value, for `export`."""

    action_rule = ActionRule("epsilon_greedy", "q_values", "Take the action with the largest of `q_values`.")

    def __init__(self, network: nn.Module, meaning: str, q_values_of: Callable[[Any], Tensor] = lambda q: q) -> None:
        """`q_values_of` makes the Q-values [N, actions] out of the network's outputs, and `meaning` describes them."""
        super().__init__()
        self.network = network
        self._q_values_of = q_values_of
        self.outputs = [Port("q_values", meaning)]
        if isinstance(network, AgentNetwork) and network.core is not None:
            self.add_recurrent_ports()

    def forward(
        self,
        observations: Tensor,
        state: Tensor | None = None,
        noise: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        if self.state is None:
            return (masked(self._q_values_of(self.network(observations)), action_mask),)
        assert isinstance(self.network, AgentNetwork)
        features, next_state = self.network.features(observations, state)
        assert next_state is not None
        return masked(self._q_values_of(self.network.heads(features)), action_mask), next_state
