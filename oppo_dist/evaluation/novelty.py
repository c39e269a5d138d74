"""The novelty that a run's bonus finds in an episode."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch

from oppo_actors.arrays import under
from oppo_actors.bonus_actor import BonusActor
from oppo_actors.bonuses.base import LearnedBonus, OnlineBonus, checked_novelty
from oppo_actors.bonuses.catalogue import build_bonus
from oppo_actors.exact import load_module, seeded, threads
from oppo_actors.group import Choice, Group
from oppo_actors.segment import Segment
from oppo_actors.streams import Purpose, stream
from oppo_actors.transitions import Transitions
from oppo_dist.config.keys import refusals
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.evaluation.play import env_stream

STEPS_AT_ONCE = 128

log = logging.getLogger(__name__)

Scorer = Callable[[Segment, int], np.ndarray]
"""From a part of the episode, and the part's number, to its novelty."""


def open_scorer(agent: StoredAgent, trust: bool) -> Scorer | None:
    """A learned bonus stays as it was. An online one goes on learning, as in training, and then is thrown away."""
    experiment = agent.experiment
    if experiment.bonus.name == "none":
        return None
    if ":" in experiment.bonus.name and not trust:
        log.warning("the video will show no novelty: the run's bonus is its own Python file, which only --trust runs")
        return None
    if experiment.bonus.online and agent.checkpoint is None:
        log.warning("the video will show no novelty: an online bonus is saved only with the last weights")
        return None
    with refusals():
        bonus = build_bonus(experiment, agent.run.bonus_source(), agent.envs.info, torch.device("cpu"))
    if isinstance(bonus, OnlineBonus):
        assert agent.checkpoint is not None
        actor = BonusActor(experiment, bonus, torch.device("cpu"))
        actor.restore(agent.run.checkpoints.bonus(agent.checkpoint))
        return actor.score
    assert isinstance(bonus, LearnedBonus)
    load_module(bonus, under("bonus", agent.weights))
    bonus.eval()  # As on the actors.

    def score(segment: Segment, part: int) -> np.ndarray:
        batch = Transitions.of(segment, scored=experiment.bonus.scored)
        with threads(1), torch.no_grad(), seeded(stream(experiment.seed, Purpose.BONUS_SCORE, round_=part)):
            return checked_novelty(bonus, bonus.novelty(batch), len(batch))

    return score


def novelty_trace(agent: StoredAgent, scorer: Scorer, actions: Sequence[int], seed: int) -> np.ndarray:
    """For each step of the evaluation's first episode, which the same stream and actions play again."""
    group, rng, upcoming = Group([agent.envs.make()], agent.envs.info), env_stream(seed, 0), iter(actions)
    group.reset(rng)

    def act(_observations: np.ndarray, _step: int) -> Choice:
        return Choice(np.array([next(upcoming)]), np.zeros(1, np.float32), np.zeros((1, 0), np.float32))

    lengths = [min(STEPS_AT_ONCE, len(actions) - start) for start in range(0, len(actions), STEPS_AT_ONCE)]
    return np.concatenate([scorer(group.play(act, steps, rng).segment, n).ravel() for n, steps in enumerate(lengths)])
