"""What the archive tells the actors before a round. To the engine it is a version of the weights."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.envs.batch import pack_bytes, unpack_bytes
from oppo_actors.search.entries import ENTRY, Entry, as_columns, from_columns

ARCHIVE = "archive"
"""The prefix of the arrays that describe the archive itself. Their hash is the run's `weights_sha256`."""


class Destination(NamedTuple):
    """An entry as it was when it was drawn, with the way to get there. The archive may have replaced it since."""

    entry: Entry
    way: bytes
    """Its compressed `SavedState` if the environment `restores_quickly`, and otherwise its `Path`."""


@dataclass(frozen=True)
class Briefing:
    """The archive after some round, and the work for the next."""

    index: np.ndarray
    """The archive's entries, sorted by cell."""
    cell_parameters: np.ndarray
    """Those of dynamic cells. Empty for others."""
    best_path: bytes
    """The best `Path` that has been replayed from a true reset. Empty until there is one."""
    destinations: list[Destination]
    draws: np.ndarray
    """[groups, draws]: the destinations to which each group returns in turn, as indices."""
    to_check: Destination | None
    """An entry that would be the best, with its `Path`. The first group replays it."""

    def arrays(self) -> Arrays:
        of_archive = prefixed("index", as_columns(self.index)) | {
            "cell_parameters": self.cell_parameters,
            "best_path": np.frombuffer(self.best_path, np.uint8),
        }
        return {
            **prefixed(ARCHIVE, of_archive),
            **prefixed("destinations", destination_arrays(self.destinations)),
            "draws": self.draws,
            **(prefixed("to_check", destination_arrays([self.to_check])) if self.to_check else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        of_archive = under(ARCHIVE, arrays)
        to_check = under("to_check", arrays)
        return cls(
            index=from_columns(under("index", of_archive)),
            cell_parameters=of_archive["cell_parameters"],
            best_path=of_archive["best_path"].tobytes(),
            destinations=destinations_in(under("destinations", arrays)),
            draws=arrays["draws"],
            to_check=destinations_in(to_check)[0] if to_check else None,
        )


def destination_arrays(destinations: list[Destination]) -> Arrays:
    entries = np.array([destination.entry for destination in destinations], ENTRY)
    return as_columns(entries) | pack_bytes("way", [destination.way for destination in destinations])


def destinations_in(arrays: Arrays) -> list[Destination]:
    """Undo `destination_arrays`."""
    entries = map(Entry._make, from_columns(arrays).tolist())
    return list(map(Destination, entries, unpack_bytes("way", arrays)))
