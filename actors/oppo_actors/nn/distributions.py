"""Distribution heads, which turn a policy network's outputs into a distribution over actions.

Actors and learners use the same head, so a learner recomputes the very probabilities with which an actor chose.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.nn.constants import constant

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class ActionDistribution(ABC):
    """A distribution over actions for each of N rows.

    `sample` and `mode` serve acting, on the CPU and without gradients. `log_prob` and `entropy` serve losses too.
    """

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw an action for each row. All randomness comes from `rng`."""

    @abstractmethod
    def mode(self) -> np.ndarray:
        """Return each row's likeliest action."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each row's action, [N]."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return each row's entropy in nats, [N]."""


class Categorical(ActionDistribution):
    """The softmax of logits [N, actions]."""

    def __init__(self, logits: Tensor) -> None:
        self._log_probs = logits.log_softmax(1)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Sample by the Gumbel-max trick: add Gumbel noise to the log-probabilities, and take the largest."""
        log_probs = self._log_probs.numpy()
        return (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)

    def mode(self) -> np.ndarray:
        return self._log_probs.numpy().argmax(1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._log_probs.gather(1, actions.unsqueeze(1)).squeeze(1)

    def entropy(self) -> Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum(1)


class MultiCategorical(ActionDistribution):
    """An independent choice for each part of an action. The parts' logits lie end to end, [N, sum of `counts`]."""

    def __init__(self, logits: Tensor, counts: Sequence[int], shape: tuple[int, ...]) -> None:
        self._parts = [Categorical(of_part) for of_part in logits.split(list(counts), 1)]
        self._shape = shape

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self._joined([part.sample(rng) for part in self._parts])

    def mode(self) -> np.ndarray:
        return self._joined([part.mode() for part in self._parts])

    def log_prob(self, actions: Tensor) -> Tensor:
        choices = actions.reshape(-1, len(self._parts)).long().unbind(1)
        return torch.stack([part.log_prob(choice) for part, choice in zip(self._parts, choices, strict=True)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self._parts]).sum(0)

    def _joined(self, choices: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(choices, 1).reshape(-1, *self._shape)


class Bernoulli(ActionDistribution):
    """Independent bits. Each is 1 with the sigmoid of its logit, [N, bits]."""

    def __init__(self, logits: Tensor, shape: tuple[int, ...]) -> None:
        self._logits = logits
        self._shape = shape

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A standard logistic number is below a logit with the probability that the sigmoid gives."""
        logits = self._logits.numpy()
        return self._as_actions(rng.logistic(size=logits.shape) < logits)

    def mode(self) -> np.ndarray:
        return self._as_actions(self._logits.numpy() > 0)

    def log_prob(self, actions: Tensor) -> Tensor:
        signs = 2 * actions.reshape(self._logits.shape).to(self._logits) - 1
        return functional.logsigmoid(signs * self._logits).sum(1)

    def entropy(self) -> Tensor:
        log_probs = functional.logsigmoid(torch.cat([self._logits, -self._logits], 1))
        return -(log_probs.exp() * log_probs).sum(1)

    def _as_actions(self, bits: np.ndarray) -> np.ndarray:
        return bits.astype(np.int64).reshape(-1, *self._shape)


class Gaussian(ActionDistribution):
    """Independent normal distributions, whose `mean` and `log_std` [N, size] are in standard units.

    An action is `center + scale * x`, for an x in those units. `log_prob` and `entropy` are those of x, so that they do
    not depend on the units that an environment happens to use. A sample is never clipped.
    """

    def __init__(self, mean: Tensor, log_std: Tensor, center: np.ndarray, scale: np.ndarray) -> None:
        """`center` and `scale` have an action's shape and type."""
        self.mean = mean
        self.log_std = log_std
        self._center = center
        self._scale = scale

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        mean = self.mean.numpy()
        noise = rng.standard_normal(mean.shape, np.float32)
        return self._as_actions(mean + np.exp(self.log_std.numpy()) * noise)

    def mode(self) -> np.ndarray:
        return self._as_actions(self.mean.numpy())

    def log_prob(self, actions: Tensor) -> Tensor:
        standard = in_standard_units(actions, self._center, self._scale)
        noise = (standard - self.mean) * (-self.log_std).exp()
        return -(0.5 * noise.square() + self.log_std + HALF_LOG_TWO_PI).sum(1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_TWO_PI)).sum(1)

    def _as_actions(self, standard: np.ndarray) -> np.ndarray:
        """Round to the stored type here, so that the actor scores the very action that the learner will."""
        actions = self._center + self._scale * standard.reshape(-1, *self._center.shape)
        return actions.astype(self._center.dtype, copy=False)


class GaussianLayer(nn.Linear):
    """A policy's last layer for a `Gaussian`: the means, and after them log deviations that no observation changes."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__(features, size)
        self.log_std = nn.Parameter(torch.zeros(size))

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        return torch.cat([mean, self.log_std.expand_as(mean)], 1)


def in_standard_units(actions: Tensor, center: np.ndarray, scale: np.ndarray) -> Tensor:
    """Return `(actions - center) / scale` as float32 [N, size]."""
    standard = (actions - constant(center, actions.device)) / constant(scale, actions.device)
    return standard.reshape(-1, center.size).float()
