"""A run in progress: the round loop joined to its folder, stepped by whoever holds it."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

from oppo_actors.arrays import Arrays
from oppo_dist.config.config import Config
from oppo_dist.plan import make_plan, run_folder
from oppo_dist.round_loop import RoundLoop
from oppo_dist.runtimes.base import open_runtime
from oppo_dist.store.checkpoints import Checkpoints
from oppo_dist.store.recorder import Recorder
from oppo_dist.workers import Job

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RoundResult:
    """What a callback gets after each round. Public."""

    frames: int
    steps: int
    updates: int
    episodes: int
    score: float
    """The mean raw score of the last 100 training episodes, or NaN before the first."""
    metrics: Mapping[str, float]
    """The round's row of the metrics table."""
    new_episodes: list[dict[str, Any]]
    """The round's rows of the episode table."""


class Training:
    """A context manager. Constructing it checks the input and locks the folder, and `start` begins the work."""

    def __init__(self, config: Config, out: str | os.PathLike[str] | None = None) -> None:
        folder = run_folder(config.resolved, out)
        if not folder.exists(""):
            make_plan(config.resolved, folder)  # Refused input must not leave an empty folder behind.
        with ExitStack() as stack:
            stack.enter_context(folder.locked())
            self.plan = make_plan(config.resolved, folder)
            self._cleanup = stack.pop_all()
        self._recorder: Recorder | None = None
        self._loop: RoundLoop | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close(error)

    @property
    def rounds(self) -> int:
        return self._recorder.totals.rounds if self._recorder else self.plan.rounds_done

    @property
    def finished(self) -> bool:
        return self.rounds >= self.plan.rounds

    @property
    def saved_frames(self) -> int:
        checkpoint = self._recorder.checkpoint if self._recorder else self.plan.checkpoint
        return checkpoint.totals.frames if checkpoint else 0

    def start(self) -> Iterator[int]:
        """Start the workers. Yields the warm-up's steps per environment as it goes; run it to its end before `step`."""
        plan, config = self.plan, self.plan.config
        if self.finished and plan.summary.get("status") == "done" and plan.summary["frames"] == self.saved_frames:
            return
        for change in plan.new_changes:
            log.warning("%(what)s was %(from)s and is now %(to)s, so rounding may differ from here on", change)
        self._recorder = Recorder(plan)
        self._cleanup.callback(self._recorder.close)
        if self.finished:
            return

        runtime = open_runtime(plan.setup.runtime)
        self._cleanup.callback(runtime.close)
        loop = RoundLoop(Job(config.experiment, config.envs, config.bonus_source, plan.setup), runtime, plan.restarts)
        if plan.checkpoint is None:
            if config.experiment.bonus.warmup_steps:
                yield 0
            yield from loop.warm_up()
            loop.begin()
        else:
            checkpoints = Checkpoints(plan.folder)
            loop.restore(checkpoints.snapshot(plan.checkpoint), checkpoints.replay(plan.checkpoint))
        self._loop, self._clock = loop, time.perf_counter()

    def step(self, *, may_save_next: bool = False) -> RoundResult:
        """Run one round, and save a checkpoint if one is due. `may_save_next` makes sure that `can_save` afterwards."""
        assert self._loop is not None and self._recorder is not None
        is_last, is_due = self.rounds + 1 >= self.plan.rounds, self.plan.checkpoint_follows(self.rounds + 1)
        round_ = self._loop.step(play_ahead=not is_last, score_ahead=not (is_due or may_save_next))

        started, self._clock = self._clock, time.perf_counter()
        row, episodes = self._recorder.record(round_, self._clock - started)
        if is_due:
            self.save()
        totals = self._recorder.totals
        return RoundResult(totals.frames, totals.steps, totals.updates, totals.episodes, totals.score, row, episodes)

    @property
    def can_save(self) -> bool:
        return self._loop is None or self._loop.can_snapshot

    def save(self) -> None:
        """Save a checkpoint, unless the newest one is of this very round."""
        if self._loop and self._recorder and self._recorder.totals.frames > self.saved_frames:
            self._recorder.save(*self._loop.snapshot())

    def weights(self) -> Arrays:
        assert self._loop is not None
        return self._loop.weights()

    def close(self, error: BaseException | None = None) -> None:
        """Record how the run ended, and end its processes. It saves no checkpoint."""
        with self._cleanup:
            if self._recorder is None:
                return
            if isinstance(error, Exception):
                with suppress(OSError):  # The error may be a full disk, and must not be hidden by a second one.
                    self._recorder.flush("failed", str(error) or type(error).__name__)
            else:
                is_done = self.finished and self.saved_frames == self._recorder.totals.frames
                self._recorder.flush("done" if is_done else "interrupted")
