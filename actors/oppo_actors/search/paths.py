"""A path leads from a true reset to a state. It is a chain of legs, each the first steps of one rollout.

Each leg has a seed for all that the environment draws during it, such as sticky actions. So a path repeats exactly,
even in a random environment.
"""

import struct
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.envs.actions import ActionSpace
from oppo_actors.envs.batch import EnvBatch, Outcome
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.errors import Irreproducible
from oppo_actors.search.entries import state_checksum
from oppo_actors.slices import Work

LEG = np.dtype(
    [
        ("leg", "<i4"),  # Its number in the archive.
        ("seed", "<i8"),
        ("steps", "<i4"),
        ("checksum", "<u4"),  # Of the snapshot after those steps.
    ]
)
"""One leg of a path. The first is the reset, and has no steps."""

_HEAD = struct.Struct("<d?I")  # A stored path begins with its score, whether it ends an episode, and its legs' number.


@dataclass(frozen=True, eq=False)
class Path:
    """The way from a true reset to one state, and what the search saw at its end."""

    legs: np.ndarray  # Of `LEG`
    actions: np.ndarray  # [steps, *action shape]
    score: float
    has_ended: bool  # Whether its last step ends the episode.

    def __len__(self) -> int:
        return len(self.actions)

    def to_bytes(self) -> bytes:
        return _HEAD.pack(self.score, self.has_ended, len(self.legs)) + self.legs.tobytes() + self.actions.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes, actions: ActionSpace) -> Self:
        score, has_ended, num_legs = _HEAD.unpack_from(data)
        legs = np.frombuffer(data, LEG, num_legs, _HEAD.size)
        taken = np.frombuffer(data, actions.dtype, offset=_HEAD.size + legs.nbytes)
        return cls(legs, taken.reshape(-1, *actions.shape), score, has_ended)


class Diverged(Irreproducible):
    """A replay reached another state than the search had, during one leg of the path."""

    def __init__(self, leg: int, step: int) -> None:
        super().__init__(leg, step)
        self.leg = leg
        self.step = step

    def __str__(self) -> str:
        return f"the path went differently when it was replayed, within its first {self.step:,} steps"


class Replay:
    """Plays a path step by step in a batch of one environment. It raises `Diverged` if the path goes differently.

    Call `begin` or `restoring` first. The batch must be new, unless its family `resets_fully`.
    """

    def __init__(self, envs: EnvBatch, path: Path) -> None:
        self.envs = envs
        self.path = path
        self.steps = 0
        """How many steps have been played."""
        self.score = 0.0
        self._legs = path.legs.tolist()
        self._leg = 0  # The index in the path of the leg that is being played.
        self._steps_left_in_leg = 0
        self._rng = np.random.default_rng(self._legs[0][1])

    @property
    def is_done(self) -> bool:
        return self.steps == len(self.path)

    def begin(self) -> np.ndarray:
        """Reset the environment, and return the first frame."""
        (frame,) = self.envs.begin([0], self._rng)
        self._finish_leg()
        return frame

    def step(self) -> Outcome:
        outcome = self.envs.advance(self.path.actions[self.steps : self.steps + 1], self._rng)
        self.steps += 1
        self.score += float(outcome.score_gains[0])
        has_ended = outcome.terminated[0] or outcome.truncated[0]
        if has_ended != (self.is_done and self.path.has_ended):
            raise self._diverged()
        self._steps_left_in_leg -= 1
        if not self._steps_left_in_leg:
            self._finish_leg()
        return outcome

    def state(self) -> Arrays:
        """Return all that `restoring` needs, besides the path."""
        generator = self._rng.bit_generator.state
        words = divmod(generator["state"]["state"], 2**64)
        return {
            "progress": np.array([self.steps, self._leg, self._steps_left_in_leg]),
            "score": np.array([self.score]),
            "generator": np.array([*words, generator["has_uint32"], generator["uinteger"]], np.uint64),
            **prefixed("envs", self.envs.state()),
        }

    def restoring(self, state: Arrays) -> Work[None]:
        """Go on from a `state`, pausing after each step that the environment replays to get there."""
        self.steps, self._leg, self._steps_left_in_leg = state["progress"].tolist()
        (self.score,) = state["score"].tolist()
        high, low, has_uint32, uinteger = state["generator"].tolist()
        self._rng = np.random.default_rng(self._legs[self._leg][1])
        generator = dict(self._rng.bit_generator.state)
        generator["state"]["state"] = high * 2**64 + low
        self._rng.bit_generator.state = generator | {"has_uint32": has_uint32, "uinteger": uinteger}
        if (yield from self.envs.restoring(under("envs", state))):
            raise self._diverged()

    def _finish_leg(self) -> None:
        """Check the state at the end of a leg, and turn to the next leg if there is one."""
        *_, checksum = self._legs[self._leg]
        if state_checksum(self.envs) != checksum or (self.is_done and self.score != self.path.score):
            raise self._diverged()
        if not self.is_done:
            self._leg += 1
            _, seed, self._steps_left_in_leg, _ = self._legs[self._leg]
            self._rng = np.random.default_rng(seed)

    def _diverged(self) -> Diverged:
        return Diverged(self._legs[self._leg][0], self.steps)


class PathStep(NamedTuple):
    """A moment on a path: the reset, or the state after a step."""

    envs: EnvBatch
    """The batch of one environment that is in this state, for its picture, its places or its snapshot."""
    frame: np.ndarray
    """The next step may overwrite it."""
    steps: int
    score: float
    outcome: Outcome | None
    """Of the step that led here, whose action is `path.actions[steps - 1]`. None at the reset."""


def replayed(envs: EnvFactory, path: Path) -> Iterator[PathStep]:
    """Play a path from a true reset of a new environment, and yield each moment. Raise `Diverged` if it differs."""
    with closing(envs.make_batch([0])) as batch:
        replay = Replay(batch, path)
        yield PathStep(batch, replay.begin(), 0, 0.0, None)
        while not replay.is_done:
            outcome = replay.step()
            yield PathStep(batch, outcome.frames[0], replay.steps, replay.score, outcome)
