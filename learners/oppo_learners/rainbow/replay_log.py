"""What a checkpoint needs to rebuild the replay: the rounds that fed it, each written once."""

from collections import deque
from dataclasses import fields

import numpy as np

from oppo_actors.arrays import Arrays, decode, encode
from oppo_actors.rollout.segment import Segment
from oppo_learners.rainbow.replay import Replay


class ReplayLog:
    """Feeds a replay, and keeps each round compressed until a checkpoint takes it or the replay outgrows it."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._covered: deque[tuple[int, np.ndarray]] = deque()  # Each round, with the cursor at its end.
        self._unsaved: dict[int, bytes] = {}

    @property
    def first_round(self) -> int:
        """The oldest round of which the replay still holds anything."""
        return self._covered[0][0]

    def add(self, round_: int, segment: Segment, reward: np.ndarray) -> None:
        entry = segment.arrays() | {"reward": reward, "cursor": self._replay.cursor, "age": self._replay.age}
        self._unsaved[round_] = encode(entry)
        self._feed(round_, entry)

    def take_unsaved(self) -> dict[int, bytes]:
        taken, self._unsaved = self._unsaved, {}
        return taken

    def refill(self, round_: int, encoded: bytes) -> None:
        """Feed a saved round again. Call it for each round from `first_round` on, in order."""
        entry = decode(encoded)
        self._replay.cursor, self._replay.age = entry["cursor"], entry["age"]
        self._feed(round_, entry)

    def _feed(self, round_: int, entry: Arrays) -> None:
        self._replay.add(Segment(**{field.name: entry[field.name] for field in fields(Segment)}), entry["reward"])
        self._covered.append((round_, self._replay.cursor))
        while not self._replay.covers(self._covered[0][1]):
            self._unsaved.pop(self._covered.popleft()[0], None)
