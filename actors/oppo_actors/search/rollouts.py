"""The second half of "first return, then explore": random play from an archive's entry, noting what beats it."""

import bisect
import math
import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from oppo_actors.envs.action_masks import is_legal, random_actions
from oppo_actors.envs.batch import EnvBatch, Start
from oppo_actors.envs.measures import Measures, places_among
from oppo_actors.search.cells.base import Cells, DynamicCells
from oppo_actors.search.entries import ENDED, Entry, SavedState, merit
from oppo_actors.search.finds import Finds, NewLeg
from oppo_actors.search.settings import GoExploreSettings

SAMPLED_SHARE = 0.01
"""The probability that a state joins the sample to which dynamic cells are fitted."""


def held_actions(envs: EnvBatch, repeat: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield a batch of one action for each step. Each is drawn uniformly, and held for a geometric time.

    With action masks, it is dropped as soon as it is illegal.
    """
    space = envs.info.actions
    while True:
        action = random_actions(space, rng, 1, envs.action_mask()).astype(space.dtype)
        for _ in range(rng.geometric(1 - repeat)):
            yield action
            if (mask := envs.action_mask()) is not None and not is_legal(action, mask, space)[0]:
                break


def entry_here(envs: EnvBatch, frame: np.ndarray, cells: Cells, path_end: Entry) -> tuple[Entry, bytes]:
    """Return `path_end` with the checksum and the place of the present state, and that state, compressed."""
    snapshot = envs.quick_snapshot(0)
    view = cells.view(envs, frame).tobytes() if isinstance(cells, DynamicCells) else b""
    state = SavedState(Start(snapshot, envs.current_frame(0, frame)), view)
    place = envs.map_place(0)
    return path_end._replace(checksum=zlib.crc32(snapshot), place=-1 if place is None else place), state.compressed()


class Rollouts:
    """One group's rollouts in one round, and their `finds`."""

    def __init__(
        self, index: np.ndarray, cells: Cells, measures: Measures, settings: GoExploreSettings, rng: np.random.Generator
    ) -> None:
        self.finds = Finds(cells.parameters)
        self.places: dict[str, set[int]] = {name: set() for name in places_among(measures)}
        self.steps = 0
        self.first_rewarded_step: int | None = None
        self._index = index
        self._archived_cells = index["cell"]
        self._cells = cells
        self._settings = settings
        self._rng = rng
        self._merits: dict[int, tuple[float, int]] = {}  # What a visit must beat, for the cells met so far.
        self._found: dict[int, tuple[Entry, bytes]] = {}

    def explore(self, envs: EnvBatch, origin: Entry, max_steps: int) -> None:
        """Play from `origin`, in whose state the environment is, until the episode ends or a state has no cell."""
        seed = int(self._rng.integers(2**63))
        env_rng = np.random.default_rng(seed)
        is_dynamic = isinstance(self._cells, DynamicCells)
        sampled_steps = np.flatnonzero(self._rng.random(max_steps) < SAMPLED_SHARE).tolist() if is_dynamic else []
        cell = origin.cell
        score = origin.score
        touched = {cell}
        actions = []
        visits: list[tuple[Entry, bytes]] = []  # Those that beat all before them.
        merits: dict[int, tuple[float, int]] = {}  # The best of those visits, by cell.

        for action in held_actions(envs, self._settings.repeat, self._rng):
            outcome = envs.advance(action, env_rng)
            actions.append(action)
            frame = outcome.frames[0]
            if gain := float(outcome.score_gains[0]):
                score += gain
                self._note_reward(gain)
            self.steps += 1
            for name, ids in envs.places().items():
                self.places[name].add(int(ids[0]))

            has_ended = outcome.terminated[0] or outcome.truncated[0]
            next_cell = ENDED if has_ended else self._cells.of(envs, frame, cell)
            if next_cell is None:
                break
            if next_cell != cell or gain > 0:  # Otherwise the step before was the better visit.
                cell = next_cell
                touched.add(cell)
                length = origin.length + len(actions)
                if merit(score, length) > (merits.get(cell) or self._merit_to_beat(cell)):
                    merits[cell] = merit(score, length)
                    visit = Entry(cell, score, length, len(self.finds.legs), len(actions), checksum=0)
                    visits.append(entry_here(envs, frame, self._cells, visit))
            if len(actions) - 1 in sampled_steps:
                self._sample(envs, frame)
            if has_ended or len(actions) == max_steps:
                break

        self.finds.seen.update(sorted(touched))
        last_counted_step = len(actions) - (0 if has_ended else self._settings.survival_steps)
        visits = [(entry, state) for entry, state in visits if entry.steps <= last_counted_step]
        for entry, state in visits:
            self._merits[entry.cell] = merit(entry.score, entry.length)
            self._found[entry.cell] = entry, state
        if visits:
            last_entry, _ = visits[-1]
            self.finds.legs.append(NewLeg(origin, seed, np.concatenate(actions[: last_entry.steps]).tobytes()))

    def finish(self) -> Finds:
        """Return the finds, with the best visit to each cell."""
        self.finds.entries = [entry for entry, _ in self._found.values()]
        self.finds.states = [state for _, state in self._found.values()]
        return self.finds

    def _merit_to_beat(self, cell: int) -> tuple[float, int]:
        if cell not in self._merits:
            row = bisect.bisect_left(self._archived_cells, cell)
            is_archived = row < len(self._index) and self._archived_cells[row] == cell
            entry = Entry._make(self._index[row].tolist()) if is_archived else None
            self._merits[cell] = merit(entry.score, entry.length) if entry else (-math.inf, 0)
        return self._merits[cell]

    def _sample(self, envs: EnvBatch, frame: np.ndarray) -> None:
        assert isinstance(self._cells, DynamicCells)
        view = self._cells.view(envs, frame)
        self.finds.views.append(pa.compress(view.tobytes(), "zstd", asbytes=True))

    def _note_reward(self, gain: float) -> None:
        if gain < 0:
            self.finds.has_penalty = True
        elif self.first_rewarded_step is None:
            self.first_rewarded_step = self.steps
