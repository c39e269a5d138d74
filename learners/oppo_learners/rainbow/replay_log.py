"""A checkpoint rebuilds the replay from a log of the rounds that fed it, so that each round is written only once."""

from collections import deque
from dataclasses import fields

import numpy as np

from oppo_actors.arrays import Arrays, decode, encode
from oppo_actors.rollout.segment import Segment
from oppo_learners.rainbow.replay import Replay


class ReplayLog:
    """This feeds a replay, and keeps each round compressed until a checkpoint takes it or the replay overwrites it."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._covered: deque[tuple[int, np.ndarray]] = deque()  # Each round, with the cursor at its end.
        self._unsaved: dict[int, bytes] = {}

    def add(self, round_: int, segment: Segment, reward: np.ndarray) -> None:
        entry = segment.arrays() | {"reward": reward, "cursor": self._replay.cursor, "age": self._replay.age}
        self._unsaved[round_] = encode(entry)
        self._feed(round_, entry)

    def take_delta(self) -> tuple[int, dict[int, bytes]]:
        """Return the oldest round of which the replay still holds anything, and the rounds not yet handed out."""
        taken, self._unsaved = self._unsaved, {}
        return self._covered[0][0], taken

    def refill(self, rounds: dict[int, bytes]) -> None:
        """Feed saved rounds to the replay again. They must come in order, from the oldest that it held."""
        for round_, encoded in rounds.items():
            entry = decode(encoded)
            self._replay.cursor, self._replay.age = entry["cursor"], entry["age"]
            self._feed(round_, entry)

    def _feed(self, round_: int, entry: Arrays) -> None:
        segment = Segment(**{field.name: entry[field.name] for field in fields(Segment) if field.name in entry})
        self._replay.add(segment, entry["reward"])
        self._covered.append((round_, self._replay.cursor))
        while not self._replay.covers(self._covered[0][1]):
            self._unsaved.pop(self._covered.popleft()[0], None)
