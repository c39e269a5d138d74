"""The archive: for each cell, the best path to it that is known, and the state at that path's end."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oppo_actors.arrays import Arrays, decode, encode, prefixed, under
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.search.entries import ENDED, ENTRY, Entry, SavedState, as_columns, best_of_each_cell, from_columns
from oppo_actors.search.finds import Finds
from oppo_actors.search.paths import Path
from oppo_learners.go_explore.blobs import Blobs
from oppo_learners.go_explore.legs import ROOT, Legs

REWRITE_FACTOR = 2
"""Once the saved changes are this many times the archive's size, the next checkpoint writes it whole in their place."""
MIN_REWRITE_BYTES = 1_000_000
_STEP_BITS = 20  # A leg has at most 65,536 steps.


class Merged(NamedTuple):
    """How many cells a round added, and how many got a better path."""

    added: int
    replaced: int


class Archive:
    """Call `begin`, or else `refill` and `restore`, before anything else."""

    def __init__(self, env: EnvInfo) -> None:
        self.index = np.empty(0, ENTRY)
        """The entries, sorted by cell. `ENDED` is the first, once an episode has ended."""
        self.legs = Legs(env.actions)
        self.blobs = Blobs()
        """Each entry's compressed state, under `blob_key`. Negative keys are free for other uses."""
        self._env = env
        self._root = np.empty(0, ENTRY)  # The entry of the true reset, which is kept even when it has been replaced.
        self._spares = np.empty(0, ENTRY)  # Entries that lost their cell when the cells changed.
        self._saved_legs = 0
        self._first_saved_round = 0
        self._saved_bytes = 0

    def begin(self, seed: int, root: Entry, state: bytes) -> None:
        """Start with the one entry of the true reset that this seed gives."""
        self.legs.add_root(seed)
        self._root = np.array([root._replace(leg=ROOT)], ENTRY)
        self.index = self._root.copy()
        self.blobs.put(blob_key(ROOT, 0), state)

    @property
    def open_entries(self) -> np.ndarray:
        """The entries from which one can go on, so all but `ENDED`. It is a view of the index."""
        return self.index[int(self.index["cell"][0] == ENDED) :]

    @property
    def nbytes(self) -> int:
        return self.blobs.nbytes + self.legs.nbytes + self.index.nbytes + self._spares.nbytes

    def compressed_state_of(self, entry: Entry) -> bytes:
        return self.blobs[blob_key(entry.leg, entry.steps)]

    def state_of(self, entry: Entry) -> SavedState:
        return SavedState.from_compressed(self.compressed_state_of(entry), self._env)

    def path_to(self, entry: Entry) -> Path:
        return self.legs.path_to(entry)

    def merge(self, of_groups: Sequence[Finds]) -> Merged:
        """Take in a round's finds. A visit replaces an entry if it has more `merit`, and of equals the first stays.

        Each rollout adds 1 to `seen` of the cells that it touched. A cell that was added or replaced starts at 0.
        """
        self._count_visits(sum((finds.seen for finds in of_groups), Counter()))
        found = [
            (finds, number)
            for finds in of_groups
            for number, entry in enumerate(finds.entries)
            if not self.legs.is_void(finds.legs[entry.leg].origin.leg)
        ]
        visits = np.array([finds.entries[number] for finds, number in found], ENTRY)
        winners = best_of_each_cell(visits)
        winners = winners[self._are_better(visits[winners])]

        numbers_of_legs: dict[tuple[int, int], int] = {}
        for winner in np.sort(winners).tolist():
            finds, number = found[winner]
            visit = finds.entries[number]
            if (id(finds), visit.leg) not in numbers_of_legs:
                numbers_of_legs[id(finds), visit.leg] = self.legs.add(finds.legs[visit.leg])
            leg = numbers_of_legs[id(finds), visit.leg]
            visits["leg"][winner] = leg
            self.blobs.put(blob_key(leg, visit.steps), finds.states[number])
        return self._put(visits[winners])

    def drop_paths_through(self, diverged_legs: list[int]) -> int:
        """Remove the entries whose paths have a leg that went differently in a replay. Return how many there were."""
        self.legs.make_void(diverged_legs)
        is_void = self.legs.are_void(self.index["leg"])
        spare_is_void = self.legs.are_void(self._spares["leg"])
        self._drop_states(np.concatenate([self.index[is_void], self._spares[spare_is_void]]))
        self.index = self.index[~is_void]
        self._spares = self._spares[~spare_is_void]
        if self._root["cell"][0] not in self.index["cell"]:
            self._put(self._root)
        return int(is_void.sum())

    def sort_anew(self, cell_of_view: Callable[[bytes], int]) -> None:
        """Give every entry the cell that its saved view has now, and keep the best of each.

        The others become spares, which take part again the next time, when the cells may be finer.
        """
        entries = np.concatenate([self.index, self._spares, self._root])
        for row, entry in enumerate(map(Entry._make, entries.tolist())):
            if entry.cell != ENDED:
                entries["cell"][row] = cell_of_view(self.state_of(entry).view)
        entries["seen"] = 0
        self._root = entries[-1:].copy()
        best = best_of_each_cell(entries)
        self.index = entries[best]
        others = np.delete(entries, best)
        self._spares = others[others["leg"] != ROOT]

    def state(self) -> Arrays:
        """Return what `restore` needs besides the index and the changes."""
        return {
            **prefixed("root", as_columns(self._root)),
            **prefixed("spares", as_columns(self._spares)),
            "diverged_legs": np.array(self.legs.diverged, np.int64),
        }

    def take_changes(self, round_: int) -> tuple[int, dict[int, bytes]]:
        """Return the oldest round whose changes are still needed, and the changes since the last call by round."""
        if self._saved_bytes > max(REWRITE_FACTOR * self.nbytes, MIN_REWRITE_BYTES):
            self.blobs.mark_all_unsaved()
            self._saved_legs = 0
            self._saved_bytes = 0
            self._first_saved_round = round_
        changes = encode(prefixed("legs", self.legs.since(self._saved_legs)) | self.blobs.take_unsaved())
        self._saved_legs = len(self.legs)
        self._saved_bytes += len(changes)
        return self._first_saved_round, {round_: changes}

    def refill(self, changes: dict[int, bytes]) -> None:
        """Take back what `take_changes` gave, oldest first."""
        for round_, data in sorted(changes.items()):
            if not self._saved_bytes:
                self._first_saved_round = round_
            arrays = decode(data)
            self.legs.extend(under("legs", arrays))
            self.blobs.refill(arrays)
            self._saved_bytes += len(data)
        self._saved_legs = len(self.legs)

    def restore(self, index: np.ndarray, state: Arrays) -> None:
        self.index = index
        self._root = from_columns(under("root", state))
        self._spares = from_columns(under("spares", state))
        self.legs.make_void(state["diverged_legs"].tolist())

    def _count_visits(self, seen: Counter[int]) -> None:
        rows, is_archived = self._find(np.array(list(seen), np.int64))
        self.index["seen"][rows[is_archived]] += np.array(list(seen.values()), np.int32)[is_archived]

    def _find(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where in the index each cell is or would go, and whether it is there."""
        archived = self.index["cell"].copy()  # A search in contiguous memory is many times faster.
        rows = np.searchsorted(archived, cells)
        return rows, np.searchsorted(archived, cells, "right") > rows

    def _are_better(self, visits: np.ndarray) -> np.ndarray:
        rows, is_archived = self._find(visits["cell"])
        rivals = self.index[rows.clip(max=len(self.index) - 1)]
        is_shorter = (visits["score"] == rivals["score"]) & (visits["length"] < rivals["length"])
        return ~is_archived | (visits["score"] > rivals["score"]) | is_shorter

    def _put(self, entries: np.ndarray) -> Merged:
        """Make these the entries of their cells. They are sorted by cell."""
        rows, is_archived = self._find(entries["cell"])
        self._drop_states(self.index[rows[is_archived]])
        self.index[rows[is_archived]] = entries[is_archived]
        self.index = np.insert(self.index, rows[~is_archived], entries[~is_archived])
        return Merged(added=int((~is_archived).sum()), replaced=int(is_archived.sum()))

    def _drop_states(self, entries: np.ndarray) -> None:
        for entry in map(Entry._make, entries.tolist()):
            if entry.leg != ROOT:
                self.blobs.drop(blob_key(entry.leg, entry.steps))


def blob_key(leg: int, steps: int) -> int:
    return leg << _STEP_BITS | steps
