"""`EnvBatch` is the environments' side of the acting boundary: several environments that take a step together.

Everything that plays goes through it. `env_loop.py` implements it for environments that are written one at a time.
`measures.py` defines `Place`, `FinalNumber` and `FinalIds`, the kinds of thing that environments can report.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.info_arrays import info_arrays
from oppo_actors.envs.info_values import InfoValues
from oppo_actors.envs.measures import Measures, MeasureValue
from oppo_actors.envs.pictures import picture_of_frame
from oppo_actors.slices import Work

ActionLog = bytes | bytearray
"""The actions of an episode so far, for an environment that can be restored only by replaying them."""


class Start(NamedTuple):
    """A moment from which an episode can begin in place of a reset."""

    snapshot: bytes  # From `EnvBatch.snapshot`.
    frame: np.ndarray  # What the agent saw at that moment.


class Outcome(NamedTuple):
    """What one action did in each of B environments. The batch's next call may overwrite the arrays."""

    frames: np.ndarray  # [B, *frame_shape]
    rewards: np.ndarray  # [B], raw
    terminated: np.ndarray  # [B]
    truncated: np.ndarray  # [B]
    points: np.ndarray | None = None
    """What the step adds to each score, [B], if not the reward. They differ where a game's counter rolls over."""

    @property
    def score_gains(self) -> np.ndarray:
        return self.rewards if self.points is None else self.points


@dataclass(frozen=True)
class EpisodeReport:
    """What an environment has to say about the episode that it has just ended."""

    measures: Mapping[str, MeasureValue] = field(default_factory=dict)  # For each `FinalNumber` and `FinalIds`.
    info: InfoValues = field(default_factory=dict)  # The last values of the keys that `log_info` names.
    recording: bytes | None = None  # What `replaying_episode` needs, if the episode can be spot-checked.


class Ending(NamedTuple):
    """An episode that a step ended."""

    row: int
    last_frame: np.ndarray
    report: EpisodeReport
    last_action_mask: np.ndarray | None = None  # That of the last state, if the environment has masks.


class Steps(NamedTuple):
    """One step of B environments, after which each that ended an episode has begun the next."""

    outcome: Outcome
    """Where an episode ended, the frame is the next episode's first. No row is both terminated and truncated."""
    places: Arrays
    """Where the step took each agent, before any new episode began: [B] for each `Place` that is declared."""
    endings: list[Ending]  # In the order of the rows.
    info: Sequence[Arrays] = ()
    """Each row's values for the batch's `bonus_keys`, before any new episode began. Empty if there are no such keys."""


