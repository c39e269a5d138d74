"""A search's best path. It is reported only after an actor has replayed it from a true reset."""

from collections.abc import Sequence

import numpy as np

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.search.entries import ENDED, ENTRY, Entry, as_columns, from_columns, merit
from oppo_actors.search.finds import Finds

CHECKING_SHARE = 0.1
"""No replay of a better path begins while such replays have taken more than this share of the run's steps."""
SHORTER_BY = 0.05
"""A path with the best one's score is worth a replay if it is shorter by this share."""


class BestPath:
    """Knows the best entry that has been replayed, and chooses the next to replay.

    Where steps can lose points, a path that stops short of its episode's end has a score that no episode may reach.
    So once the search has met a penalty, only finished episodes count, unless the agent could just wait for the end.
    """

    def __init__(self, waiting_is_free: bool) -> None:
        self.entry: Entry | None = None
        self._waiting_is_free = waiting_is_free
        self._has_met_penalty = False
        self._checking_steps = 0

    def after_round(self, of_groups: Sequence[Finds]) -> None:
        self._has_met_penalty |= any(finds.has_penalty for finds in of_groups)
        self._checking_steps += sum(finds.steps.checking for finds in of_groups)
        checked = [self.entry] if self.entry else []
        checked += [entry for finds in of_groups for entry in finds.checked]
        counted = [entry for entry in checked if entry.cell == ENDED or self._counts_unfinished]
        self.entry = max(counted, key=lambda entry: merit(entry.score, entry.length), default=None)

    def next_to_check(self, index: np.ndarray, run_steps: int) -> Entry | None:
        """Return the archive's best entry, if it should be replayed now."""
        counted = index if self._counts_unfinished else index[index["cell"] == ENDED]
        if not len(counted) or self._checking_steps > CHECKING_SHARE * run_steps:
            return None
        highest = counted[counted["score"] == counted["score"].max()]
        candidate = Entry._make(highest[highest["length"].argmin()].tolist())
        if self.entry is None:
            return candidate
        to_beat = self.entry.score, -(1 - SHORTER_BY) * self.entry.length
        return candidate if merit(candidate.score, candidate.length) > to_beat else None

    def state(self) -> Arrays:
        return {
            **prefixed("entry", as_columns(np.array([self.entry] if self.entry else [], ENTRY))),
            "has_met_penalty": np.array([self._has_met_penalty]),
            "checking_steps": np.array([self._checking_steps]),
        }

    def restore(self, state: Arrays) -> None:
        self.entry = next(map(Entry._make, from_columns(under("entry", state)).tolist()), None)
        (self._has_met_penalty,) = state["has_met_penalty"].tolist()
        (self._checking_steps,) = state["checking_steps"].tolist()

    @property
    def _counts_unfinished(self) -> bool:
        return self._waiting_is_free or not self._has_met_penalty
