"""Whether a value keeps the contract of its Gymnasium space, and in what way it does not."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

OVERSHOOT = 0.25
"""A real number may pass a bound by this share of its range, as a sensor's readings do. More is a wrong scale."""


def problem_with(space: Any, value: Any, strict: bool, is_picture: bool) -> str | None:
    """Return the words that follow "an observation" in an error, or None if the value is sound."""
    if space.shape is None:
        return None if space.contains(value) else f"of {value!r:.60}, which is not in its space {space}"
    try:
        array = np.asarray(value)
    except ValueError:
        return "whose rows differ in length"
    if array.dtype.kind not in "biuf":
        return f"of type {type(value).__name__}, where its observation_space has numbers"
    if array.shape != space.shape and (strict or is_picture or array.size != math.prod(space.shape)):
        return f"of shape {array.shape}, where its observation_space has {space.shape}"
    is_whole = space.dtype.kind != "f"
    if is_whole and array.dtype.kind == "f" and (array != np.trunc(array)).any():
        return f"of dtype {array.dtype}, with fractions, where its observation_space has {space.dtype}"
    if isinstance(space, spaces.Box) and not strict and (not is_whole or array.dtype == space.dtype):
        return None
    low, high = (np.broadcast_to(bound, space.shape).ravel() for bound in _bounds(space))
    values = array.ravel().astype(float)
    slack = 0 if is_whole else _slack(low, high)
    for at in np.flatnonzero((values < low - slack) | (values > high + slack))[:1]:
        return f"with the value {values[at]:g}, outside the range {low[at]:g} to {high[at]:g} of its observation_space"
    return None


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low.astype(float), space.high.astype(float)
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def _slack(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return how far each entry may pass its bounds. An empty or endless range counts as its bound's size, or 1."""
    finite_bounds = np.nan_to_num([low, high], posinf=0, neginf=0)
    size_of_bound = np.abs(finite_bounds).max(axis=0).clip(min=1)
    width = high - low
    return OVERSHOOT * np.where(np.isfinite(width) & (width > 0), width, size_of_bound)
