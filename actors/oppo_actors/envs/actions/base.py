"""`ActionSpace`, the interface of every kind of action."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

if TYPE_CHECKING:
    from torch import Tensor, nn

    from oppo_actors.nn.distributions import ActionDistribution

ILLEGAL_VALUE = -1e30
"""The logit or the Q-value of a masked action, far below those of any scale of reward.

It is finite, so that a probability or a discount of 0 makes it 0 and not NaN, as in an entropy's sum.
"""
POLICY_GAIN = 0.01
"""A policy's last layer starts this small, so that its first actions hardly depend on the observation."""


class ActionSpace(ABC):
    """The actions that an environment takes. A batch of N actions is an array [N, *shape]."""

    shape: tuple[int, ...]
    dtype: str
    """The NumPy type in which actions are stored."""

    @property
    @abstractmethod
    def encoding_size(self) -> int:
        """How many numbers `encode` gives for one action, and how many outputs a network needs to predict one."""

    @property
    @abstractmethod
    def output_size(self) -> int:
        """How many outputs a policy's network needs to choose one action."""

    @property
    def choices(self) -> tuple[int, ...]:
        """How many values each part of a flattened action has. It is empty if the actions are real numbers."""
        return ()

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` actions uniformly at random."""

    @abstractmethod
    def encode(self, actions: "Tensor") -> "Tensor":
        """Return the actions as a network's input, [N, encoding_size]."""

    @abstractmethod
    def distribution(self, outputs: "Tensor") -> "ActionDistribution":
        """Return the distribution that a policy network's outputs, [N, output_size], stand for."""

    @abstractmethod
    def prediction_loss(self, outputs: "Tensor", actions: "Tensor") -> "Tensor":
        """Return each row's loss, [N], for outputs [N, encoding_size] that predict the actions."""

    @abstractmethod
    def as_gymnasium(self) -> spaces.Space:
        """Return the environment's own space, which holds what `to_env` returns."""

    def policy_layer(self, features: int) -> "nn.Linear":
        """Return a new last layer for a policy, from `features` numbers to the outputs that `distribution` takes."""
        from torch import nn

        from oppo_actors.nn.layers import orthogonal

        return orthogonal(nn.Linear(features, self.output_size), POLICY_GAIN)

    def masked(self, outputs: "Tensor", mask: "Tensor") -> "Tensor":
        """Return outputs whose distribution has only legal choices. `mask` is [N, sum of `choices`], True if legal."""
        return outputs.masked_fill(~mask, ILLEGAL_VALUE)

    def to_env(self, actions: Any) -> Any:
        """Return an agent's action, or an array of them, as the environment takes it."""
        return actions

    def from_env(self, actions: Any) -> Any:
        """Return the agent's action, or the array of them, that `to_env` turns into this."""
        return actions

    def problem_with(self, actions: np.ndarray) -> str | None:
        """Return what a batch of the right shape should have held, if these are not an agent's actions."""
        if not self.choices:
            is_valid = actions.dtype.kind in "iubf" and np.isfinite(actions).all()
            return None if is_valid else "finite numbers as actions"
        if actions.dtype.kind not in "iub":
            return "whole numbers as actions"
        if actions.min() < 0 or (actions.reshape(len(actions), -1) >= self.choices).any():
            highest = np.reshape(self.choices, self.shape) - 1
            return f"actions from 0 to {highest.tolist()}"
        return None

    def sample_log_prob(self) -> float | None:
        """Return the log-probability that `sample` gives to any one action, or None if that is not known."""
        return None

    def unbatch(self, actions: np.ndarray) -> Sequence[Any]:
        """Split a batch into single actions, each rounded as it is stored."""
        return list(actions.astype(self.dtype))


class ArrayActions(ActionSpace):
    """A space whose actions are arrays. It never changes, and so compares by value."""

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())

    def __hash__(self) -> int:
        return hash((type(self), self.shape))

    def __repr__(self) -> str:
        return " ".join(repr(self.as_gymnasium()).split())

    @property
    def size(self) -> int:
        """How many numbers an action has."""
        return math.prod(self.shape)
