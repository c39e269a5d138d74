"""An action space as plain data and in words, for an export's metadata and for comparing two runs' actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from oppo_actors.envs.actions import ActionSpace


def space_as_data(actions: ActionSpace) -> dict[str, Any]:
    """Return the `kind` of the environment's Gymnasium space, its `shape` and `dtype`, and its `low` and `high` values.

    Both ends are included. They have the actions' shape, with None for a missing bound.
    """
    space = actions.as_gymnasium()
    low, high = _bounds(space)
    return {
        "kind": type(space).__name__,
        "shape": list(actions.shape),
        "dtype": str(space.dtype),
        "low": low.tolist(),
        "high": high.tolist(),
    }


def space_in_words(actions: ActionSpace) -> str:
    """Return a text such as `Box [3] from -1 to 1`. It is the same for two spaces that differ only in precision."""
    space = actions.as_gymnasium()
    low, high = _bounds(space)
    is_rounded = isinstance(space, spaces.Box) and space.low.dtype.kind != "f"
    kind = "Box of integers" if is_rounded else type(space).__name__
    return f"{kind} {list(actions.shape)} from {_in_words(low, '-inf')} to {_in_words(high, 'inf')}"


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        missing = np.array(None)
        return np.where(space.bounded_below, space.low, missing), np.where(space.bounded_above, space.high, missing)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.Discrete):
        return np.array(space.start), np.array(int(space.start) + int(space.n) - 1)
    return np.zeros(space.shape, int), np.ones(space.shape, int)  # It is `MultiBinary`.


def _in_words(bounds: np.ndarray, missing: str) -> str:
    """Return one number if all the bounds are equal, and otherwise a list of them."""
    words = [missing if bound is None else _number(bound) for bound in bounds.ravel().tolist()]
    return words[0] if len(set(words)) == 1 else f"[{', '.join(words)}]"


def _number(value: float) -> str:
    """Return a number's shortest text. That of a float32 is the one that its author wrote, such as 0.4."""
    if value == int(value) and abs(value) < 2**63:
        return str(int(value))
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return str(single) if float(single) == value else repr(value)
