"""What each stage costs with nothing beside it, and the limit that those costs set."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from oppo_actors.acting import acting
from oppo_actors.actor import SCORING_BATCH
from oppo_actors.arrays import decode, encode
from oppo_actors.bonuses.base import Bonus, LearnedBonus, OnlineBonus
from oppo_actors.cpu.allocator import keep_freed_memory
from oppo_actors.exact import threads
from oppo_actors.group import Choice, Group
from oppo_actors.segment import Segment, join
from oppo_actors.settings import BUILT_IN_BONUSES
from oppo_actors.transitions import Transitions
from oppo_dist.config.config import Config
from oppo_dist.setup import Setup, settle_here
from oppo_dist.workers import Job
from oppo_learners.agents import build_learner, build_policy
from oppo_learners.rainbow.learner import RainbowLearner

MIN_SECONDS = 0.5


@dataclass(frozen=True)
class StageCosts:
    """Milliseconds for each step of an environment. The first four are on one core."""

    emulation: float
    inference: float
    scoring: float
    transport: float
    sampling: float
    update: float
    updates_per_second: float

    def limit(self, setup: Setup, frames_per_step: int) -> tuple[float, str]:
        """The frames per second at which a run would do nothing else, and the stage that takes longest."""
        acting = (self.emulation + self.inference + self.scoring) / setup.actors
        learning = self.sampling + self.update + (self.transport if setup.runtime == "ray" else 0)
        milliseconds = max(acting, learning) if setup.overlap else acting + learning
        return 1000 * frames_per_step / milliseconds, "acting" if acting > learning else "learning"


def stage_costs(config: Config) -> StageCosts:
    keep_freed_memory()
    job, rng = _job(config), np.random.default_rng(0)
    experiment, bf16 = job.experiment, job.setup.actors_use_bf16
    segment, emulation = recorded_segment(config)
    steps = segment.actions.size
    policy, bonus = build_policy(experiment, job.envs.info, bf16), job.learned_bonus("cpu", bf16)
    observations = segment.final_observations()
    with acting():
        inference = _milliseconds(lambda: policy.act(observations, None, rng)) / len(observations)
        heads = policy.act(observations, None, rng).values.shape[1]
        scoring = 0.0 if bonus is None else _scoring(bonus, Transitions.of(segment)[:SCORING_BATCH])
    transport = _milliseconds(lambda: decode(encode(segment.arrays()))) / steps

    whole = join(
        [replace(segment, values=np.zeros((*segment.actions.shape, heads), np.float32))] * experiment.num_groups
    )
    hardware = job.hardware()
    learner = build_learner(experiment, job.envs.info, job.learned_bonus(job.setup.device, hardware.bf16), hardware)
    learner.learn(whole, 0)
    began = time.perf_counter()
    updates = learner.learn(whole, 1).updates  # Reading its metrics waits for a GPU.
    learning = 1000 * (time.perf_counter() - began)
    sampling = 0.0
    if isinstance(learner, RainbowLearner) and job.setup.device == "cpu":  # On a GPU it is part of the update's graph.
        replay, uniform = learner.replay, torch.from_numpy(rng.random(experiment.rainbow.batch_size))
        with threads(hardware.threads):
            sampling = updates * _milliseconds(lambda: replay.sample(uniform))
    per_step = (each / whole.actions.size for each in (sampling, learning - sampling))
    return StageCosts(
        emulation, inference, scoring, transport, next(per_step), next(per_step), 1000 * updates / learning
    )


def bonus_costs(device: str) -> dict[str, float]:
    """Milliseconds for each frame of Montezuma's Revenge, on one core; and as `emulation`, those for a step of it."""
    base = Config(env="MontezumaRevenge", runtime="inline", device=device)
    segment, emulation = recorded_segment(base)
    return {"emulation": emulation} | {name: bonus_cost(base.replace(bonus=name), segment) for name in BUILT_IN_BONUSES}


def bonus_cost(config: Config, segment: Segment) -> float:
    """Milliseconds for each frame, on one core or on the bonus's device. An online bonus also learns in that time."""
    job = _job(config)
    settings = job.experiment.bonus
    where = job.setup.bonus_device if settings.online else "cpu"
    batch = Transitions.of(segment, where)[: None if settings.name in ("count", "cts") else SCORING_BATCH]
    with threads(1), torch.no_grad():
        return _scoring(job.bonus(where, settings.on_actors and job.setup.actors_use_bf16), batch)


def recorded_segment(config: Config) -> tuple[Segment, float]:
    """One group's random play, and the milliseconds that each step of it took."""
    experiment, envs, rng = config.resolved.experiment, config.resolved.envs, np.random.default_rng(0)
    size, actions = experiment.group_size, envs.info.num_actions
    group = Group([envs.make() for _ in range(size)], envs.info)
    group.reset(rng)

    def act(_observations: np.ndarray, _step: int) -> Choice:
        return Choice(
            rng.integers(actions, size=size), np.full(size, -np.log(actions), np.float32), np.zeros((size, 0))
        )

    began = time.perf_counter()
    segment = group.play(act, experiment.rollout_steps, rng).segment
    return segment, 1000 * (time.perf_counter() - began) / segment.actions.size


def _job(config: Config) -> Job:
    return Job(config.resolved.experiment, config.resolved.envs, None, settle_here(config.resolved))


def _scoring(bonus: Bonus, batch: Transitions) -> float:
    assert isinstance(bonus, LearnedBonus | OnlineBonus)
    score = bonus.novelty if isinstance(bonus, LearnedBonus) else bonus.update
    return _milliseconds(lambda: score(batch[:]).cpu()) / len(batch)


def _milliseconds(action: Callable[[], object]) -> float:
    action()
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < MIN_SECONDS:
        action()
        calls += 1
    return 1000 * seconds / calls
