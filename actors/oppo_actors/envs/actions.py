"""Action spaces: all that the rest of the product needs to know about the form of an action.

Agents count each choice from 0, and give real numbers in the environment's units, unclipped. Those actions are stored
and scored. Only an environment gets them as `to_env` returns them.

Settings are checked without torch, so the methods that need it import it themselves.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from oppo_actors.errors import BrokenRule

if TYPE_CHECKING:
    from torch import Tensor, nn

    from oppo_actors.nn.distributions import ActionDistribution

ILLEGAL_LOGIT = -1e8
"""The logit of a masked choice. It is finite, so that the choice's term of the entropy is 0 and not NaN."""
POLICY_GAIN = 0.01
"""A policy's last layer starts this small, so that its first actions hardly depend on the observation."""
NO_BOUND = 1e30
"""A bound of at least this size, such as the largest float32, stands for infinity."""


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
        return outputs.masked_fill(~mask, ILLEGAL_LOGIT)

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


@dataclass(frozen=True)
class DiscreteActions(ActionSpace):
    """One integer from 0 to `count` - 1, to which the environment's action adds `start`."""

    count: int
    start: int = 0

    shape = ()
    dtype = "int32"

    @property
    def encoding_size(self) -> int:
        return self.count

    @property
    def output_size(self) -> int:
        return self.count

    @property
    def choices(self) -> tuple[int, ...]:
        return (self.count,)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.count, size=count)

    def sample_log_prob(self) -> float:
        return -math.log(self.count)

    def encode(self, actions: "Tensor") -> "Tensor":
        """Return one-hot codes. Torch's own `one_hot` checks the range, for which a GPU would have to stop."""
        import torch

        all_actions = torch.arange(self.count, device=actions.device)
        return (actions[:, None] == all_actions).long()

    def distribution(self, outputs: "Tensor") -> "ActionDistribution":
        from oppo_actors.nn.distributions import Categorical

        return Categorical(outputs)

    def prediction_loss(self, outputs: "Tensor", actions: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(outputs, actions, reduction="none")

    def as_gymnasium(self) -> spaces.Space:
        return spaces.Discrete(self.count, start=self.start)

    def to_env(self, actions: Any) -> Any:
        return actions + self.start

    def from_env(self, actions: Any) -> Any:
        return actions - self.start

    def unbatch(self, actions: np.ndarray) -> list[int]:
        return actions.tolist()


class _ArrayActions(ActionSpace):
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


class MultiDiscreteActions(_ArrayActions):
    """An array of integers, each from 0 to its entry of `counts` - 1. The environment's action adds `start`."""

    dtype = "int32"

    def __init__(self, space: spaces.MultiDiscrete) -> None:
        self.shape = space.shape
        self.counts = space.nvec.astype(np.int64)
        self.start = space.start.astype(np.int64)
        self._env_dtype = str(space.dtype)

    @property
    def encoding_size(self) -> int:
        return int(self.counts.sum())

    @property
    def output_size(self) -> int:
        return self.encoding_size

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(self.counts.ravel().tolist())

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.counts, size=(count, *self.shape))

    def sample_log_prob(self) -> float:
        return -float(np.log(self.counts).sum())

    def encode(self, actions: "Tensor") -> "Tensor":
        """Return the parts' one-hot codes, end to end."""
        import torch

        parts = actions.reshape(-1, self.size).unbind(1)
        codes = [DiscreteActions(count).encode(part) for count, part in zip(self.choices, parts, strict=True)]
        return torch.cat(codes, 1).float()

    def distribution(self, outputs: "Tensor") -> "ActionDistribution":
        from oppo_actors.nn.distributions import MultiCategorical

        return MultiCategorical(outputs, self.choices, self.shape)

    def prediction_loss(self, outputs: "Tensor", actions: "Tensor") -> "Tensor":
        """Return the mean of the parts' cross-entropies."""
        return -self.distribution(outputs.float()).log_prob(actions) / self.size

    def as_gymnasium(self) -> spaces.Space:
        return spaces.MultiDiscrete(self.counts, self._env_dtype, start=self.start)

    def to_env(self, actions: Any) -> np.ndarray:
        return np.asarray(actions + self.start, self._env_dtype)

    def from_env(self, actions: Any) -> np.ndarray:
        return np.asarray(actions, np.int64) - self.start


