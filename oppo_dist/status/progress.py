"""A run's progress, from its folder or from a summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, harmonic_mean
from typing import Any, Literal

from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder
from oppo_dist.store.run_files import read_settings, read_summary
from oppo_dist.store.tables import read_table

RECENT_ROUNDS = 50
READERS = 16
"""Threads that read a study's runs, for the sake of buckets."""
STAGES = {"act": "the env actors", "bonus": "the bonus actor", "learn": "the learner"}

State = Literal["waiting", "starting", "running", "done", "interrupted", "died", "failed"]


@dataclass(frozen=True)
class Stage:
    """The mean of a recent round."""

    busy_seconds: float
    waiting_seconds: float


@dataclass(frozen=True)
class Progress:
    state: State
    frames: int
    budget: int
    score: float | None = None
    frames_per_second: float | None = None
    checkpoint_frames: int | None = None
    restarts: int = 0
    recoveries: int = 0
    error: str | None = None
    stages: dict[str, Stage] = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def frames_left(self) -> int:
        """A run whose process is gone goes back to its checkpoint."""
        kept = (self.checkpoint_frames or 0) if self.state in ("died", "failed") else self.frames
        return max(self.budget - kept, 0)

    @property
    def seconds_left(self) -> float | None:
        return self.frames_left / self.frames_per_second if self.frames_per_second else None

    @property
    def slowest_stage(self) -> str | None:
        """The one that the others wait for."""
        return max(self.stages, key=lambda name: self.stages[name].busy_seconds, default=None)


def read_progress(folder: Folder, budget: int | None = None) -> Progress:
    """A study gives the `budget`, and gets a damaged run as a failed one. It reads the metrics of live runs alone."""
    if budget is None:
        return _read(folder, read_settings(folder)["frames"], with_metrics=True)
    try:
        return _read(folder, budget, with_metrics=False)
    except InputError as error:
        return Progress("failed", 0, budget, error=str(error))


def read_live_progress(redis_url: str, folder: Folder) -> Progress | None:
    """As of the last round, without touching the folder. None unless a driver is training it through this Redis."""
    from oppo_dist.live import live_summary  # Loads the Redis client.

    if (summary := live_summary(redis_url, folder)) is None:
        return None
    return progress_of(summary, summary["budget_frames"], True, [summary["metrics"]] if summary["metrics"] else [])


def progress_of(
    summary: Mapping[str, Any], budget: int, is_live: bool, rounds: Sequence[Mapping[str, Any]]
) -> Progress:
    state, frames = summary.get("status", "running"), summary.get("frames", 0)
    if state == "done" and frames < budget:  # The budget has grown since.
        state = "interrupted"
    if is_live and state != "done":
        state = "running" if state == "running" and frames else "starting"
    elif state == "running":
        state = "died"
    names = "score", "frames_per_second", "checkpoint_frames", "restarts", "recoveries", "error"
    progress = Progress(state, frames, budget, **{name: summary[name] for name in names if name in summary})
    rate, stages = pace(rounds)
    return replace(progress, frames_per_second=rate or progress.frames_per_second, stages=stages)


def pace(rounds: Sequence[Mapping[str, Any]]) -> tuple[float | None, dict[str, Stage]]:
    """The frames per second and the stages' times over some rows of metrics.

    Rainbow is many times quicker before its updates begin, so once they have, the rows from before are left out.
    """
    if not rounds:
        return None, {}
    rounds = [row for row in rounds if row["updates"]] or rounds
    stages = {
        name: Stage(*(fmean(row[f"{name}_{part}_seconds"] for row in rounds) for part in ("busy", "waiting")))
        for name in STAGES
        if all(row.get(f"{name}_busy_seconds") is not None for row in rounds)
    }
    return harmonic_mean([row["frames_per_second"] for row in rounds]), stages


def _read(folder: Folder, budget: int, with_metrics: bool) -> Progress:
    # A run that ends between the two looks must not seem to have died, nor one that starts.
    was_locked, summary = folder.is_locked(), read_summary(folder)
    is_live = was_locked or (summary.get("status", "running") == "running" and folder.is_locked())
    rounds = []
    if with_metrics or is_live:
        times = [f"{name}_{part}_seconds" for name in STAGES for part in ("busy", "waiting")]
        table = read_table(folder, "metrics", columns=["frames_per_second", "updates", *times])
        rounds = table[-RECENT_ROUNDS:].to_pylist()
    return progress_of(summary, budget, is_live, rounds)
