"""The tree of all paths in an archive. Each leg hangs from some step of an earlier one, so paths share their starts."""

import struct
from typing import NamedTuple

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.actions import ActionSpace
from oppo_actors.search.entries import ENDED, Entry
from oppo_actors.search.finds import NewLeg
from oppo_actors.search.paths import LEG, Path

ROOT = 0
"""The leg that is the true reset."""

_RECORD = struct.Struct("<iiIqq")


class _Record(NamedTuple):
    """What is stored of a leg, besides its actions."""

    parent: int
    parent_steps: int
    parent_checksum: int
    seed: int
    actions_at: int  # Where its actions begin among all actions, in bytes.


class Legs:
    """Every leg that was ever archived, numbered in order. None is removed, so an old entry's path stays whole."""

    def __init__(self, actions: ActionSpace) -> None:
        self._space = actions
        self._action_bytes = np.dtype(actions.dtype).itemsize * int(np.prod(actions.shape))
        self._records = bytearray()
        self._actions = bytearray()
        self._is_void = bytearray()
        self.diverged: list[int] = []
        """The legs that went differently in a replay."""

    def __len__(self) -> int:
        return len(self._is_void)

    @property
    def nbytes(self) -> int:
        return len(self._records) + len(self._actions)

    def add_root(self, seed: int) -> None:
        self._append(_Record(-1, 0, 0, seed, 0), b"")

    def add(self, leg: NewLeg) -> int:
        """Add a leg, and return its number."""
        origin = leg.origin
        self._append(_Record(origin.leg, origin.steps, origin.checksum, leg.seed, len(self._actions)), leg.actions)
        return len(self) - 1

    def path_to(self, entry: Entry) -> Path:
        legs = []
        actions = []
        leg, steps, checksum = entry.leg, entry.steps, entry.checksum
        while leg >= ROOT:
            record = self._record(leg)
            legs.append((leg, record.seed, steps, checksum))
            actions.append(self._actions[record.actions_at : record.actions_at + steps * self._action_bytes])
            leg, steps, checksum = record.parent, record.parent_steps, record.parent_checksum
        taken = np.frombuffer(b"".join(reversed(actions)), self._space.dtype).reshape(-1, *self._space.shape)
        return Path(np.array(legs[::-1], LEG), taken, entry.score, has_ended=entry.cell == ENDED)

    def make_void(self, diverged: list[int]) -> None:
        """Mark legs that went differently in a replay, and all legs that follow from them."""
        self.diverged = sorted({*self.diverged, *diverged})
        for leg in diverged:
            self._is_void[leg] = True
        for leg in range(min(diverged, default=len(self)) + 1, len(self)):
            self._is_void[leg] |= self._is_void[self._record(leg).parent]

    def is_void(self, leg: int) -> bool:
        return bool(self._is_void[leg])

    def are_void(self, legs: np.ndarray) -> np.ndarray:
        return np.array(self._is_void, bool)[legs]

    def since(self, first_leg: int) -> Arrays:
        """Return the legs from `first_leg` on, for `extend`."""
        actions_at = self._record(first_leg).actions_at if first_leg < len(self) else len(self._actions)
        return {
            "records": np.frombuffer(self._records[first_leg * _RECORD.size :], np.uint8),
            "actions": np.frombuffer(self._actions[actions_at:], np.uint8),
        }

    def extend(self, arrays: Arrays) -> None:
        self._records += arrays["records"].tobytes()
        self._actions += arrays["actions"].tobytes()
        self._is_void += bytes(len(arrays["records"]) // _RECORD.size)

    def _append(self, record: _Record, actions: bytes) -> None:
        self._records += _RECORD.pack(*record)
        self._actions += actions
        self._is_void.append(False)

    def _record(self, leg: int) -> _Record:
        return _Record._make(_RECORD.unpack_from(self._records, leg * _RECORD.size))
