"""n-step windows over a stream of steps that arrives round by round."""

from typing import NamedTuple

import numpy as np


class Steps(NamedTuple):
    """Each is [T, N]."""

    slot: np.ndarray
    next_slot: np.ndarray  # Where the state after the step is.
    reward: np.ndarray
    ended: np.ndarray
    terminal: np.ndarray  # Ended, and with nothing to bootstrap from.


class Windows(NamedTuple):
    """Each is flat, with an entry for each window."""

    slot: np.ndarray
    next_slot: np.ndarray
    reward: np.ndarray
    discount: np.ndarray


class NStepAccumulator:
    """A window closes after n steps, or with its episode. Those still open wait here for the next round."""

    def __init__(self, n: int, gamma: float) -> None:
        self._n, self._gamma = n, gamma
        self._tail: Steps | None = None
        self._tail_closed = np.zeros((0, 0), bool)

    def push(self, steps: Steps) -> Windows:
        """Return the windows that these steps close, each exactly once."""
        if self._tail is not None:
            steps = Steps(*(np.concatenate(pair) for pair in zip(self._tail, steps, strict=True)))
        count = len(steps.slot)
        reward, discount = np.zeros((2, *steps.slot.shape))
        next_slot, closed = np.zeros_like(steps.slot), np.zeros(steps.slot.shape, bool)
        for ahead in range(min(self._n, count)):
            starts, is_open = slice(count - ahead), ~closed[: count - ahead]
            reward[starts] += is_open * self._gamma**ahead * steps.reward[ahead:].astype(float)
            closing = is_open & (steps.ended[ahead:] | (ahead == self._n - 1))
            discount[starts] += (closing & ~steps.terminal[ahead:]) * self._gamma ** (ahead + 1)
            next_slot[starts] += closing * steps.next_slot[ahead:]
            closed[starts] |= closing

        new = closed.copy()
        if self._tail is not None:
            new[: len(self._tail_closed)] &= ~self._tail_closed
        keep = slice(max(count - (self._n - 1), 0), None)
        self._tail, self._tail_closed = Steps(*(column[keep] for column in steps)), closed[keep]
        return Windows(
            steps.slot[new], next_slot[new], reward[new].astype(np.float32), discount[new].astype(np.float32)
        )
