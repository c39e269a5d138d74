"""Actions that are real numbers, with or without bounds."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from oppo_actors.envs.actions.base import POLICY_GAIN, ArrayActions
from oppo_actors.errors import BrokenRule

if TYPE_CHECKING:
    from torch import Tensor, nn

    from oppo_actors.nn.distributions import ActionDistribution

NO_BOUND = 1e30
"""A bound of at least this size, such as the largest float32, stands for infinity."""


class BoxActions(ArrayActions):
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
