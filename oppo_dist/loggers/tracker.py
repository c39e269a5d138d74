"""The interface of an experiment tracker. Each module that `TRACKERS` names has a subclass, `Run`."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from oppo_actors.fields import Flat

PROJECT = "oppo-dist"
TRACKERS = {"wandb": "oppo_dist.loggers.to_wandb", "mlflow": "oppo_dist.loggers.to_mlflow"}
"""Each key is a value of `loggers`, and the name of a package and of its extra."""

Row = dict[str, float]


class Message(NamedTuple):
    """What a follower tells its driver. A failure may pass by itself, and a refusal will not."""

    kind: Literal["progress", "note", "failure", "refusal"]
    text: str = ""


@dataclass(frozen=True)
class RunFacts:
    id: str  # It is the same at every start of the run, and differs for a run that is trained anew.
    name: str
    group: str | None  # The name of its study.
    folder: str
    settings: Flat  # Like the name and the folder, they have been through `config.privacy`.
    saved_frames: int
    status: str


class Refused(Exception):
    """The tracker will not take the run until the user acts. The message says how."""


class TrackerRun(ABC):
    """Building one finds the run in the tracker, or creates it. Any call may raise if the tracker is out of reach."""

    frames: int
    """When it was built, the tracker had the rows up to these frames."""
    note: str | None = None
    """What the user should know about where the run went, such as to a new name."""

    @abstractmethod
    def __init__(self, run: RunFacts) -> None: ...

    @classmethod
    @abstractmethod
    def check(cls) -> None:
        """Raise if the tracker cannot be reached."""

    @abstractmethod
    def send(self, rows: list[Row], seconds: list[float]) -> None:
        """Add rows of the metrics table, with their `frames` as the step. `seconds` is the training time up to each."""

    @abstractmethod
    def end(self, status: str) -> None:
        """Close the run, with a status of `summary.json`."""

    @abstractmethod
    def abandon(self) -> None:
        """Let go of the run after a failure, so that it can be opened again."""


def numbered(name: str) -> Iterator[str]:
    """Yield `NAME`, `NAME-2`, `NAME-3` and so on. Trackers do not free the name of what was deleted."""
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))
