"""A run's progress, worked out from its summary and its recent metrics, whether these are in its folder or in Redis."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, harmonic_mean
from typing import Any, Literal, NamedTuple, Self

from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, read_run
from oppo_dist.store.search import is_search

RECENT_ROUNDS = 50
"""How many of the last rounds give a run's speed and the times of its stages."""
STAGES = {"act": "the env actors", "bonus": "the bonus actor", "learn": "the learner"}
"""The stages of a round: the prefix of each one's columns in the metrics, and its name in messages."""

State = Literal["waiting", "starting", "running", "done", "interrupted", "died", "failed"]


@dataclass(frozen=True)
class StageTimes:
    """The mean times for which one stage, such as the learner, worked and waited in a recent round."""

    busy_seconds: float
    waiting_seconds: float


@dataclass(frozen=True)
class SearchProgress:
    """What a search has found so far."""

    best_score: float | None = None
    """That of its best path, once one has been replayed from a true reset."""
    archive_cells: int = 0
    rooms: int | None = None


def search_progress(figures: Mapping[str, Any]) -> SearchProgress | None:
    """Read a summary, or a round's metrics. Return None unless they are a search's."""
    if "archive_cells" not in figures:
        return None
    score = figures["best_score"]
    has_path = score is not None and not math.isnan(score)
    return SearchProgress(score if has_path else None, figures["archive_cells"], figures.get("rooms"))


class RecentPace(NamedTuple):
    """How fast a run has gone lately."""

    frames_per_second: float | None
    stages: dict[str, StageTimes]


@dataclass(frozen=True)
class Progress:
    """How far a run has come. `oppo-dist status --json` prints these fields. See `docs/guides/studies.md`."""

    state: State
    frames: int
    budget: int
    score: float | None = None
    frames_per_second: float | None = None
    checkpoint_frames: int | None = None
    restarts: int = 0
    recoveries: int = 0
    error: str | None = None
    stages: dict[str, StageTimes] = field(default_factory=dict)
    episodes: int = 0
    score_episodes: int | None = None
    """How many recent episodes `score` rests on, where it weighs the environments equally."""
    pooled_score_episodes: int | None = None
    """How many of the last episodes `score` is the plain mean of, where it is that instead. `--json` leaves it out."""
    is_stalled: bool = False
    """Whether the run belongs to a study, and has been silent for much longer than its rounds take."""
    search: SearchProgress | None = None
    """A search has this, and no `score`."""
    search_frames: int | None = None
    """The frames of the search in whose states the run restarts, if it does. They are not part of `frames`."""

    @classmethod
    def waiting(cls, budget: int) -> Self:
        """Return the progress of a run that has not begun."""
        return cls("waiting", 0, budget)

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def frames_left(self) -> int:
        """The frames still to train. A run that died or failed has to go back to its checkpoint first."""
        kept_frames = (self.checkpoint_frames or 0) if self.state in ("died", "failed") else self.frames
        return max(self.budget - kept_frames, 0)

    @property
    def seconds_left(self) -> float | None:
        if self.is_stalled or not self.frames_per_second:
            return None
        return self.frames_left / self.frames_per_second

    @property
    def slowest_stage(self) -> str | None:
        """The stage that is busy for longest in a round, and for which the others therefore wait."""
        return max(self.stages, key=lambda name: self.stages[name].busy_seconds, default=None)


def read_progress(folder: Folder) -> tuple[Progress, StoredRun]:
    """Return the progress of the run in this folder, and the run. Its tables are checked for damage too."""
    was_locked = folder.is_locked()

    def read(run: StoredRun) -> tuple[Progress, StoredRun]:
        run.table("episodes")  # Reading a table checks it for damage.
        return progress_of_run(run, run.settings["frames"], was_locked, with_metrics=True), run

    return read_run(folder, read)


