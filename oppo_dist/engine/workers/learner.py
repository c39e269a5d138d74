"""A learner's worker: it reads each round from the rollout service, and trains on it or merges it into an archive."""

import gc
import weakref
import zlib

from oppo_actors.arrays import Arrays
from oppo_actors.devices import keep_freed_memory
from oppo_dist.engine import rendezvous
from oppo_dist.engine.workers.job import Job
from oppo_dist.engine.workers.timing import Timing, WorkTimer
from oppo_dist.errors import RunFailed
from oppo_dist.resources import gpus
from oppo_dist.resources.archives import check_archive_fits
from oppo_dist.resources.crowding import CrowdingWatch
from oppo_dist.resources.estimates import check_replay_fits
from oppo_dist.service.base import RolloutService, RoundKey
from oppo_dist.store.checkpoints import ReplayDelta
from oppo_learners.experiment import algorithm_of
from oppo_learners.go_explore.host import ArchiveHost
from oppo_learners.host import LearnerHost, UpdateResult
from oppo_learners.optim.spinning import threads_spin


class LearnerWorker:
    """One of a run's learners. If there are several, each must `connect` to the others before it trains."""

    def __init__(self, job: Job, service: RolloutService, rank: int) -> None:
        keep_freed_memory()
        placement = job.placement
        if placement.device == "cuda":
            _check_card(job)
        self._job = job
        self._service = service
        self._device = job.hardware(placement.device).device
        self._process_group = rendezvous.process_group(rank, placement.learners, self._device)
        self._learner = job.host(self._process_group)
        self._timer = WorkTimer()
        self._crowding = CrowdingWatch(placement.learner_threads, threads_spin)
        self._sends_while_learning = placement.overlap and rank == 0
        self._pending_weights: dict[int, Arrays] = {}  # By version, the copies that the driver has yet to take.

    def open_rendezvous(self, host: str) -> rendezvous.Rendezvous:
        return rendezvous.open_rendezvous(host)

    def connect(self, point: rendezvous.Rendezvous, host: str) -> None:
        """Meet the other learners at `point`. `host` is the address of this learner's node."""
        rendezvous.connect(self._process_group, point, host, self._device, self._job.placement.learner_timeout_seconds)

    def warm_up(self, key: RoundKey) -> None:
        with self._crowding.watching():
            self._trained.warm_up(self._service.read(key))

    def learn(self, key: RoundKey, logged: dict[str, float]) -> tuple[UpdateResult, Timing]:
        """Train on a round. `logged` has the means of what the bonus logged while it scored the round."""
        with self._timer.timing() as timing, self._crowding.watching():
            update = self._update(key, logged)
            if self._sends_while_learning:
                self._pending_weights[key.round + 1] = self.weights()
        timing.crowded = self._crowding.crowded_seconds
        return update, timing

    def take_pending_weights(self, version: int) -> Arrays:
        """Return the copy that `learn` makes where stages overlap. It can be sent while the next round is learned."""
        return self._pending_weights.pop(version)

    def weights(self) -> Arrays:
        return self._learner.weights()

    def state(self) -> Arrays:
        return self._learner.state()

    def checksum(self) -> int:
        """Return a checksum of the state that must be identical on all learners."""
        return zlib.crc32(b"".join(array.tobytes() for array in self._trained.replicated_state().values()))

    def take_replay_delta(self) -> ReplayDelta:
        return ReplayDelta(*self._learner.take_replay_delta())

    def refill_replay(self, rounds: dict[int, bytes]) -> None:
        self._learner.refill_replay(rounds)

    def restore(self, weights: Arrays, state: Arrays) -> None:
        self._learner.restore(weights, state)

    def inherit(self, weights: Arrays, state: Arrays) -> None:
        self._trained.inherit(weights, state)

    def close(self) -> None:
        """Free the learner and its replay now, even if it is part of a reference cycle."""
        learner = weakref.ref(self._learner)
        del self._learner
        if learner() is not None:
            gc.collect()

    @property
    def _trained(self) -> LearnerHost:
        assert isinstance(self._learner, LearnerHost), "a search has one worker, no bonus and no parent"
        return self._learner

    def _update(self, key: RoundKey, logged: dict[str, float]) -> UpdateResult:
        if isinstance(self._learner, ArchiveHost):
            check_archive_fits(self._learner.archive)
            return self._learner.merge(self._service.read_each(key), key.round)
        segment = self._service.read(key, scored=self._job.experiment.bonus.online)
        return self._learner.learn(segment, key.round, logged)


def _check_card(job: Job) -> None:
    """Check that this worker's GPU works and holds the replay. After a loss, it may not be the one that was tried."""
    card = gpus.try_gpu()
    if card.problem:
        raise RunFailed(card.complaint)
    replay = algorithm_of(job.experiment).replay_size(job.experiment, job.envs.info)
    check_replay_fits(replay, card.memory_bytes)
