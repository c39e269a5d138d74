"""Learners and actors made from a config, as a run makes them."""

import numpy as np
import torch

from oppo_actors.bonuses.building import build_bonus
from oppo_actors.bonuses.scorers import ActorScorer
from oppo_actors.devices import Hardware
from oppo_actors.rollout.actor import Actor
from oppo_actors.rollout.segment import Segment, join
from oppo_dist import Config
from oppo_learners.building import build_learner, build_policy
from oppo_learners.experience import Experience, UploadedRound
from oppo_learners.parts import LearnerParts

CPU = torch.device("cpu")


class Agent:
    """A learner with one actor. An online bonus is left out: its novelty is the test's to give."""

    def __init__(self, *, bf16=False, **settings):
        config = Config(**{"env": "bandit_tile", "num_envs": 4, "rollout_steps": 16} | settings).resolved
        self.experiment, self.info, self._envs, self._hardware = (
            config.experiment,
            config.envs.info,
            config.envs,
            Hardware(CPU, bf16=bf16, cpu_kernels=settings.get("cpu_kernels") != "off"),
        )
        self._sources, network = config.sources, config.sources.get("network.py")
        parts = LearnerParts(self.experiment, self.info, self._bonus(), self._hardware, network_source=network)
        self.learner = build_learner(parts)
        self._actor = None

    def policy(self):
        return build_policy(self.experiment, self.info, self._hardware, self._sources)

    def play(self, round_):
        groups = range(self.experiment.num_groups)
        if self._actor is None:
            scorer = ActorScorer(self.experiment, self.info, bonus) if (bonus := self._bonus()) else None
            self._actor = Actor(self.experiment, self._envs, self.policy(), scorer)
            for group in groups:
                self._actor.adopt(group, None)
        self._actor.load(self.learner.weights())
        return join([self._actor.play(group, round_)[0].segment for group in groups])

    def train(self, rounds):
        return [self.learner.learn(self.play(round_), round_) for round_ in range(rounds)]

    def _bonus(self):
        if not self.experiment.bonus.on_actors:
            return None
        return build_bonus(self.experiment, self._sources.get("bonus.py"), self.info, self._hardware)


def segment_of(frames, *, last_frames=(), **columns):
    """One environment's steps, given its vector frames and any of a segment's other fields, each as a list by step."""
    frames, steps = np.float32(frames), len(frames) - 1
    types = {"actions": np.int32, "terminated": bool, "truncated": bool}
    fields = {name: [0] * steps for name in (*types, "rewards", "log_probs", "novelty")} | {"values": [[]] * steps}
    arrays = {name: np.array(value, types.get(name, np.float32))[:, None] for name, value in (fields | columns).items()}
    extras = {name: arrays.pop(name) for name in ("log_probs", "values")}
    return Segment(
        frames=frames.reshape(steps + 1, 1, -1),
        last_frames=np.float32(last_frames).reshape(-1, frames[0].size),
        extras=extras,
        **arrays,
    )


def experience_of(segment, reward=None, bonus=None):
    """The segment as a learner's `update` would get it, with its raw rewards unless others are given."""
    reward = torch.tensor(segment.rewards) if reward is None else reward
    uploaded = UploadedRound(segment, CPU, "next_state")
    return Experience(0, range(reward.numel()), reward, bonus, 1.0, np.random.default_rng(0), uploaded)
