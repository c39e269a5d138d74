"""Bonuses whose results can be worked out by hand, and faulty ones. The tests name this file as a user would."""

import numpy as np
import torch
from torch import nn

from oppo_actors.bonuses.base import LearnerOnly
from oppo_dist import EpisodicBonus, LearnedBonus, OnlineBonus

CALLS = 0
SEEN = set()


class Constant(OnlineBonus):
    def __init__(self, env, value: float = 0.25, note: str = ""):
        super().__init__(env)
        self.value = value

    def update(self, batch):
        print("chatter")
        self.log("rows", len(batch))
        self.log("broken", float("nan"))
        return torch.full((len(batch),), self.value)


class Table(LearnedBonus):
    """It counts the one-hot states that it has observed."""

    def __init__(self, env):
        super().__init__(env)
        self.register_buffer("visits", torch.zeros(env.frame_shape))

    def novelty(self, batch):
        return 1 / (1 + self.visits[batch.frame.argmax(1)])

    def observe(self, batch):
        self.visits += batch.frame.sum(0)


class Relay(LearnedBonus):
    """The novelty is the rows observed plus the sum of the means logged, both by way of learner-only state."""

    def __init__(self, env):
        super().__init__(env)
        self.own = LearnerOnly()
        self.own.register_buffer("total", torch.zeros(()))
        self.register_buffer("shared", torch.zeros(()))

    def novelty(self, batch):
        self.log("thousand", 1000)
        return self.shared.expand(len(batch))

    def observe(self, batch):
        self.shared.copy_(self.own.total.add_(len(batch)))

    def observe_logged(self, means):
        self.own.total += means["thousand"]


class GlobalCounter(EpisodicBonus):
    def initial_memory(self):
        return {}

    def step(self, memory, batch):
        global CALLS
        CALLS += 1
        return torch.full((len(batch),), 1 / CALLS), memory


class ResetCounter(GlobalCounter):
    """Two fresh copies agree, but a restored one counts from 0 again."""

    def __init__(self, env):
        global CALLS
        super().__init__(env)
        CALLS = 0


class GlobalSet(OnlineBonus):
    def update(self, batch):
        states = batch.frame.argmax(1).tolist()
        novelty = torch.tensor([float(state not in SEEN) for state in states])
        SEEN.update(states)
        return novelty


class Unseeded(LearnedBonus):
    """Only its training is random, so the first round's novelty is the same."""

    def __init__(self, env):
        super().__init__(env)
        self.weight = nn.Parameter(torch.ones(16))

    def novelty(self, batch):
        return self.weight.square().sum().expand(len(batch))

    def loss(self, batch):
        return (self.weight * torch.from_numpy(np.random.default_rng().normal(size=16))).sum().expand(len(batch))


class Steps(OnlineBonus):
    steps = 0

    def update(self, batch):
        self.steps += len(batch)
        return torch.full((len(batch),), 1 / self.steps)

    def get_extra_state(self):
        return torch.tensor(self.steps)

    def set_extra_state(self, state):
        self.steps = int(state)


class Forgetful(Steps):
    def set_extra_state(self, state):
        pass


class Refusing(Constant):
    def __init__(self, env):
        raise ValueError("not for this environment")
