"""This is the interface of an experiment tracker. Each module that `TRACKERS` names has a subclass, `Run`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from oppo_actors.fields import Flat

PROJECT = "oppo-dist"
TRACKERS = {"wandb": "oppo_dist.loggers.to_wandb", "mlflow": "oppo_dist.loggers.to_mlflow"}
"""Each key is a value of `loggers`, and the name of a package and of its extra."""

Row = dict[str, float]


@dataclass(frozen=True)
class RunFacts:
    id: str  # It is the same at every start of the run, and differs for a run that is trained anew.
    name: str
    group: str | None  # The name of its study.
    folder: str
    settings: Flat
    saved_frames: int
    status: str


class TrackerRun(ABC):
    """Building one finds the run in the tracker, or creates it. Any call may raise if the tracker is out of reach."""

    frames: int
    """When it was built, the tracker had the rows up to these frames."""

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
