"""The serial stages, the learners and the bonus actor, as the round loop calls them: each call has a deadline."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from oppo_dist.engine.workers import BonusWorker, Job, LearnerWorker
from oppo_dist.errors import Lost, RendezvousFailed, RunFailed
from oppo_dist.interrupts import POLL_SECONDS, Reminder
from oppo_dist.resources.estimates import BONUS_GPU_SHARE
from oppo_dist.resources.placement import ResolvedPlacement
from oppo_dist.runtimes.base import Future, Runtime, T, Worker, WorkerNeeds
from oppo_dist.service.base import RolloutService

PING_SECONDS = 5


def gpu_holders(placement: ResolvedPlacement) -> list[tuple[str, WorkerNeeds, type]]:
    """Return the name, the needs and the class of each worker that reserves a GPU."""
    if placement.device == "cuda":
        return [_learner(placement, rank) for rank in range(placement.learners)]
    return [("bonus actor", WorkerNeeds(gpus=BONUS_GPU_SHARE), BonusWorker)] if placement.bonus_device == "cuda" else []


def _learner(placement: ResolvedPlacement, rank: int) -> tuple[str, WorkerNeeds, type]:
    needs = WorkerNeeds(gpus=int(placement.device == "cuda"), second_thread=placement.overlap and rank == 0)
    return "learner" if placement.learners == 1 else f"learner {rank}", needs, LearnerWorker


class Stages:
    """The learners and the bonus actor reserve no cores: they run while the actors wait, or on cores left to them."""

    def __init__(self, job: Job, runtime: Runtime, service: RolloutService) -> None:
        self._job, self.runtime, self._service, self._placement = job, runtime, service, job.placement
        self.learners: list[Worker[LearnerWorker]] = [
            runtime.spawn(*_learner(job.placement, rank), job, service, rank) for rank in range(job.placement.learners)
        ]
        self.bonus: Worker[BonusWorker] | None = None
        self._shares_gpu = job.placement.device == job.placement.bonus_device == "cuda"
        if job.experiment.bonus.online and not self._shares_gpu:
            self._spawn_bonus(WorkerNeeds(gpus=BONUS_GPU_SHARE if job.placement.bonus_device == "cuda" else 0))

    def assemble(self) -> None:
        """Wait until all are up, and join the learners to each other."""
        addresses = self._addresses(self.learners)
        if self._shares_gpu:  # Left to Ray, its share could land on another GPU, which a learner would then wait for.
            self._spawn_bonus(WorkerNeeds(beside=self.learners[0]))
        self._addresses([self.bonus] if self.bonus else [])
        submit, point = self.runtime.submit, None
        if len(self.learners) > 1:
            point = self.result(submit(self.learners[0], LearnerWorker.open_rendezvous, addresses[0]))
        joins = [submit(each, LearnerWorker.join, point, addresses[rank]) for rank, each in enumerate(self.learners)]
        try:
            self.results(joins)
        except RendezvousFailed as error:
            self._check_alive()
            raise RunFailed(str(error)) from None  # All are alive, so another attempt would fail in the same way.

    def _spawn_bonus(self, needs: WorkerNeeds) -> None:
        self.bonus = self.runtime.spawn("bonus actor", needs, BonusWorker, self._job, self._service)

    def _addresses(self, workers: Sequence[Worker[Any]]) -> list[str]:
        hosts = [self.runtime.host(worker) for worker in workers]
        for host in hosts if self._placement.cluster else ():
            reminder = Reminder(f"the {host.owner} to start, on a node with room for it")
            while not self.runtime.wait([host], POLL_SECONDS):
                reminder.tick()
        return self.results(hosts)

    def _check_alive(self) -> None:
        """Raise `WorkerLost` if a learner has died."""
        for learner in self.learners:
            answer = self.runtime.host(learner)
            with suppress(RendezvousFailed):
                if self.runtime.wait([answer], PING_SECONDS):
                    self.runtime.result(answer)

    def to_learners(self, method: Callable[..., T], *args: Any) -> list[Future[T]]:
        return [self.runtime.submit(learner, method, *args) for learner in self.learners]

    def to_first_learner(self, method: Callable[..., T], *args: Any) -> Future[T]:
        return self.runtime.submit(self.learners[0], method, *args)

    def to_bonus(self, method: Callable[..., T], *args: Any) -> Future[T]:
        assert self.bonus is not None
        return self.runtime.submit(self.bonus, method, *args)

    def result(self, future: Future[T]) -> T:
        return self.results([future])[0]

    def results(self, futures: Sequence[Future[T]]) -> list[T]:
        """Return all the results. The first failure raises at once, as other learners may be waiting for that one."""
        values: dict[Future[T], T] = {}
        while pending := [future for future in futures if future not in values]:
            values |= {future: self.runtime.result(future) for future in self.wait(pending)}
        return [values[future] for future in futures]

    def wait(self, futures: Sequence[Future[T]]) -> list[Future[T]]:
        """Wait until at least one of the futures is done, and return those that are, without fetching their values."""
        timeout = self._placement.learner_timeout_seconds
        waited = 0.0  # Not read from a clock, which would count the time for which the driver was paused.
        while not (done := self.runtime.wait(futures, POLL_SECONDS)):
            if (waited := waited + POLL_SECONDS) > timeout:
                names = " and the ".join(dict.fromkeys(future.owner for future in futures))
                raise Lost(f"the {names} gave no answer for learner_timeout_seconds ({timeout:g})")
        return done
