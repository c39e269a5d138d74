"""Starting, replacing and ending a run's workers.

An attempt is the life of one set of workers. When anything but an env actor or the evaluator is lost, all of them are
ended, and a new attempt begins at the last checkpoint.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from oppo_dist.engine.actor_pool import ActorPool
from oppo_dist.engine.checkpointing import load_inherited_state, restore_state
from oppo_dist.engine.evaluating import Evaluator
from oppo_dist.engine.launch import Launch
from oppo_dist.engine.locking import FolderLock
from oppo_dist.engine.recorder import Recorder
from oppo_dist.engine.round_loop import RoundLoop
from oppo_dist.engine.stages import Stages, spawn_learners
from oppo_dist.engine.workers.job import Job
from oppo_dist.errors import Lost, RunFailed
from oppo_dist.interrupts import POLL_SECONDS, Reminder
from oppo_dist.runtimes.base import Runtime
from oppo_dist.service.base import RolloutService, ServiceLimits
from oppo_dist.service.on_redis import RedisService
from oppo_dist.service.redis_link import RedisLink
from oppo_dist.store.checkpoints import Checkpoint, Checkpoints
from oppo_dist.store.migrations.run_states import read_run_state

MAX_FAILURES = 5  # The run fails after this many attempts in a row that get no further than an earlier one.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    """The driver's side of one set of workers."""

    loop: RoundLoop
    evaluator: Evaluator


class Recovery:
    """Owns a run's workers. Call `start_workers`; after any call to them raises `Lost`, `roll_back` and start again."""

    def __init__(self, launch: Launch, runtime: Runtime, lock: FolderLock, recorder: Recorder) -> None:
        self._launch = launch
        self._runtime = runtime
        self._lock = lock
        self._recorder = recorder
        states = launch.plan.restart_states
        self._job = Job.of(launch.plan.config, launch.placement, None if states is None else states.points)
        experiment = self._job.experiment
        # Half of an actor's time, so that an actor that waits for a silent service reports it, and is not blamed.
        service_timeout = launch.placement.actor_timeout_seconds / 2
        self._limits = ServiceLimits(experiment.num_groups, experiment.policy_lag + 1, service_timeout)
        self._attempt: Attempt | None = None  # None while no workers are up.
        self._attempts_begun = 0
        self._most_rounds = -1  # The most rounds that the run had finished when an attempt failed.
        self._failures_in_a_row = 0

    @property
    def attempt(self) -> Attempt:
        assert self._attempt is not None, "no workers are up"
        return self._attempt

    def start_workers(self, on_warm_up: Callable[[int], None]) -> None:
        """Start workers at the last checkpoint, or at the run's beginning, and again if one is lost meanwhile."""
        while self._attempt is None:
            try:
                self._attempt = self._begin_attempt(on_warm_up)
            except Lost as loss:
                self.roll_back(loss)

    def roll_back(self, loss: Lost) -> None:
        """End the workers, and take the folder back to the last checkpoint. Raise `RunFailed` if a retry is futile."""
        self._attempt = None
        log.warning("%s; going back to %s frames", str(loss).rstrip("."), f"{self._recorder.saved_frames:,}")
        self._runtime.end_all()
        self._count_failure(loss)
        if self._lock.redis is not None:
            self._wait_for_redis(self._lock.redis)
        self._recorder.roll_back(str(loss))

    def close(self) -> None:
        """End the workers, and leave no round in Redis. What cannot be deleted now expires by itself."""
        self._attempt = None  # Inline it holds the workers themselves, whose memory must be freed now.
        if not self._lock.is_taken_over():  # Otherwise the rounds in Redis are another driver's.
            self._runtime.end_all()
            self._clear_redis()

    def _begin_attempt(self, on_warm_up: Callable[[int], None]) -> Attempt:
        evaluator = Evaluator(self._job, self._launch.plan.config, self._runtime, self._recorder.record_loss)
        attempt = Attempt(self._spawn_workers(), evaluator)
        checkpoint = self._recorder.checkpoint
        if checkpoint is None:
            self._begin_run(attempt.loop, on_warm_up)
        else:
            self._resume(attempt, checkpoint)
        return attempt

    def _spawn_workers(self) -> RoundLoop:
        self._clear_redis()
        self._runtime.restart_if_lost()
        self._attempts_begun += 1
        service = self._open_service()
        learners = spawn_learners(self._job, self._runtime, service)
        actors = ActorPool(
            self._job, self._runtime, service, self._recorder.record_loss, balances=self._launch.balances_actors
        )
        stages = Stages(self._job, self._runtime, service, learners)
        return RoundLoop(self._job, service, actors, stages, self._attempts_begun)

    def _open_service(self) -> RolloutService:
        if self._lock.redis is None:
            return self._runtime.service(self._limits)
        return RedisService(self._lock.redis, self._limits)

    def _begin_run(self, loop: RoundLoop, on_warm_up: Callable[[int], None]) -> None:
        inheritance = self._launch.plan.inheritance
        if inheritance is not None:
            load_inherited_state(loop, inheritance.arrays)
        inherits_bonus = inheritance is not None and inheritance.has_bonus
        if self._job.experiment.bonus.warmup_steps and not inherits_bonus:
            loop.warm_up(on_warm_up)
        loop.begin()

    def _resume(self, attempt: Attempt, checkpoint: Checkpoint) -> None:
        plan = self._launch.plan
        checkpoints = Checkpoints(plan.folder)
        state = read_run_state(checkpoints, checkpoint, plan.config.envs.kind)
        restore_state(attempt.loop, state, checkpoints.replay(checkpoint))
        for frames in self._recorder.pending_evaluations:
            attempt.evaluator.pending[frames] = state.weights[frames // plan.frames_per_round]

    def _count_failure(self, loss: Lost) -> None:
        rounds = self._recorder.totals.rounds
        if rounds > self._most_rounds:
            self._most_rounds = rounds
            self._failures_in_a_row = 0
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= MAX_FAILURES:
            raise RunFailed(f"{MAX_FAILURES} attempts in a row got no further; at last, {loss}") from loss.__cause__

    def _clear_redis(self) -> None:
        if self._lock.redis is not None:
            with suppress(Lost):
                RedisService(self._lock.redis, self._limits).clear()

    def _wait_for_redis(self, link: RedisLink) -> None:
        timeout = self._job.placement.learner_timeout_seconds
        deadline = time.monotonic() + timeout
        reminder = Reminder(f"{link} to come back")
        while True:
            try:
                with link.client(self._limits.timeout_seconds) as client:
                    client.ping()
                return
            except Lost as loss:
                if time.monotonic() > deadline:
                    raise RunFailed(f"{loss} It stayed away for learner_timeout_seconds ({timeout:g})") from None
            reminder.tick()
            time.sleep(POLL_SECONDS)
