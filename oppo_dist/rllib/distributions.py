"""A policy graph's outputs as the columns of an RLModule, in the form that RLlib's own distributions take."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchMultiCategorical
from torch import Tensor

from oppo_actors.envs.actions import ActionSpace, BoxActions
from oppo_actors.nn.policy_graph import ActionRule


def distribution_class(actions: ActionSpace) -> Any:
    """Return the class that reads the actions' `action_dist_inputs`, or None if RLlib's default does."""
    if actions.choices and not isinstance(actions.as_gymnasium(), spaces.Discrete):
        return TorchMultiCategorical.get_partial_dist_cls(input_lens=list(actions.choices))  # type: ignore[misc]
    return None


def as_columns(
    outputs: dict[str, Tensor], rule: ActionRule, actions: ActionSpace, legal: Tensor | None
) -> dict[str, Tensor]:
    """Give a graph's outputs RLlib's names. `legal` is the action mask that the graph was given, if any."""
    if rule.rule == "epsilon_greedy":
        return _epsilon_greedy_columns(outputs[rule.output], rule.epsilon, legal)
    if isinstance(actions, BoxActions):
        inputs = _gaussian_inputs(outputs["mean"], outputs["std"], actions)
    elif rule.rule == "sample_bits":  # RLlib has no distribution of bits, so each is a choice between 0 and 1.
        inputs = torch.stack([torch.zeros_like(outputs["logits"]), outputs["logits"]], 2).flatten(1)
    else:
        inputs = outputs["logits"]
    return {Columns.ACTION_DIST_INPUTS: inputs, Columns.VF_PREDS: outputs["values"][:, 0]}


def _epsilon_greedy_columns(q_values: Tensor, epsilon: float, legal: Tensor | None) -> dict[str, Tensor]:
    """The logits are those of the policy's evaluation ε."""
    greedy = q_values.argmax(1)
    num_actions = q_values.shape[1]
    exploring = epsilon / num_actions if legal is None else epsilon * legal / legal.sum(1, keepdim=True)
    probabilities = (1 - epsilon) * torch.nn.functional.one_hot(greedy, num_actions) + exploring
    return {Columns.ACTION_DIST_INPUTS: probabilities.log(), Columns.ACTIONS: greedy, "qf_preds": q_values}


def _gaussian_inputs(mean: Tensor, std: Tensor, actions: BoxActions) -> Tensor:
    """Return the means and then the log deviations, in the units from which RLlib's `unsquash_action` converts.

    It takes a bounded box of real numbers from ±1, and a bounded one of integers from 0. It leaves any other alone.
    """
    space: Any = actions.as_gymnasium()
    origin: np.ndarray = np.zeros(actions.shape)
    unit: np.ndarray = np.ones(actions.shape)
    if space.is_bounded() and space.dtype in (np.float32, np.float64):
        origin = actions.center
        unit = actions.scale
    elif space.is_bounded() and np.issubdtype(space.dtype, np.integer):
        origin = space.low
    origin_tensor, unit_tensor = (torch.tensor(array, dtype=mean.dtype) for array in (origin, unit))
    halves = (mean - origin_tensor) / unit_tensor, (std / unit_tensor).log()
    return torch.cat([half.reshape(len(half), -1) for half in halves], 1).float()