def read_progress_from_redis(redis_url: str, folder: Folder) -> Progress | None:
    """Return the progress as of the last round, or None if no driver that uses this Redis trains in the folder.

    No file is read, so the folder may be on another machine.
    """
    from oppo_dist.service.lease import live_summary

    summary = live_summary(redis_url, folder)
    if summary is None:
        return None
    rounds = [summary["metrics"]] if summary["metrics"] else []
    return progress_from_summary(summary, summary["budget_frames"], is_live=True, rounds=rounds)


def progress_of_run(run: StoredRun, budget: int, was_locked: bool, with_metrics: bool = False) -> Progress:
    """Return an opened run's progress. Its metrics are read only if it is live, or if `with_metrics`.

    `was_locked` says whether a driver held the folder's lock just before the run was opened.
    """
    summary = run.summary
    # The lock is tested before and after opening, so that a run that ends or starts meanwhile does not seem dead.
    is_live = was_locked or (summary["status"] == "running" and run.folder.is_locked())
    rounds = run.table("metrics")[-RECENT_ROUNDS:].to_pylist() if with_metrics or is_live else []
    progress = progress_from_summary(summary, budget, is_live, rounds)
    if is_search(run) and progress.search is None:  # It has yet to finish a round.
        progress = replace(progress, search=SearchProgress())
    return replace(progress, pooled_score_episodes=run.pooled_score_episodes)


def progress_from_summary(
    summary: Mapping[str, Any], budget: int, is_live: bool, rounds: Sequence[Mapping[str, Any]]
) -> Progress:
    """Return the progress that a summary shows. `rounds` are the last rows of the metrics, and may be empty.

    `is_live` says whether a driver holds the run's folder.
    """
    budget = budget_in_whole_rounds(summary, budget)
    if summary.get("rounds"):
        budget = max(budget, summary["frames"])
    pace = recent_pace(rounds)
    return Progress(
        state=_state(summary, budget, is_live),
        frames=summary.get("frames", 0),
        budget=budget,
        score=summary.get("score"),
        frames_per_second=pace.frames_per_second or summary.get("frames_per_second"),
        checkpoint_frames=summary.get("checkpoint_frames"),
        restarts=summary.get("restarts", 0),
        recoveries=summary.get("recoveries", 0),
        error=summary.get("error"),
        stages=pace.stages,
        episodes=summary.get("episodes", 0),
        score_episodes=summary.get("score_episodes"),
        search=search_progress(summary),
        search_frames=summary.get("search_frames"),
    )


def recent_pace(rounds: Sequence[Mapping[str, Any]]) -> RecentPace:
    """Return the frames per second and the stages' times, averaged over these rows of the metrics.

    Filling a replay is many times quicker than learning, so once updates have begun, the earlier rows are left out.
    """
    if not rounds:
        return RecentPace(None, {})
    rounds_with_updates = [row for row in rounds if row["updates"]]
    rounds = rounds_with_updates or rounds
    stages = {}
    for stage in STAGES:
        if all(row.get(f"{stage}_busy_seconds") is not None for row in rounds):
            stages[stage] = StageTimes(
                busy_seconds=fmean(row[f"{stage}_busy_seconds"] for row in rounds),
                waiting_seconds=fmean(row[f"{stage}_waiting_seconds"] for row in rounds),
            )
    return RecentPace(harmonic_mean([row["frames_per_second"] for row in rounds]), stages)


def budget_in_whole_rounds(summary: Mapping[str, Any], budget: int) -> int:
    """Round the budget up to a whole round, as the run does."""
    frames = summary.get("frames", 0)
    frames_per_round = frames // summary["rounds"] if summary.get("rounds") else 0
    if not frames_per_round:
        return budget
    rounds = (budget + frames_per_round - 1) // frames_per_round
    return rounds * frames_per_round


def _state(summary: Mapping[str, Any], budget: int, is_live: bool) -> State:
    status = summary.get("status", "running")
    frames = summary.get("frames", 0)
    if status == "done" and frames >= budget:
        return "done"
    if is_live:
        return "running" if status == "running" and frames else "starting"
    if status == "running":  # The driver is gone, and has not recorded why.
        return "died"
    if status == "done":  # The budget has grown since.
        return "interrupted"
    return status
