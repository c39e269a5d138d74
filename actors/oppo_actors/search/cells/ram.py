"""Cells from the RAM of Montezuma's Revenge and Pitfall: the room, and the player's position in it.

The addresses are those of Anand et al. 2019, and for Montezuma's keys and deaths those of Ecoffet et al. 2021.
"""

from typing import NamedTuple, Self, TypeVar

import numpy as np

from oppo_actors.envs.batch import EnvBatch
from oppo_actors.search.cells.base import Cells

MONTEZUMA = "montezuma_revenge"
RAM_GAMES = (MONTEZUMA, "pitfall")
BIN_WIDTH = 8
BIN_HEIGHT = 16

_DYING_BYTE = 55
_LEVEL_BYTE = 57
_INVENTORY_BYTE = 65
_KEY_MASK = 0x0E
_MAX_KEYS = 3
_LEVEL_WEIGHT = 0.1

# A cell's number has these fields, from its lowest bit up. So the cells of one place are together, by their keys.
_KEY_ROOM_BITS = 8
_KEY_COUNT_SHIFT = _MAX_KEYS * _KEY_ROOM_BITS
_COLUMN_SHIFT = _KEY_COUNT_SHIFT + 2
_ROW_SHIFT = _COLUMN_SHIFT + 8
_ROOM_SHIFT = _ROW_SHIFT + 8
_LEVEL_SHIFT = _ROOM_SHIFT + 8

_Numbers = TypeVar("_Numbers", int, np.ndarray)


class RamCell(NamedTuple):
    """What a cell's number stands for."""

    level: int  # Counted from 0.
    room: int
    row: int
    column: int
    key_rooms: tuple[int, ...] = ()  # The room in which each held key was taken, in increasing order.

    @property
    def number(self) -> int:
        place = self.level << _LEVEL_SHIFT | self.room << _ROOM_SHIFT | self.row << _ROW_SHIFT
        keys = len(self.key_rooms) << _KEY_COUNT_SHIFT | int.from_bytes(bytes(self.key_rooms), "little")
        return place | self.column << _COLUMN_SHIFT | keys

    @classmethod
    def from_number(cls, number: int) -> Self:
        level, room, row, column = (number >> _COLUMN_SHIFT).to_bytes(4, "big")
        key_rooms = (number % (1 << _KEY_COUNT_SHIFT)).to_bytes(_MAX_KEYS, "little")
        return cls(level, room, row, column, tuple(key_rooms[: _key_count(number)]))


class PitfallCells(Cells):
    """The room, and the position in bins of 8 × 16 pixels."""

    needs_frames = False

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int:
        info = envs.last_info(0)
        x, y = info["position"].tolist()
        return RamCell(0, int(info["room"]), y // BIN_HEIGHT, x // BIN_WIDTH).number


class MontezumaCells(Cells):
    """Also the level, and where each held key came from. Dying is a dead end."""

    needs_frames = False

    def __init__(self, neighbour_weight: float = 0.1, key_weight: float = 1.0, focus: bool = False) -> None:
        self._neighbour_weight = neighbour_weight
        self._key_weight = key_weight
        self._focus = focus

    def of(self, envs: EnvBatch, frame: np.ndarray, previous: int | None) -> int | None:
        info = envs.last_info(0)
        ram = info["ram"].tobytes()
        if ram[_DYING_BYTE]:
            return None
        room = int(info["room"])
        x, y = info["position"].tolist()
        held_before = () if previous is None else RamCell.from_number(previous).key_rooms
        key_rooms = _key_rooms(held_before, (ram[_INVENTORY_BYTE] & _KEY_MASK).bit_count(), room)
        return RamCell(ram[_LEVEL_BYTE], room, y // BIN_HEIGHT, x // BIN_WIDTH, key_rooms).number

    def weights(self, index: np.ndarray) -> np.ndarray:
        """Return (1 / √(seen + 1) + neighbour_weight × m + key_weight × k) × 0.1^(levels below the highest).

        m counts the cell's neighbours to the left and the right that the archive lacks. k is 1, unless the same place
        is archived with more keys.
        """
        cells = index["cell"]
        one_column = 1 << _COLUMN_SHIFT
        missing_neighbours = 2 - _are_among(cells - one_column, cells) - _are_among(cells + one_column, cells)
        last_of_place = np.searchsorted(cells, cells | one_column - 1, "right") - 1
        has_most_keys = _key_count(cells) == _key_count(cells[last_of_place])
        levels = cells >> _LEVEL_SHIFT
        of_place = self._neighbour_weight * missing_neighbours + self._key_weight * has_most_keys
        weights = super().weights(index) + of_place
        if self._focus:
            weights = _focused(weights, index)
        return weights * _LEVEL_WEIGHT ** (levels[-1] - levels)

    def metrics(self, cells: np.ndarray) -> dict[str, float]:
        return {"levels_finished": RamCell.from_number(int(cells[-1])).level}


def _focused(weights: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Give half of the weight to all cells, by their rooms, and half to those with the highest level's most keys.

    A level's last doors need two keys, carried through rooms that the search has long known. Without the second half,
    those few cells would be lost among all the others.
    """
    cells = index["cell"]
    rooms = cells >> _ROOM_SHIFT
    rooms_with_keys = rooms << _COLUMN_SHIFT | cells % (1 << _COLUMN_SHIFT)
    progress = (cells >> _LEVEL_SHIFT) * (_MAX_KEYS + 1) + _key_count(cells)
    of_all = _by_rarity(weights, index["seen"], rooms)
    of_most_keys = _by_rarity(weights, index["seen"], rooms_with_keys) * (progress == progress.max())
    return of_all / of_all.sum() + of_most_keys / of_most_keys.sum()


def _by_rarity(weights: np.ndarray, seen: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Scale the weights so that each group's add up to 1 / (1 + the sum of its cells' `seen`)."""
    _, group = np.unique(groups, return_inverse=True)
    return weights / (np.bincount(group, weights) * (1 + np.bincount(group, seen)))[group]


def _key_count(cells: _Numbers) -> _Numbers:
    return cells >> _KEY_COUNT_SHIFT & 3


def _key_rooms(before: tuple[int, ...], count: int, room: int) -> tuple[int, ...]:
    """Return where the `count` keys came from. A new one is from this room, and a used one is the first listed."""
    if count <= len(before):
        return before[len(before) - count :]
    return tuple(sorted(before + (room,) * (count - len(before))))


def _are_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return 1 for each value that is in the sorted array, and otherwise 0."""
    return np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values, "left")
