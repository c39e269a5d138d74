"""The three kinds of worker: an actor, the bonus actor or the learner, joined to the rollout service."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from oppo_actors.actor import Actor
from oppo_actors.arrays import Arrays
from oppo_actors.bonus_actor import BonusActor
from oppo_actors.bonuses.base import Bonus, LearnedBonus, OnlineBonus
from oppo_actors.bonuses.catalogue import build_bonus
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.group import Episode
from oppo_dist.allocator import keep_freed_memory
from oppo_dist.service.base import RolloutService, RoundKey
from oppo_dist.setup import Setup
from oppo_learners.agents import build_learner, build_policy
from oppo_learners.learner import Hardware, Learned
from oppo_learners.rainbow.journal import Journal
from oppo_learners.rainbow.learner import RainbowLearner
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class Job:
    """All that a worker is built from."""

    experiment: Experiment
    envs: EnvFactory
    bonus_source: str | None
    setup: Setup

    def bonus(self, device: str, bf16: bool) -> Bonus:
        return build_bonus(self.experiment, self.bonus_source, self.envs.info, torch.device(device), bf16)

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
    """What the driver learns of an actor's share of a round. The segments go to the service."""

    end_states: dict[int, Arrays]
    episodes: list[Episode]
    room_ids: set[int]
    timing: Timing


class _Worker:
    def __init__(self, service: RolloutService) -> None:
        keep_freed_memory()
        self._service = service
        self._idle_since: float | None = None

    def ready(self) -> None:
        """Returns once every earlier call has."""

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

    def warm_up(self, key: RoundKey, groups: list[int], part: int, steps: int) -> None:
        for group in groups:
            self._service.put(key, group, self._actor.warm_up(group, part, steps))

    def adopt(self, states: dict[int, Arrays | None]) -> None:
        for group, state in states.items():
            self._actor.adopt(group, state)

    def play(self, key: RoundKey, groups: list[int], weights: Arrays) -> Receipt:
        with self._timed() as timing:
            receipt = Receipt({}, [], set(), timing)
            self._actor.load(weights)
            for group in groups:
                played, receipt.end_states[group] = self._actor.play(group, key.round)
                self._service.put(key, group, played.segment)
                receipt.episodes.extend(played.episodes)
                receipt.room_ids.update(played.room_ids)
        return receipt


class BonusWorker(_Worker):
    def __init__(self, job: Job, service: RolloutService) -> None:
        super().__init__(service)
        bonus = job.bonus(job.setup.bonus_device, bf16=False)
        assert isinstance(bonus, OnlineBonus)
        self._actor = BonusActor(job.experiment, bonus, torch.device(job.setup.bonus_device))

    def warm_up(self, key: RoundKey) -> None:
        self._actor.warm_up(self._service.read(key, take=True))

    def score(self, key: RoundKey) -> Timing:
        with self._timed() as timing:
            self._service.put_novelty(key, self._actor.score(self._service.read(key, take=False), key.round))
        return timing

    def state(self) -> Arrays:
        return self._actor.state()

    def restore(self, state: Arrays) -> None:
        self._actor.restore(state)


class LearnerWorker(_Worker):
    def __init__(self, job: Job, service: RolloutService) -> None:
        super().__init__(service)
        setup = job.setup
        hardware = Hardware(torch.device(setup.device), setup.learner_threads, setup.precision == "bf16")
        bonus = job.learned_bonus(setup.device, hardware.bf16)
        self._learner = build_learner(job.experiment, job.envs.info, bonus, hardware)
        self._journal: Journal | None = self._learner.journal if isinstance(self._learner, RainbowLearner) else None

    def warm_up(self, key: RoundKey) -> None:
        self._learner.warm_up(self._service.read(key, take=True))

    def learn(self, key: RoundKey) -> tuple[Learned, Timing]:
        with self._timed() as timing:
            return self._learner.learn(self._service.read(key, take=True), key.round), timing

    def weights(self) -> Arrays:
        return self._learner.weights()

    def state(self) -> Arrays:
        return self._learner.state()

    def take_replay(self) -> tuple[int, dict[int, bytes]]:
        """The oldest round that the replay covers, and the rounds that no checkpoint has yet."""
        return (0, {}) if self._journal is None else (self._journal.first_round, self._journal.take_unsaved())

    def refill(self, rounds: dict[int, bytes]) -> None:
        assert self._journal is not None
        for round_, encoded in rounds.items():
            self._journal.refill(round_, encoded)

    def restore(self, weights: Arrays, state: Arrays) -> None:
        self._learner.restore(weights, state)
