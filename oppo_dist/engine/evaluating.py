"""The driver's side of `eval_every`. A worker of their own plays the evaluations in turn, while training goes on."""

import logging
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from oppo_actors.arrays import Arrays
from oppo_actors.slices import SLICE_SECONDS
from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.actor_pool import MAX_LOSSES, START_SECONDS
from oppo_dist.engine.workers.evaluator import EvaluationRows, EvaluationWorker
from oppo_dist.engine.workers.job import Job
from oppo_dist.errors import RunFailed, WorkerLost
from oppo_dist.interrupts import unpaused_seconds
from oppo_dist.runtimes.base import Future, Runtime, Worker, WorkerNeeds

MAX_PENDING = 16
"""Training waits while more evaluations than this are unplayed, since every checkpoint holds the weights for each."""
MAX_QUEUED_SLICES = 240
"""The worker plays one slice of time for each call. At most this many calls wait in its queue."""

log = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    """A finished evaluation of the weights that the run had at `frames`."""

    frames: int
    rows: EvaluationRows

    def rows_by_table(self) -> dict[str, EvaluationRows]:
        """Return the rows as they are stored: those of the run's own task, and those of `eval_envs` apart."""
        rows = [{"frames": self.frames} | row for row in self.rows]
        return {
            "evaluations": [row for row in rows if "task" not in row],
            "held_out": [row for row in rows if "task" in row],
        }


class Evaluator:
    """Has the pending evaluations played. A worker that dies or falls silent is replaced, and its evaluation redone.

    The worker is started for the first evaluation, and reserves no core.
    """

    def __init__(self, job: Job, config: Resolved, runtime: Runtime, on_loss: Callable[[str], None]) -> None:
        self.pending: dict[int, Arrays] = {}
        """The weights of each evaluation that has yet to be played, by its frames. The oldest is played first."""
        self._job = job
        self._settings = config.placement
        self._held_out = config.held_out
        self._runtime = runtime
        self._on_loss = on_loss
        self._worker: Worker[EvaluationWorker] | None = None
        self._calls: deque[Future[EvaluationRows | None]] = deque()  # Those not yet answered, oldest first.
        self._is_playing = False
        self._workers_lost = 0  # While playing the oldest evaluation.
        self._deadline = math.inf  # When the worker must have answered its next call.
        self._polled_at = unpaused_seconds()

    def poll(self, seconds: float = 0.0) -> Evaluation | None:
        """Return the oldest evaluation if it is over. Wait up to `seconds` for news, and keep the worker busy."""
        seconds_away = 0.0 if seconds else unpaused_seconds() - self._polled_at
        self._polled_at = unpaused_seconds()
        try:
            rows = self._collect_answers(seconds)
        except WorkerLost as loss:
            self._discard_worker(str(loss))
        else:
            if rows is not None:
                frames = min(self.pending)
                del self.pending[frames]
                return Evaluation(frames, rows)
        if self.pending:
            # The worker gets enough slices to stay busy if the driver is away for twice as long as last time.
            self._queue_slices(min(2 + int(2 * seconds_away / SLICE_SECONDS), MAX_QUEUED_SLICES))
        return None

    def _collect_answers(self, seconds: float) -> EvaluationRows | None:
        """Return the evaluation's rows if they have come. Raise `WorkerLost` if the worker is dead or overdue."""
        if not self._calls:
            return None
        timeout = self._settings.actor_timeout_seconds
        done = self._runtime.wait(self._calls, seconds)
        while self._calls and self._calls[0] in done:
            rows = self._runtime.result(self._calls.popleft())
            self._deadline = unpaused_seconds() + timeout
            if rows is not None:
                self._calls.clear()
                self._is_playing = False
                self._workers_lost = 0
                return rows
        if unpaused_seconds() > self._deadline:
            raise WorkerLost(f"the evaluator was silent for actor_timeout_seconds ({timeout:g})")
        return None

    def _queue_slices(self, slices: int) -> None:
        """Fill the worker's queue up to `slices` calls, having started it and the oldest evaluation if need be."""
        settings = self._settings
        if not self._calls:
            self._deadline = unpaused_seconds() + (settings.actor_timeout_seconds if self._worker else START_SECONDS)
        if self._worker is None:
            arguments = self._job, self._held_out, settings.eval_episodes, settings.eval_greedy
            self._worker = self._runtime.spawn("evaluator", WorkerNeeds(), EvaluationWorker, *arguments)
        if not self._is_playing:
            weights = self.pending[min(self.pending)]
            self._calls.append(self._runtime.submit(self._worker, EvaluationWorker.begin, weights))
            self._is_playing = True
        while len(self._calls) < slices:
            self._calls.append(self._runtime.submit(self._worker, EvaluationWorker.advance))

    def _discard_worker(self, cause: str) -> None:
        assert self._worker is not None
        self._runtime.end(self._worker)
        self._worker = None
        self._calls.clear()
        self._is_playing = False
        self._workers_lost += 1
        frames = min(self.pending)
        if self._workers_lost >= MAX_LOSSES:
            raise RunFailed(
                f"the evaluation at {frames:,} frames lost its worker {MAX_LOSSES} times; at last, "
                f"{cause.rstrip('.')}. Without eval_every, the run goes on from its checkpoint and skips it"
            )
        log.warning("%s; the evaluation at %s frames begins again", cause.rstrip("."), f"{frames:,}")
        self._on_loss(cause)