class EnvBatch(ABC):
    """B environments of one task, each in a row of every array.

    A subclass needs `begin`, `advance`, `state` and `restore`. It owns no random generator, and draws only from the
    one that it is handed. That is what lets any actor redo or continue its episodes exactly.
    """

    bonus_keys: Sequence[str] = ()
    """The keys of `last_info` that the run's bonus declares. Set them to have each step report their values."""

    def __init__(self, info: EnvInfo, measures: Measures, indices: Sequence[int]) -> None:
        self.info = info
        self.measures = measures
        self.indices = np.array(indices)
        """Each row's index among all the environments of the run."""

    def __len__(self) -> int:
        return len(self.indices)

    @abstractmethod
    def begin(
        self, which: Sequence[int], rng: np.random.Generator, starts: Sequence[Start] | None = None
    ) -> np.ndarray:
        """Begin an episode in each of the rows `which`, by a reset or from its start. Return their first frames."""

    @abstractmethod
    def advance(self, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        """Take an action in every environment. One that ends its episode stays at that end until `begin`."""

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> Steps:
        """Take an action in every environment, and begin a new episode wherever one ends."""
        outcome = self.advance(actions, rng)
        places = self.places()
        info = [self.bonus_info(row) for row in range(len(self))] if self.bonus_keys else []
        ended_rows = np.flatnonzero(outcome.terminated | outcome.truncated).tolist()
        if not ended_rows:
            return Steps(outcome, places, [], info)

        # Copy all that `begin` may overwrite.
        places = {name: ids.copy() for name, ids in places.items()}
        outcome = Outcome(
            frames=outcome.frames.copy(),
            rewards=outcome.rewards.copy(),
            terminated=outcome.terminated.copy(),
            truncated=outcome.truncated & ~outcome.terminated,
            points=None if outcome.points is None else outcome.points.copy(),
        )
        masks = self.action_mask()
        endings = []
        for row in ended_rows:
            last_mask = None if masks is None else masks[row].copy()
            endings.append(Ending(row, outcome.frames[row].copy(), self.episode_report(row), last_mask))
        outcome.frames[ended_rows] = self.begin(ended_rows, rng)
        return Steps(outcome, places, endings, info)

    @abstractmethod
    def state(self) -> Arrays:
        """Return a copy of all that `restore` needs."""

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Continue exactly as the batch that gave the state would. The state's arrays must not be changed."""

    def places(self) -> Arrays:
        """Return where each agent is now: ids [B] for each `Place` that the family declares."""
        return {}

    def last_info(self, row: int) -> Mapping[str, Any]:
        """Return what a bonus may be told of a row's present state, such as the position. The agent never sees it.

        It must be the same after a `restore`.
        """
        return {}

    def bonus_info(self, row: int, *, is_after_step: bool = True) -> Arrays:
        """Return copies of a row's values for `bonus_keys`. At an episode's start, some may be missing."""
        return info_arrays(self.last_info(row), self.bonus_keys, is_after_step=is_after_step)

    def action_mask(self) -> np.ndarray | None:
        """Return a new array of the actions that are legal now, as `action_masks.py` describes.

        Return None unless the `EnvInfo` says `has_action_masks`. Only an episode's last state may have no legal action.
        """
        return None

    def episode_report(self, row: int) -> EpisodeReport:
        """Describe the episode that has just ended in a row."""
        return EpisodeReport()

    def picture(self, row: int, frame: np.ndarray) -> np.ndarray:
        """Return an RGB picture of a row for a video, given the frame that its agent has just seen."""
        return picture_of_frame(frame)

    def snapshot(self, row: int) -> bytes:
        """Return one environment's state, for a `Start`."""
        raise NotImplementedError(f"{self.info.kind} environments cannot begin an episode from a snapshot")

    def close(self) -> None:  # noqa: B027
        """Release the environments' resources."""

    # The methods below are for a search. It restores a state every few dozen steps, and seldom looks at a frame.

    def quick_snapshot(self, row: int) -> bytes:
        """Return a snapshot that is cheap to restore, though it may now and then lose a detail of the state."""
        return self.snapshot(row)

    def quick_restore(self, row: int, snapshot: bytes) -> None:
        """Restore a `quick_snapshot`, if the factory says `restores_quickly`. Take a step before reading anything.

        Unlike after `begin`, what the row played before may leave a trace.
        """
        raise NotImplementedError

    def skip_frames(self) -> None:  # noqa: B027
        """Let `advance` return stale frames if that saves time. `current_frame` then gives the real one."""

    def current_frame(self, row: int, frame: np.ndarray) -> np.ndarray:
        """Return a row's present frame, given the one that `advance` has just returned."""
        return frame

    def screen(self, row: int) -> np.ndarray:
        """Return the console's own screen in grey, if the factory has a `screen_shape`. A step may overwrite it."""
        raise NotImplementedError

    def map_place(self, row: int) -> int | None:
        """Return where the agent is on a report's map: its room, or its cell in a grid world. None without a map."""
        return None

    def grid_state(self, row: int) -> Any:
        """Return what tells a grid world's states apart, as plain numbers and text."""
        return self.map_place(row)

    # The methods below are for environments that cannot save their state, and are restored by replaying their
    # episodes. A replay can take long, so those methods are generators that yield after each step.

    def split_state(self) -> tuple[Arrays, Sequence[ActionLog]]:
        """Return the state without the action logs, and each row's log, which only grows until the episode ends.

        An actor then reports only what the logs have gained in a round. `with_action_logs` joins the two again.
        """
        return self.state(), []

    def restoring(self, state: Arrays) -> Work[dict[int, str]]:
        """Do as `restore` does, pausing after each replayed step. Return the rows that failed, each with the reason."""
        self.restore(state)
        yield
        return {}

    def replaying_episode(self, recording: bytes) -> Iterator[None]:
        """Replay a report's `recording` in row 0, and raise `Irreproducible` if the episode goes differently."""
        raise NotImplementedError


def with_action_logs(state: Arrays, logs: Sequence[ActionLog]) -> Arrays:
    """Join the two halves of `EnvBatch.split_state`."""
    if not any(logs):
        return state
    return state | pack_bytes("action_log", logs)


def action_logs_in(state: Arrays, rows: int) -> list[bytes]:
    """Return each row's action log from a whole state."""
    return unpack_bytes("action_log", state) if "action_logs" in state else [b""] * rows


def pack_bytes(name: str, strings: Sequence[bytes | bytearray]) -> Arrays:
    """Store byte strings of any lengths as two arrays: `NAMEs` has them end to end, and `NAME_ends` where each ends."""
    return {
        f"{name}s": np.frombuffer(b"".join(strings), np.uint8),
        f"{name}_ends": np.cumsum([len(string) for string in strings], dtype=np.int64),
    }


def unpack_bytes(name: str, arrays: Arrays) -> list[bytes]:
    """Undo `pack_bytes`."""
    data = arrays[f"{name}s"]
    edges = [0, *arrays[f"{name}_ends"].tolist()]
    return [data[start:end].tobytes() for start, end in itertools.pairwise(edges)]
