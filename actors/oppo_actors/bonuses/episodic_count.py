"""The `episodic_count` bonus: exact visit counts within the current episode. NovelD and RIDE build on it."""

import numpy as np
import torch
from torch import Tensor

from oppo_actors.bonuses.base import EpisodicBonus
from oppo_actors.bonuses.cells import BinWidth, Levels, Side, cells_for, unused_cell_settings
from oppo_actors.bonuses.defaults import WHOLE_TRANSITIONS, by_modality, with_cells
from oppo_actors.bonuses.fitted_cells import FittedCells
from oppo_actors.bonuses.memories import Memory
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Flat
from oppo_actors.rollout.transitions import Transitions

CAPACITY = 32_768
"""How many of an episode's last states the memory holds. Atari's longest episode has fewer."""


def _unused_by_bins(values: Flat) -> dict[str, str]:
    return {} if values["bonus.bin_width"] == "auto" else {"bonus.warmup_steps": "it only counts"}


SPEC = BonusSpec(
    is_neural=False,
    is_trained=False,
    # With the root, a revisit pays so nearly as well as a first visit that staying beats ending the episode at a goal.
    defaults=with_cells(by_modality(always={"bonus.root": False}, grids={"ppo/bonus.beta": 0.05})),
    unused_settings=lambda env: unused_cell_settings(env) | WHOLE_TRANSITIONS,
    unused_values=_unused_by_bins,
)


class EpisodicCount(EpisodicBonus):
    """Episodic counts. The novelty is 1/n for the episode's n-th visit to the next state's cell.

    A cell is the frame made discrete, as `Cells` describes. The memory is a ring buffer of the visited cells' hashes.
    """

    is_count = True

    def __init__(self, env: EnvInfo, side: Side = 11, levels: Levels = 8, bin_width: BinWidth = None) -> None:
        super().__init__(env)
        self._cells = cells_for(env, side, levels, bin_width)

    def initial_memory(self) -> Memory:
        return {"cells": torch.zeros(CAPACITY, dtype=torch.int64), "cells_seen": torch.tensor(0)}

    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        cells = memory["cells"].numpy()
        seen = memory["cells_seen"].numpy()
        starting = (seen == 0).nonzero()[0]
        if starting.size:  # An episode's first state counts as a visit too.
            cells[starting, 0] = self._cells.keys_of(batch.scoring("state").frame[starting])
            seen[starting] = 1
        keys = self._cells.keys_of(batch.scoring("next_state").frame)
        cells[range(len(batch)), seen % CAPACITY] = keys
        seen += 1
        visits = np.equal(cells[:, : seen.max()].T, keys).sum(0)
        return torch.from_numpy(1 / visits).float(), memory

    def observe(self, batch: Transitions) -> None:
        super().observe(batch)
        self._cells.observe(batch)

    def _keeps_statistics(self) -> bool:
        return isinstance(self._cells, FittedCells) or type(self).observe is not EpisodicCount.observe
