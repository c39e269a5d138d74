"""Count this episode's visits to the agent's true cell, which the environment gives in `info`.

oppo-dist train --algo ppo --env MiniGrid-MultiRoom-N7-S4-v0 --bonus examples/new_cell.py:NewCell
"""

import torch

from oppo_dist import EpisodicBonus


class NewCell(EpisodicBonus):
    info_keys = ("position",)
    is_count = True  # The novelty is 1/visits, so PPO takes its square root.

    def __init__(self, env, side: int = 25):
        super().__init__(env)
        self.side = side

    def initial_memory(self):
        return {"visits": torch.zeros(self.side, self.side)}

    def step(self, memory, batch):
        x, y = batch.info["position"].T  # Each is [B].
        rows = torch.arange(len(batch))
        memory["visits"][rows, x, y] += 1
        return 1 / memory["visits"][rows, x, y], memory
