"""The serial stages, the learners and the bonus actor, as the round loop calls them: each call has a deadline."""

from collections.abc import Callable, Sequence
from typing import Any

from oppo_dist.errors import Lost
from oppo_dist.runtimes.base import Future, Needs, Runtime, T, Worker
from oppo_dist.service.base import RolloutService
from oppo_dist.waiting import POLL_SECONDS, Reminder
from oppo_dist.workers import BonusWorker, Job, LearnerWorker

BONUS_GPU_SHARE = 0.25


class Stages:
    """They reserve no cores: they run while the actors wait, or on cores that were left to them."""

    def __init__(self, job: Job, runtime: Runtime, service: RolloutService) -> None:
        self._runtime, self._setup = runtime, job.setup
        is_online = job.experiment.bonus.online
        bonus_gpus = BONUS_GPU_SHARE if is_online and job.setup.bonus_device == "cuda" else 0
        self.learners: list[Worker[LearnerWorker]] = []
        for rank in range(job.setup.learners):
            gpus = 1 - bonus_gpus * (rank == 0) if job.setup.device == "cuda" else 0
            name = "learner" if job.setup.learners == 1 else f"learner {rank}"
            needs = Needs(gpus=gpus, second_thread=job.setup.overlap and rank == 0)
            self.learners.append(runtime.spawn(name, needs, LearnerWorker, job, service, rank))
        self.bonus: Worker[BonusWorker] | None = None
        if is_online:
            self.bonus = runtime.spawn("bonus actor", Needs(gpus=bonus_gpus), BonusWorker, job, service)

    def assemble(self) -> None:
        """Wait until all are up, and join the learners to each other."""
        runtime = self._runtime
        hosts = [runtime.host(worker) for worker in (*self.learners, self.bonus) if worker]
        for host in hosts if self._setup.cluster else ():
            reminder = Reminder(f"the {host.owner} to start, on a node with room for it")
            while not runtime.wait([host], POLL_SECONDS):
                reminder.tick()
        addresses = self.results(hosts)
        point = None
        if len(self.learners) > 1:
            point = self.result(runtime.submit(self.learners[0], LearnerWorker.meeting_point, addresses[0]))
        self.results(
            [
                runtime.submit(each, LearnerWorker.join, point, addresses[rank])
                for rank, each in enumerate(self.learners)
            ]
        )

    def to_learners(self, method: Callable[..., T], *args: Any) -> list[Future[T]]:
        return [self._runtime.submit(learner, method, *args) for learner in self.learners]

    def to_first_learner(self, method: Callable[..., T], *args: Any) -> Future[T]:
        return self._runtime.submit(self.learners[0], method, *args)

    def to_bonus(self, method: Callable[..., T], *args: Any) -> Future[T]:
        assert self.bonus is not None
        return self._runtime.submit(self.bonus, method, *args)

    def result(self, future: Future[T]) -> T:
        return self.results([future])[0]

    def results(self, futures: Sequence[Future[T]]) -> list[T]:
        """The first failure raises at once: the other learners may be waiting for the one that failed."""
        values: dict[Future[T], T] = {}
        while pending := [future for future in futures if future not in values]:
            values |= {future: self._runtime.result(future) for future in self.wait(pending)}
        return [values[future] for future in futures]

    def wait(self, futures: Sequence[Future[T]]) -> list[Future[T]]:
        """Until one is done, without fetching it."""
        timeout = self._setup.learner_timeout_seconds
        waited = 0.0  # Not read from a clock, which would count the time for which the driver was paused.
        while not (done := self._runtime.wait(futures, POLL_SECONDS)):
            if (waited := waited + POLL_SECONDS) > timeout:
                names = " and the ".join(dict.fromkeys(future.owner for future in futures))
                raise Lost(f"the {names} gave no answer for learner_timeout_seconds ({timeout:g})")
        return done
