"""A family, an action space and a policy that the product has never heard of. They use only the acting boundary."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces

from oppo_actors.envs.actions import ActionSpace, DiscreteActions
from oppo_actors.envs.batch import EnvBatch, EpisodeReport, Outcome
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.measures import EpisodePlace, FinalNumber
from oppo_actors.nn.distributions import ActionDistribution
from oppo_actors.rollout.policy import Policy, PolicyOutput
from oppo_learners.ppo.description import PPODescription
from oppo_learners.ppo.learner import PPO

SQUARES, MAX_STEPS, SLIP = 6, 11, 0.2


class Corridors(EnvBatch):
    """Slippery corridors, all stepped at once. An episode starts on square 0 or 1, and the last square pays 1."""

    def __init__(self, info, measures, indices):
        super().__init__(info, measures, indices)
        self.square, self.length, self.slips = np.zeros((3, len(indices)), int)

    def begin(self, which, rng, starts=None):
        self.square[which] = rng.integers(2, size=len(which))
        self.length[which] = self.slips[which] = 0
        return self._frames()[which]

    def advance(self, actions, rng):
        slips = rng.random(len(self)) < SLIP
        self.square = np.maximum(self.square + np.where(slips, 0, self._moves(actions)), 0)
        self.length += 1
        self.slips += slips
        arrived = self.square == SQUARES - 1
        return Outcome(self._frames(), arrived.astype(float), arrived, self.length == MAX_STEPS)

    def state(self):
        return {"square": self.square.copy(), "length": self.length.copy(), "slips": self.slips.copy()}

    def restore(self, state):
        self.square, self.length, self.slips = (state[name].copy() for name in ("square", "length", "slips"))

    def places(self):
        return {"squares": self.square}

    def action_mask(self):
        """Square 0 has a wall on its left."""
        return np.stack([self.square > 0, np.ones(len(self), bool)], axis=1)

    def episode_report(self, row):
        return EpisodeReport({"slips": float(self.slips[row])})

    def _moves(self, actions):
        return 2 * actions - 1

    def _frames(self):
        return np.eye(SQUARES, dtype=np.float32)[self.square]


class CorridorFamily(EnvFactory):
    kind = title = "corridors"
    reading = "one-hot over the squares"
    has_pictures = False
    has_masks = True
    batch_type = Corridors

    def __init__(self, name, settings, sources):
        super().__init__(name, settings, sources)
        self.info = EnvInfo(self.kind, (SQUARES,), "float32", self._actions(), has_action_masks=self.has_masks)
        self.measures = {"squares": EpisodePlace("square", SQUARES), "slips": FinalNumber()}

    @classmethod
    def names(cls):
        return [cls.kind]

    def make_batch(self, indices, info_keys=()):
        return self.batch_type(self.info, self.measures, indices)

    def _actions(self):
        return DiscreteActions(2)


class UnitGaussian(ActionDistribution):
    def __init__(self, mean):
        self._mean = mean

    def sample(self, rng):
        return self._mean.numpy() + rng.standard_normal(self._mean.shape, np.float32)

    def mode(self):
        return self._mean.numpy()

    def log_prob(self, actions):
        return -0.5 * ((actions - self._mean).square() + math.log(2 * math.pi)).sum(1)

    def entropy(self):
        return torch.full((len(self._mean),), self._mean.shape[1] * 0.5 * math.log(2 * math.pi * math.e))


@dataclass(frozen=True)
class Forces(ActionSpace):
    """Two real numbers."""

    shape, dtype = (2,), "float32"
    encoding_size = output_size = 2

    def sample(self, rng, count):
        return rng.uniform(-1, 1, (count, 2))

    def encode(self, actions):
        return actions

    def distribution(self, outputs):
        return UnitGaussian(outputs)

    def prediction_loss(self, outputs, actions):
        return (outputs - actions).square().sum(1)

    def as_gymnasium(self):
        return spaces.Box(-np.inf, np.inf, self.shape)


class PushedCorridors(Corridors):
    """The first force pushes right, and the second left."""

    def action_mask(self):
        return None

    def _moves(self, actions):
        return np.where(actions[:, 0] > actions[:, 1], 1, -1)


class PushedCorridorFamily(CorridorFamily):
    kind = title = "pushed_corridors"
    has_masks = False
    batch_type = PushedCorridors

    def _actions(self):
        return Forces()


class HabitPolicy(Policy):
    """PPO's policy with a habit: an action that is drawn for each episode, and replaces its choice at every other step.

    It counts those replacements in its memory too, and records the count as an extra. It never walks into a wall.
    """

    def __init__(self, inner):
        self._inner = inner
        self.network = inner.network

    def initial_memory(self):
        return {"habit": np.int64(-1), "uses": np.int64(0)}

    def act(self, inputs, rng):
        actions, extras = self._inner.act(inputs._replace(memory={}), rng)
        habit, uses = inputs.memory["habit"], inputs.memory["uses"]
        is_first = inputs.episode_step == 0
        habit[is_first] = rng.integers(2, size=is_first.sum())
        is_habit = inputs.episode_step % 2 == 1
        uses += is_habit
        actions = np.where(is_habit, habit, actions)
        is_legal = inputs.action_mask[np.arange(len(actions)), actions]
        return PolicyOutput(np.where(is_legal, actions, 1), extras | {"uses": uses, "age": inputs.episode_step})


class HabitLearner(PPO):
    def __init__(self, env):
        super().__init__(env)
        self.act_with(HabitPolicy(self._inner_policy))

    def update(self, experience):
        segment = experience.segment
        uses, age = segment.extras["uses"], segment.extras["age"]
        self.log_standard("habit_uses", uses.sum())
        self.log_standard("miscounted_uses", (uses != (age + 1) // 2).sum())
        self.log_standard("steps_into_the_wall", ((segment.frames[:-1, :, 0] == 1) & (segment.actions == 0)).sum())
        super().update(experience)


class HabitDescription(PPODescription):
    name = title = "habit"
    class_path = f"{__name__}:HabitLearner"