class MultiBinaryActions(_ArrayActions):
    """An array of bits."""

    dtype = "int8"

    def __init__(self, space: spaces.MultiBinary) -> None:
        self.shape = tuple(map(int, space.shape))

    @property
    def encoding_size(self) -> int:
        return self.size

    @property
    def output_size(self) -> int:
        return self.size

    @property
    def choices(self) -> tuple[int, ...]:
        return (2,) * self.size

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(2, size=(count, *self.shape))

    def sample_log_prob(self) -> float:
        return -self.size * math.log(2)

    def encode(self, actions: "Tensor") -> "Tensor":
        return actions.reshape(-1, self.size).float()

    def distribution(self, outputs: "Tensor") -> "ActionDistribution":
        from oppo_actors.nn.distributions import Bernoulli

        return Bernoulli(outputs, self.shape)

    def prediction_loss(self, outputs: "Tensor", actions: "Tensor") -> "Tensor":
        """Return the mean of the bits' cross-entropies."""
        return -self.distribution(outputs.float()).log_prob(actions) / self.size

    def as_gymnasium(self) -> spaces.Space:
        return spaces.MultiBinary(self.size if len(self.shape) == 1 else self.shape)

    def masked(self, outputs: "Tensor", mask: "Tensor") -> "Tensor":
        """Each bit has one logit, and two entries of the mask: whether it may be 0, and whether it may be 1."""
        may_be_0, may_be_1 = mask.unflatten(1, (-1, 2)).unbind(2)
        return outputs.masked_fill(~may_be_1, ILLEGAL_LOGIT).masked_fill(~may_be_0, -ILLEGAL_LOGIT)

    def to_env(self, actions: Any) -> np.ndarray:
        return np.array(actions, np.int8)


