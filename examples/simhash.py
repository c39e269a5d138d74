"""Counts of SimHash codes (Tang et al. 2017), as a bonus of the online kind.

oppo-dist train --env Frostbite --bonus examples/simhash.py:SimHash --set bonus.bits=128
"""

import math

import torch
from pydantic import PositiveInt

from oppo_dist import OnlineBonus


class SimHash(OnlineBonus):
    is_count = True  # The novelty is 1/visits, so PPO and Rainbow take its root.

    def __init__(self, env, bits: PositiveInt = 256, slots: PositiveInt = 1_000_003):
        super().__init__(env)
        # Buffers are checkpointed, and torch's generator is already seeded from the run's seed.
        self.register_buffer("projection", torch.randn(math.prod(env.frame_shape), bits))
        self.register_buffer("keys", torch.randint(slots, (bits,)))
        self.register_buffer("visits", torch.zeros(slots, dtype=torch.int64))

    def update(self, batch):
        codes = batch.frame.flatten(1).float() @ self.projection > 0
        novelty = []
        for slot in ((codes * self.keys).sum(1) % len(self.visits)).tolist():
            self.visits[slot] += 1
            novelty.append(1 / self.visits[slot].item())
        return torch.tensor(novelty)
