"""Byte strings by number, which know what has changed since the last checkpoint. They are most of an archive."""

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.batch import pack_bytes, unpack_bytes

OVERHEAD_BYTES = 150  # About what Python needs to hold one more entry in a dict.


class Blobs:
    """A mapping that can be saved as its changes."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._data: dict[int, bytes] = {}
        self._unsaved: set[int] = set()
        self._dropped: set[int] = set()  # The saved keys that are gone.

    def __getitem__(self, key: int) -> bytes:
        return self._data[key]

    def __contains__(self, key: int) -> bool:
        return key in self._data

    def put(self, key: int, data: bytes) -> None:
        """Add a key that the mapping lacks."""
        self._data[key] = data
        self._unsaved.add(key)
        self.nbytes += len(data) + OVERHEAD_BYTES

    def drop(self, key: int) -> None:
        self.nbytes -= len(self._data.pop(key)) + OVERHEAD_BYTES
        if key in self._unsaved:
            self._unsaved.remove(key)
        else:
            self._dropped.add(key)

    def mark_all_unsaved(self) -> None:
        self._unsaved = set(self._data)
        self._dropped = set()

    def take_unsaved(self) -> Arrays:
        """Return the changes since the last call."""
        keys = sorted(self._unsaved)
        changes = {"keys": np.array(keys, np.int64), "dropped": np.array(sorted(self._dropped), np.int64)}
        self._unsaved = set()
        self._dropped = set()
        return changes | pack_bytes("blob", [self._data[key] for key in keys])

    def refill(self, changes: Arrays) -> None:
        """Apply what `take_unsaved` gave."""
        for key in changes["dropped"].tolist():
            self.drop(key)
        for key, data in zip(changes["keys"].tolist(), unpack_bytes("blob", changes), strict=True):
            self.put(key, data)
        self._unsaved = set()
        self._dropped = set()
