"""What a run takes from a search: the states in which episodes may begin, and the best path for imitation."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from oppo_actors.arrays import Arrays, decode, encode
from oppo_actors.envs.batch import EnvBatch, Start, pack_bytes, unpack_bytes
from oppo_actors.envs.env_info import EnvInfo

MAX_POINTS = 4096
"""The most states that a run takes, since every env actor holds them all."""


class PlayedSteps(NamedTuple):
    """N consecutive steps of one episode."""

    frames: np.ndarray  # [N, *frame_shape]: what the agent saw before each step.
    actions: np.ndarray  # [N, *action shape]
    rewards: np.ndarray  # [N]
    action_masks: np.ndarray  # [N, entries]. It has no entries in a run without masks.

    @classmethod
    def joined(cls, pieces: Sequence["PlayedSteps"]) -> Self:
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


@dataclass(frozen=True)
class RestartPoints:
    """P states of one task. They stay compressed until they are used."""

    packed_starts: Sequence[bytes]
    """Each state's `Start`, from `pack_start`."""
    steps: np.ndarray
    """[P]: how many steps the search's path to each state has. Along the best path they increase."""
    weights: np.ndarray
    """[P]: how often each state of an archive is drawn, in proportion to the others."""
    milestone_steps: np.ndarray
    """[M]: after how many steps the best path gets each of its positive rewards."""
    milestone_rewards: np.ndarray
    """[M]: those rewards. A path that has none and terminates has one milestone of 0, which is its end."""
    milestone_lives: np.ndarray
    """[M]: the lives that the path has left at each, as `lives_in` gives them."""
    packed_path: np.ndarray
    """The bytes of the best path's encoded `PlayedSteps`. Empty if the states are an archive's."""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = decode(data)
        columns = {each.name: arrays[each.name] for each in fields(cls)[1:]}
        return cls(unpack_bytes("start", arrays), **columns)

    def to_bytes(self) -> bytes:
        columns: Arrays = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        return encode(pack_bytes("start", self.packed_starts) | columns)

    def start(self, point: int, env: EnvInfo) -> Start:
        data = zlib.decompress(self.packed_starts[point])
        frame = np.frombuffer(data[: env.frame_bytes], env.dtype).reshape(env.frame_shape)
        return Start(data[env.frame_bytes :], frame)

    def path(self) -> PlayedSteps | None:
        """Return the best path's steps, or None if the states are an archive's."""
        return PlayedSteps(**decode(self.packed_path.tobytes())) if len(self.packed_path) else None


def lives_in(envs: EnvBatch, row: int) -> int:
    """Return the lives that a row's `info` reports, as an Atari game's does, or else 0."""
    lives = envs.last_info(row).get("lives")
    return int(lives) if isinstance(lives, int | np.integer) else 0


def pack_start(start: Start) -> bytes:
    return zlib.compress(start.frame.tobytes() + start.snapshot)


def pack_path(path: PlayedSteps) -> np.ndarray:
    return np.frombuffer(encode(path._asdict()), np.uint8)
