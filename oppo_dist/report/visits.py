"""The cells or rooms of a run's episodes are reduced here to how often each was visited, and when it first was."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

PERIODS = 4
_EPISODES_AT_ONCE = 20_000
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Visits:
    places: np.ndarray  # [places] The numbers of the cells, or the rooms, that any episode visited.
    counts: np.ndarray  # [PERIODS, places] How many of the episodes that ended in each period visited each.
    episodes: np.ndarray  # [PERIODS] How many episodes ended in each period.
    found_at: np.ndarray  # [places] The frames at the end of the first episode that visited each.

    def coverage(self, points: np.ndarray) -> np.ndarray:
        """Return how many distinct places were visited in the episodes that had ended by each point, if any had."""
        found = np.searchsorted(np.sort(self.found_at), points, "right")
        return np.where(found > 0, found, np.nan)


def period_edges(final: int) -> np.ndarray:
    """Cut training into equal periods. Period k runs from just after edge k to edge k + 1."""
    return np.arange(PERIODS + 1) * final // PERIODS


def visits_of(episodes: pa.Table, column: str, final: int) -> Visits | None:
    """Count the visits in `column`, a list of distinct places for each episode. Return None if an episode has none."""
    if episodes[column].null_count:
        return None
    edges = period_edges(final)[1:]
    counts, found_at = np.zeros((PERIODS + 1, 0), np.int64), np.zeros(0, np.int64)  # The last row is past `final`.
    for batch in episodes.select(["frames", column]).to_batches(_EPISODES_AT_ONCE):
        places = batch[column].flatten().to_numpy()
        frames = batch["frames"].to_numpy().repeat(batch[column].value_lengths().to_numpy())
        more = max(int(places.max(initial=0)) + 1 - len(found_at), 0)
        counts, found_at = np.pad(counts, ((0, 0), (0, more))), np.pad(found_at, (0, more), constant_values=_NEVER)
        flat = np.searchsorted(edges, frames) * len(found_at) + places
        counts += np.bincount(flat, minlength=counts.size).reshape(counts.shape)
        np.minimum.at(found_at, places, frames)
    ended = np.bincount(np.searchsorted(edges, episodes["frames"].to_numpy()), minlength=PERIODS + 1)
    places = np.flatnonzero(found_at < _NEVER)
    return Visits(places, counts[:PERIODS, places], ended[:PERIODS], found_at[places])


def mean_shares(seeds: list[Visits]) -> tuple[np.ndarray, np.ndarray]:
    """Return the places that any seed visited, and the share of episodes that visited each, `[PERIODS, places]`.

    Seeds weigh the same. One that ended no episode in a period is no part of its mean, which is NaN if none did.
    """
    places = np.unique(np.concatenate([seed.places for seed in seeds]))
    total = np.zeros((PERIODS, len(places)))
    for seed in seeds:
        total[:, np.searchsorted(places, seed.places)] += seed.counts / seed.episodes.clip(min=1)[:, None]
    known = np.count_nonzero([seed.episodes for seed in seeds], axis=0)
    return places, total / np.where(known, known, np.nan)[:, None]
