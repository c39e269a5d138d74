"""How an exported policy that samples its actions gives their distribution, for each kind of action space."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from oppo_actors.envs.actions import ActionSpace, BoxActions, MultiBinaryActions, MultiDiscreteActions
from oppo_actors.nn.constants import constant
from oppo_actors.nn.policy_graph import ActionRule, Port


class ActionOutputs(ABC):
    """The outputs of a `PolicyGraph` that describe the distribution, and the rule by which a caller draws from it."""

    ports: tuple[Port, ...]
    rule: ActionRule

    @abstractmethod
    def __call__(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return a tensor for each of the `ports`, given a policy network's outputs [N, output_size]."""


class _OneChoice(ActionOutputs):
    """The softmax over `Discrete` actions."""

    ports = (
        Port("probabilities", "The probability of each action."),
        Port("logits", "Their softmax is `probabilities`."),
    )
    rule = ActionRule(
        "sample",
        "probabilities",
        "Draw the action from `probabilities`. Always taking the likeliest is another policy.",
    )

    def __call__(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return outputs.softmax(1), outputs


class _SeveralChoices(ActionOutputs):
    """A softmax for each part of a `MultiDiscrete` action."""

    ports = (
        Port("probabilities", "For each part of the action in turn, the probability of each of its values."),
        Port("logits", "The softmax of each part's is its `probabilities`."),
    )

    def __init__(self, actions: MultiDiscreteActions) -> None:
        self._counts = list(actions.choices)
        self.rule = ActionRule(
            "sample_parts",
            "probabilities",
            f"Split `probabilities` into pieces of the sizes {self._counts}, and draw an index from each. Add each "
            "part's lowest value. Always taking the likeliest is another policy.",
        )

    def __call__(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return torch.cat([logits.softmax(1) for logits in outputs.split(self._counts, 1)], 1), outputs


class _Bits(ActionOutputs):
    """A sigmoid for each bit of a `MultiBinary` action."""

    ports = (
        Port("probabilities", "The probability that each bit of the flattened action is 1."),
        Port("logits", "Their sigmoid is `probabilities`."),
    )
    rule = ActionRule(
        "sample_bits",
        "probabilities",
        "Set each bit to 1 with its entry of `probabilities`. Always taking the likeliest is another policy.",
    )

    def __call__(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return outputs.sigmoid(), outputs


class _RealNumbers(ActionOutputs):
    """A Gaussian in the environment's own units, so that a caller has nothing to scale."""

    def __init__(self, actions: BoxActions) -> None:
        self._actions = actions
        self._is_rounded = actions.low.dtype.kind != "f"
        clip = "round and clip" if self._is_rounded else "clip"
        scale = float(actions.scale.max())
        self.ports = (
            Port("mean", "The mean of each number of the action, in the environment's units and not clipped.", scale),
            Port("std", "Its standard deviation, in the same units.", scale),
            Port("greedy_actions", "The action of `eval --greedy`: the mean as the environment takes it.", scale),
        )
        self.rule = ActionRule(
            "sample_normal",
            "mean",
            f"Draw each number from a normal distribution with its `mean` and `std`, and {clip} it to its bounds. "
            "Always taking `greedy_actions` is another policy.",
        )

    def __call__(self, outputs: Tensor) -> tuple[Tensor, ...]:
        actions = self._actions
        arrays = actions.center, actions.scale, actions.low, actions.high
        center, scale, low, high = (constant(array.astype(actions.dtype), outputs.device) for array in arrays)
        standard_mean, log_std = (half.reshape(-1, *actions.shape) for half in outputs.chunk(2, 1))
        mean = center + scale * standard_mean.to(scale)
        std = scale * log_std.exp().to(scale)
        greedy = mean.round() if self._is_rounded else mean
        return mean, std, greedy.maximum(low).minimum(high)


def action_outputs(actions: ActionSpace) -> ActionOutputs:
    if isinstance(actions, BoxActions):
        return _RealNumbers(actions)
    if isinstance(actions, MultiDiscreteActions):
        return _SeveralChoices(actions)
    return _Bits() if isinstance(actions, MultiBinaryActions) else _OneChoice()