class BoxActions(_ArrayActions):
    """An array of real numbers. The environment gets them clipped to its bounds, and rounded if it takes integers.

    Networks work in standard units, in which an action is `(action - center) / scale` and the bounds are ±1. A number
    that lacks a bound has the scale 1, and the centre that is nearest to 0 while at least 1 inside any other bound.
    """

    def __init__(self, space: spaces.Box) -> None:
        self.shape = space.shape
        self._env_dtype = str(space.dtype)
        self.low = space.low.copy()
        self.high = space.high.copy()
        self._takes_integers = self.low.dtype.kind != "f"

        low = np.where(space.bounded_below & (space.low.astype(float) > -NO_BOUND), space.low.astype(float), -np.inf)
        high = np.where(space.bounded_above & (space.high.astype(float) < NO_BOUND), space.high.astype(float), np.inf)
        self._has_low = np.isfinite(low)
        self._has_high = np.isfinite(high)
        margin = 0.5 if self._takes_integers else 0.0  # It gives the first and the last integer a full share.
        center, scale = _center_and_scale(low - margin, high + margin)

        is_narrow = (np.abs(center) > 256 * scale).any()  # A float32 would have few values within the bounds.
        skips_integers = self._takes_integers and (np.abs(center) + scale > 2**24).any()
        self.dtype = "float64" if is_narrow or skips_integers or self._env_dtype == "float64" else "float32"
        self.center = center.astype(self.dtype)
        self.scale = scale.astype(self.dtype)
        self._limits = _limits_of(self.low, self.high)
        self._standard_limits = tuple(np.ravel((bound - center) / scale).astype(np.float32) for bound in (low, high))

    @property
    def encoding_size(self) -> int:
        return self.size

    @property
    def output_size(self) -> int:
        """The means, and then the logarithms of the standard deviations."""
        return 2 * self.size

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw from ±1 in standard units, which is the whole box if it has bounds."""
        return (self.center + self.scale * rng.uniform(-1, 1, (count, *self.shape))).astype(self.dtype)

    def sample_log_prob(self) -> float:
        return -self.size * math.log(2)

    def encode(self, actions: "Tensor") -> "Tensor":
        """Return the clipped actions in standard units."""
        from oppo_actors.nn.constants import constant
        from oppo_actors.nn.distributions import in_standard_units

        if self._takes_integers:
            actions = actions.round()
        low, high = (constant(limit, actions.device) for limit in self._standard_limits)
        return in_standard_units(actions, self.center, self.scale).clamp(low, high)

    def distribution(self, outputs: "Tensor") -> "ActionDistribution":
        from oppo_actors.nn.distributions import Gaussian

        _check_width(outputs, self.output_size, "output_size")
        mean, log_std = outputs.chunk(2, 1)
        return Gaussian(mean, log_std, self.center, self.scale)

    def policy_layer(self, features: int) -> "nn.Linear":
        from oppo_actors.nn.distributions import GaussianLayer
        from oppo_actors.nn.layers import orthogonal

        layer: nn.Linear = GaussianLayer(features, self.size)
        return orthogonal(layer, POLICY_GAIN)

    def prediction_loss(self, outputs: "Tensor", actions: "Tensor") -> "Tensor":
        """Return the mean squared error from the actions' encoding."""
        _check_width(outputs, self.encoding_size, "encoding_size")
        return (outputs - self.encode(actions)).square().mean(1)

    def as_gymnasium(self) -> spaces.Space:
        space = spaces.Box(self.low, self.high, self.shape, self.low.dtype.type)
        if self._takes_integers:  # An integer cannot be infinite, so Gymnasium notes a missing bound beside it.
            space.bounded_below = self._has_low
            space.bounded_above = self._has_high
        return space

    def to_env(self, actions: Any) -> np.ndarray:
        low, high = self._limits
        if self._takes_integers:
            actions = np.rint(actions)
        return np.asarray(np.minimum(np.maximum(actions, low), high), self._env_dtype)


def action_space_of(space: spaces.Space) -> ActionSpace:
    """Return the actions of a Gymnasium space. A `ValueError` has the words that follow the space in a message."""
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if space.shape is not None and 0 in space.shape:
        raise ValueError("which hold nothing")
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscreteActions(space)
    if isinstance(space, spaces.MultiBinary):
        return MultiBinaryActions(space)
    raise ValueError(
        "and only Discrete, MultiDiscrete, MultiBinary and Box actions are supported. A gymnasium.ActionWrapper in "
        "env_wrappers can offer one of those in their place"
    )


def _center_and_scale(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle and half the width of each range, or what stands in for them where it is infinite or empty."""
    is_bounded = np.isfinite(low) & np.isfinite(high)
    bounded_low = np.where(is_bounded, low, 0)
    half_width = (np.where(is_bounded, high, 0) - bounded_low) / 2
    center = np.where(is_bounded, bounded_low + half_width, np.clip(0, low + 1, high - 1))
    return center, np.where(half_width > 0, half_width, 1.0)


def _limits_of(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds as floats that convert back into the box. A large integer may have no float of its own."""
    if low.dtype.kind == "f":
        return low, high
    exact_up_to = 2.0**53
    lowest = low.astype(float)
    highest = high.astype(float)
    return (
        np.where(np.abs(lowest) < exact_up_to, lowest, np.nextafter(lowest, np.inf)),
        np.where(np.abs(highest) < exact_up_to, highest, np.nextafter(highest, -np.inf)),
    )


def _check_width(outputs: "Tensor", width: int, name: str) -> None:
    """Refuse outputs of another width, which torch might broadcast in silence."""
    if outputs.ndim != 2 or outputs.shape[1] != width:
        raise BrokenRule(f"expected outputs [N, {width}], which is env.actions.{name}, and got {list(outputs.shape)}")
