"""What one group found in a round. It is a search's segment, and goes through the rollout service to the archive."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.batch import pack_bytes, unpack_bytes
from oppo_actors.search.entries import ENTRY, Entry


class NewLeg(NamedTuple):
    """A rollout that found something."""

    origin: Entry
    """The entry from which it explored."""
    seed: int
    actions: bytes
    """Those up to its last find."""


class StepCounts(NamedTuple):
    """How a round's steps were spent. Together they are all that was emulated."""

    exploring: int = 0
    returning: int = 0  # Replaying the path to a drawn cell, where the environment cannot restore a state.
    checking: int = 0  # Replaying the path that would be the best.


@dataclass
class Finds:
    """One group's results."""

    cell_parameters: np.ndarray
    """Those with which the cells were computed."""
    entries: list[Entry] = field(default_factory=list)
    """The visits that beat the archive. Their `leg` is an index into `legs`."""
    states: list[bytes] = field(default_factory=list)
    """The compressed `SavedState` of each."""
    legs: list[NewLeg] = field(default_factory=list)
    seen: Counter[int] = field(default_factory=Counter)
    """How many rollouts touched each cell."""
    views: list[bytes] = field(default_factory=list)
    """A random sample of the states, to which dynamic cells are fitted."""
    checked: list[Entry] = field(default_factory=list)
    """The entry whose path has just been replayed to its end, if any."""
    diverged_legs: list[int] = field(default_factory=list)
    has_penalty: bool = False
    """Whether any step lowered the score."""
    steps: StepCounts = field(default_factory=StepCounts)

    def arrays(self) -> Arrays:
        return {
            "cell_parameters": self.cell_parameters,
            **_entry_arrays("entries", self.entries),
            **pack_bytes("state", self.states),
            **_entry_arrays("origins", [leg.origin for leg in self.legs]),
            "seeds": np.array([leg.seed for leg in self.legs], np.int64),
            **pack_bytes("action", [leg.actions for leg in self.legs]),
            "seen": np.array(list(self.seen.items()), np.int64).reshape(-1, 2),
            **pack_bytes("view", self.views),
            **_entry_arrays("checked", self.checked),
            "diverged_legs": np.array(self.diverged_legs, np.int64),
            "has_penalty": np.array([self.has_penalty]),
            "steps": np.array(self.steps),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        origins = _entries_in("origins", arrays)
        return cls(
            cell_parameters=arrays["cell_parameters"],
            entries=_entries_in("entries", arrays),
            states=unpack_bytes("state", arrays),
            legs=list(map(NewLeg, origins, arrays["seeds"].tolist(), unpack_bytes("action", arrays))),
            seen=Counter(dict(arrays["seen"].tolist())),
            views=unpack_bytes("view", arrays),
            checked=_entries_in("checked", arrays),
            diverged_legs=arrays["diverged_legs"].tolist(),
            has_penalty=bool(arrays["has_penalty"][0]),
            steps=StepCounts(*arrays["steps"].tolist()),
        )


def _entry_arrays(name: str, entries: list[Entry]) -> Arrays:
    return {name: np.array(entries, ENTRY).view(np.uint8)}


def _entries_in(name: str, arrays: Arrays) -> list[Entry]:
    return list(map(Entry._make, arrays[name].view(ENTRY).tolist()))
