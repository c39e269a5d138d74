"""`ArchiveHost`, through which the engine runs and checkpoints a search, as `LearnerHost` does a learner."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.determinism import seeded
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.errors import BrokenRule
from oppo_actors.search.briefing import Briefing, Destination
from oppo_actors.search.cells.base import Cells, DynamicCells
from oppo_actors.search.entries import Entry
from oppo_actors.search.finds import Finds
from oppo_actors.search.rollouts import entry_here
from oppo_actors.search.settings import SearchSettings
from oppo_actors.streams import Purpose, stream
from oppo_learners.go_explore.archive import Archive, Merged
from oppo_learners.go_explore.best import BestPath
from oppo_learners.go_explore.legs import ROOT
from oppo_learners.go_explore.refitting import Refitting
from oppo_learners.host import UpdateResult

DRAWS_PER_ENV = 4
"""Rollouts often end early, so a group gets this many times the cells that it would need otherwise."""
SUMMARY_METRICS = ("best_score", "best_length", "archive_cells", "levels_finished")


class ArchiveHost:
    """Merges each round's finds, and briefs the actors for the next.

    A checkpoint holds the briefing as the weights, with the archive's index. The states and the paths are saved as a
    replay is: each checkpoint adds only those that are new.
    """

    def __init__(self, settings: SearchSettings, envs: EnvFactory, cells: Cells) -> None:
        self.archive = Archive(envs.info)
        self._settings = settings
        self._envs = envs
        self._cells = cells
        self._best = BestPath(envs.waiting_is_free)
        self._refitting = None
        if isinstance(cells, DynamicCells):
            self._refitting = Refitting(cells, self.archive, settings.go_explore, envs.info)
        self._rounds = 0

    def merge(self, segments: Sequence[Arrays], round_: int) -> UpdateResult:
        """Take in the `Finds` of all groups, in the groups' order."""
        of_groups = [Finds.from_arrays(arrays) for arrays in segments]
        self._rounds = round_ + 1
        diverged = [leg for finds in of_groups for leg in finds.diverged_legs]
        dropped = self.archive.drop_paths_through(diverged) if diverged else 0
        if self._refitting is not None:
            of_groups = [self._refitting.in_present_cells(finds) for finds in of_groups]
        merged = self.archive.merge(of_groups)
        self._best.after_round(of_groups)
        if self._refitting is not None:
            self._refitting.after_round(of_groups, self._steps, stream(self._settings.seed, Purpose.LEARN, 1, round_))
        metrics = self._metrics(of_groups, merged, dropped)
        summary = {name: value for name, value in metrics.items() if name in SUMMARY_METRICS}
        return UpdateResult(updates=0, metrics=metrics, summary=summary)

    def weights(self) -> Arrays:
        """Return the next round's `Briefing`."""
        if not len(self.archive.legs):
            self._begin()
        archive = self.archive
        entries = archive.open_entries
        rng = stream(self._settings.seed, Purpose.LEARN, round_=self._rounds)
        shape = self._settings.num_groups, DRAWS_PER_ENV * self._settings.group_size
        rows, draws = np.unique(drawn(self._cells.weights(entries), shape, rng), return_inverse=True)
        to_check = self._best.next_to_check(archive.index, self._steps)
        briefing = Briefing(
            index=archive.index,
            cell_parameters=self._cells.parameters,
            best_path=archive.path_to(self._best.entry).to_bytes() if self._best.entry else b"",
            destinations=[self._destination(Entry._make(row)) for row in entries[rows].tolist()],
            draws=draws.reshape(shape),
            to_check=Destination(to_check, archive.path_to(to_check).to_bytes()) if to_check else None,
        )
        return briefing.arrays()

    def state(self) -> Arrays:
        """Return what a checkpoint needs besides `weights` and the changes of `take_replay_delta`."""
        state = {"rounds": np.array([self._rounds])}
        state |= prefixed("archive", self.archive.state()) | prefixed("best", self._best.state())
        return state if self._refitting is None else state | prefixed("refitting", self._refitting.state())

    def restore(self, weights: Arrays, state: Arrays) -> None:
        briefing = Briefing.from_arrays(weights)
        (self._rounds,) = state["rounds"].tolist()
        self._cells.parameters = briefing.cell_parameters
        self.archive.restore(briefing.index, under("archive", state))
        self._best.restore(under("best", state))
        if self._refitting is not None:
            self._refitting.restore(under("refitting", state))

    def take_replay_delta(self) -> tuple[int, dict[int, bytes]]:
        return self.archive.take_changes(self._rounds)

    def refill_replay(self, rounds: dict[int, bytes]) -> None:
        self.archive.refill(rounds)

    @property
    def _steps(self) -> int:
        return self._rounds * self._settings.steps_per_round

    def _begin(self) -> None:
        """Archive the true reset, from which every path of the run begins."""
        rng = stream(self._settings.seed, Purpose.FIRST_RESET)
        seed = int(rng.integers(2**63))
        with seeded(rng), closing(self._envs.make_batch([0])) as envs:
            (frame,) = envs.begin([0], np.random.default_rng(seed))
            cell = self._cells.of(envs, frame, None)
            if cell is None:
                raise BrokenRule("the search's first state is a dead end: its cell is None")
            root, state = entry_here(envs, frame, self._cells, Entry(cell, 0.0, 0, ROOT, 0, checksum=0))
        self.archive.begin(seed, root, state)

    def _destination(self, entry: Entry) -> Destination:
        if self._envs.restores_quickly:
            return Destination(entry, self.archive.compressed_state_of(entry))
        return Destination(entry, self.archive.path_to(entry).to_bytes())

    def _metrics(self, of_groups: Sequence[Finds], merged: Merged, dropped: int) -> dict[str, float]:
        best = self._best.entry
        cells = self.archive.open_entries["cell"]
        steps = self._settings.steps_per_round
        return {
            "best_score": best.score if best else math.nan,
            "best_length": best.length if best else math.nan,
            "archive_cells": len(cells),
            "archive_bytes": self.archive.nbytes,
            "cells_added": merged.added,
            "cells_replaced": merged.replaced,
            "cells_dropped": dropped,
            "returning_share": sum(finds.steps.returning for finds in of_groups) / steps,
            "checking_share": sum(finds.steps.checking for finds in of_groups) / steps,
            **self._cells.metrics(cells),
        }


def drawn(weights: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw indices with replacement, each in proportion to its weight."""
    return rng.choice(len(weights), shape, p=weights / weights.sum())
