"""The three kinds of worker: an actor, the bonus actor or the learner, joined to the rollout service."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from oppo_actors.actor import Actor
from oppo_actors.arrays import Arrays
from oppo_actors.bonus_actor import BonusActor
from oppo_actors.bonuses.base import Bonus, LearnedBonus, OnlineBonus
from oppo_actors.bonuses.catalogue import build_bonus
from oppo_actors.cpu.allocator import keep_freed_memory
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.group import Episode
from oppo_dist import collective, gpus, machine
from oppo_dist.errors import RunFailed
from oppo_dist.service.base import RolloutService, RoundKey
from oppo_dist.setup import Setup, check_replay_fits
from oppo_learners.agents import build_learner, build_policy
from oppo_learners.learner import Hardware, Learned
from oppo_learners.rainbow.journal import Journal
from oppo_learners.rainbow.learner import RainbowLearner
from oppo_learners.rainbow.replay_size import bytes_per_transition
from oppo_learners.settings import Experiment
from oppo_learners.team import ALONE, Team


@dataclass(frozen=True)
class Job:
    """All that a worker is built from."""

    experiment: Experiment
    envs: EnvFactory
    bonus_source: str | None
    setup: Setup
    bonus_label: str | None = None

    def hardware(self, team: Team = ALONE) -> Hardware:
        setup = self.setup
        return Hardware(torch.device(setup.device), setup.learner_threads, setup.precision == "bf16", team)

    def bonus(self, device: str, bf16: bool) -> Bonus:
        return build_bonus(
            self.experiment, self.bonus_source, self.envs.info, torch.device(device), bf16, self.bonus_label
        )

    def learned_bonus(self, device: str, bf16: bool) -> LearnedBonus | None:
        bonus = self.bonus(device, bf16) if self.experiment.bonus.on_actors else None
        assert bonus is None or isinstance(bonus, LearnedBonus)
        return bonus


@dataclass
class Timing:
    """Seconds that a worker spent on a round, and waiting since its last one."""

    busy: float = 0.0
    waiting: float = 0.0


@dataclass(frozen=True)
class Receipt:
    """What the driver learns of a segment, which itself goes to the service."""

    end_state: Arrays
    episodes: list[Episode]
    room_ids: list[int]
    position_ids: list[int]
    rewarded_steps: list[int]
    """The first step, if there is one, at which an environment got a positive reward."""
    timing: Timing
    processor: str = field(default_factory=machine.processor)


class _Worker:
    def __init__(self, service: RolloutService) -> None:
        keep_freed_memory()
        self._service = service
        self._idle_since: float | None = None

    @contextmanager
    def _timed(self) -> Iterator[Timing]:
        start = time.perf_counter()
        timing = Timing(waiting=start - (self._idle_since or start))
        yield timing
        self._idle_since = time.perf_counter()
        timing.busy = self._idle_since - start


class ActorWorker(_Worker):
    def __init__(self, job: Job, service: RolloutService) -> None:
        super().__init__(service)
        bf16 = job.setup.actors_use_bf16
        policy = build_policy(job.experiment, job.envs.info, bf16)
        self._actor = Actor(job.experiment, job.envs, policy, job.learned_bonus("cpu", bf16))
        self._version: int | None = None

    def adopt(self, group: int, state: Arrays | None, throwaway: bool) -> None:
        self._actor.adopt(group, state, throwaway=throwaway)

    def release(self, group: int) -> None:
        self._actor.release(group)

    def warm_up(self, key: RoundKey, group: int, part: int, steps: int) -> Receipt:
        played, end_state = self._actor.warm_up(group, part, steps)
        self._service.put(key, group, played.segment)
        return Receipt(end_state, [], [], [], [], Timing())

    def play(self, key: RoundKey, group: int, version: int, weights: Arrays) -> Receipt:
        with self._timed() as timing:
            if version != self._version:
                self._actor.load(weights)
                self._version = version
            played, end_state = self._actor.play(group, key.round)
            self._service.put(key, group, played.segment)
        rewarded_steps = (played.segment.rewards > 0).nonzero()[0][:1].tolist()
        return Receipt(end_state, played.episodes, played.room_ids, played.position_ids, rewarded_steps, timing)


class BonusWorker(_Worker):
    def __init__(self, job: Job, service: RolloutService) -> None:
        super().__init__(service)
        bonus = job.bonus(job.setup.bonus_device, bf16=False)
        assert isinstance(bonus, OnlineBonus)
        self._actor = BonusActor(job.experiment, bonus, torch.device(job.setup.bonus_device))

    def warm_up(self, key: RoundKey) -> None:
        self._actor.warm_up(self._service.read(key))

    def score(self, key: RoundKey) -> Timing:
        with self._timed() as timing:
            self._service.put_novelty(key, self._actor.score(self._service.read(key), key.round))
        return timing

    def state(self) -> Arrays:
        return self._actor.state()

    def restore(self, state: Arrays) -> None:
        self._actor.restore(state)


class LearnerWorker(_Worker):
    """`join` comes before any other call but `meeting_point`."""

    def __init__(self, job: Job, service: RolloutService, rank: int) -> None:
        super().__init__(service)
        self._job, self._rank = job, rank
        self._departing: dict[int, Arrays] = {}

    def meeting_point(self, host: str) -> collective.MeetingPoint:
        return collective.meeting_point(host)

    def join(self, point: collective.MeetingPoint | None, host: str) -> None:
        job, setup, team = self._job, self._job.setup, ALONE
        if setup.device == "cuda":  # After a loss, this may be another card than the one that was tried at the start.
            if (card := gpus.try_gpu()).problem:
                raise RunFailed(card.complaint)
            if setup.replay_bytes:
                each = bytes_per_transition(job.envs.info)
                check_replay_fits(job.experiment.rainbow.replay_capacity, each, card.memory_bytes)
        if point is not None:
            device = job.hardware().device
            team = collective.join(point, host, self._rank, setup.learners, device, setup.learner_timeout_seconds)
        hardware = job.hardware(team)
        bonus = job.learned_bonus(setup.device, hardware.bf16)
        self._learner = build_learner(job.experiment, job.envs.info, bonus, hardware)
        self._journal: Journal | None = self._learner.journal if isinstance(self._learner, RainbowLearner) else None

    def warm_up(self, key: RoundKey) -> None:
        self._learner.warm_up(self._service.read(key))

    def learn(self, key: RoundKey) -> tuple[Learned, Timing]:
        with self._timed() as timing:
            segment = self._service.read(key, scored=self._job.experiment.bonus.online)
            learned = self._learner.learn(segment, key.round)
            if self._job.setup.overlap and self._rank == 0:
                self._departing[key.round + 1] = self.weights()
        return learned, timing

    def departing_weights(self, version: int) -> Arrays:
        """The copy that `learn` left where stages overlap. It can be sent while the next round is being learned."""
        return self._departing.pop(version)

    def weights(self) -> Arrays:
        return self._learner.weights()

    def state(self) -> Arrays:
        return self._learner.state()

    def checksum(self) -> int:
        """Of the weights and, in Rainbow, the priorities: all of which must be the same on every learner."""
        priorities = [array for name, array in self.state().items() if name == "priorities"]
        return zlib.crc32(b"".join(array.tobytes() for array in [*self.weights().values(), *priorities]))

    def take_replay(self) -> tuple[int, dict[int, bytes]]:
        """The oldest round that the replay covers, and the rounds that no checkpoint has yet."""
        return (0, {}) if self._journal is None else (self._journal.first_round, self._journal.take_unsaved())

    def refill(self, rounds: dict[int, bytes]) -> None:
        assert self._journal is not None
        for round_, encoded in rounds.items():
            self._journal.refill(round_, encoded)

    def restore(self, weights: Arrays, state: Arrays) -> None:
        self._learner.restore(weights, state)
