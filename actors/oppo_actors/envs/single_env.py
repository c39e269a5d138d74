"""`Env`, the interface of an environment that is written for one agent. `env_loop.py` makes a batch of several."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oppo_actors.envs.info_values import InfoValues
from oppo_actors.envs.measures import MeasureValue
from oppo_actors.envs.pictures import picture_of_frame
from oppo_actors.levels import ALL_SEEDS

Step = tuple[np.ndarray, float, bool, bool]
"""The frame, the raw reward, terminated and truncated. The environment's next call may overwrite the frame."""


class Env(ABC):
    """One environment. It owns no random generator, and draws only from the one that it is handed."""

    info_keys: Sequence[str] = ()
    """The keys that the setting `log_info` names. The factory sets them before the first reset."""
    levels: Sequence[int] = ALL_SEEDS
    """The seeds from which an episode may begin, if the environment takes one. The factory sets them too."""
    is_spot_checked = False
    """Whether a run replays some of its episodes on a fresh copy, with `replaying_episode`."""

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> np.ndarray:
        """Begin an episode, and return its first frame."""

    @abstractmethod
    def step(self, action: Any, rng: np.random.Generator) -> Step: ...

    @abstractmethod
    def snapshot(self) -> bytes:
        """Return all that `restore` needs."""

    @abstractmethod
    def restore(self, snapshot: bytes) -> None:
        """Continue exactly as the environment that gave the snapshot would."""

    def split_snapshot(self) -> tuple[bytes, bytes | bytearray]:
        """Return the snapshot in two pieces: a head, and the log of actions of an environment that restores by replay.

        Until the next reset the log only grows at its end, so an actor need send only its new actions.
        """
        return self.snapshot(), b""

    def restoring(self, snapshot: bytes) -> Iterator[None]:
        """Do as `restore` does. An environment that replays its episode yields after each step."""
        self.restore(snapshot)
        yield

    def replaying_episode(self, snapshot: bytes) -> Iterator[None]:
        """Replay an episode from a snapshot at its end, and raise `Irreproducible` if it goes differently."""
        raise NotImplementedError

    def layout_of(self, level: int) -> bytes:
        """Return a digest of the world that a level generates, or no bytes if that is unknown. It may reset."""
        return b""

    def places(self) -> dict[str, int]:
        """Return where the agent is now: an id for each `Place` that the family declares."""
        return {}

    def action_mask(self) -> np.ndarray | None:
        """Return which actions are legal now, or None without masks. No later call may change the array."""
        return None

    def final_measures(self) -> dict[str, MeasureValue]:
        """Return the ended episode's value for each `FinalNumber` and `FinalIds` that the family declares."""
        return {}

    def info_values(self) -> InfoValues:
        """Return the last value that this episode's `info` had for each of `info_keys`. Only Gymnasium has one."""
        return {}

    def last_info(self) -> Mapping[str, Any]:
        """Return what a bonus may be told of the present state, such as the position. The agent never sees it."""
        return {}

    def picture(self, frame: np.ndarray) -> np.ndarray:
        """Return an RGB picture with square pixels for a video, given the frame that the agent has just seen."""
        return picture_of_frame(frame)

    # The methods below are for a search. `EnvBatch` describes them.

    def quick_snapshot(self) -> bytes:
        return self.snapshot()

    def quick_restore(self, snapshot: bytes) -> None:
        self.restore(snapshot)

    def skip_frames(self) -> None:  # noqa: B027
        pass

    def current_frame(self, frame: np.ndarray) -> np.ndarray:
        return frame

    def screen(self) -> np.ndarray:
        raise NotImplementedError

    def map_place(self) -> int | None:
        return None

    def grid_state(self) -> Any:
        return self.map_place()

    def close(self) -> None:  # noqa: B027
        """Release the environment's resources. Only a Gymnasium environment has any."""
