"""Actions that are one choice, or several at once."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from oppo_actors.envs.actions.base import ILLEGAL_VALUE, ActionSpace, ArrayActions

if TYPE_CHECKING:
    from torch import Tensor

    from oppo_actors.nn.distributions import ActionDistribution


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


class MultiDiscreteActions(ArrayActions):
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


class MultiBinaryActions(ArrayActions):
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
        return outputs.masked_fill(~may_be_1, ILLEGAL_VALUE).masked_fill(~may_be_0, -ILLEGAL_VALUE)

    def to_env(self, actions: Any) -> np.ndarray:
        return np.array(actions, np.int8)
