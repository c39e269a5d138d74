"""A probe plays at random once, and shows the same recording to every copy of the bonus."""

import time
from dataclasses import dataclass

import numpy as np
from torch import nn

from oppo_actors.rollout.actor import Actor, Policy
from oppo_actors.rollout.group import PolicyOutput
from oppo_actors.rollout.segment import Segment, join
from oppo_dist.config.resolve import Resolved

Round = list[Segment]
"""A round has one segment for each group."""


@dataclass(frozen=True)
class Recording:
    rounds: list[Round]
    seconds: list[float]  # The processor time that each round took to play.


class _RandomPolicy(Policy):
    def __init__(self, num_actions: int) -> None:
        self.network, self._num_actions = nn.Identity(), num_actions

    def act(
        self, observations: np.ndarray, step: int | None, rng: np.random.Generator, hidden: np.ndarray | None = None
    ) -> PolicyOutput:
        return PolicyOutput.only(rng.integers(self._num_actions, size=len(observations)))


def record_warm_up(config: Resolved) -> list[Segment]:
    """Return the very warm-up that a run would show its bonus, in the same parts."""
    experiment = config.experiment
    total, length, groups = experiment.bonus.warmup_steps, experiment.rollout_steps, range(experiment.num_groups)
    if not total:
        return []
    actor = _actor(config, length, for_warm_up=True)
    return [
        join([actor.warm_up(group, part, min(length, total - start))[0].segment for group in groups])
        for part, start in enumerate(range(0, total, length))
    ]


def record(config: Resolved, rounds: int, steps: int) -> Recording:
    """Play consecutive rounds of `steps` steps from the start of a run."""
    actor, recording = _actor(config, steps, for_warm_up=False), Recording([], [])
    for round_ in range(rounds):
        start = time.process_time()
        recording.rounds.append([actor.play(group, round_)[0].segment for group in range(config.experiment.num_groups)])
        recording.seconds.append(time.process_time() - start)
    return recording


def _actor(config: Resolved, steps: int, *, for_warm_up: bool) -> Actor:
    settings = config.experiment.model_copy(update={"rollout_steps": steps})
    actor = Actor(settings, config.envs, _RandomPolicy(config.envs.info.num_actions))
    for group in range(settings.num_groups):
        actor.adopt(group, None, for_warm_up=for_warm_up)
    return actor
