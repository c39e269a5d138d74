"""The `count` bonus: exact visit counts, in a table of discretised observations."""

import torch
from torch import Tensor

from oppo_actors.bonuses.base import OnlineBonus
from oppo_actors.bonuses.cells import BinWidth, Levels, Side, cells_for, unused_cell_settings
from oppo_actors.bonuses.defaults import with_cells
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.rollout.transitions import Transitions

SPEC = BonusSpec(is_neural=False, is_exact=True, defaults=with_cells(), unused_settings=unused_cell_settings)


class Count(OnlineBonus):
    """Exact counts. The novelty is 1/n, where n is the number of visits to the frame's cell, this one included.

    A cell is the frame made discrete, as `Cells` describes. The table has an entry for each cell visited in the run.
    """

    is_count = True
    _dicts_in_extra_state = ("_visits",)  # Any other dict of a user's subclass is saved for it.

    def __init__(self, env: EnvInfo, side: Side = 11, levels: Levels = 8, bin_width: BinWidth = None) -> None:
        super().__init__(env)
        self._cells = cells_for(env, side, levels, bin_width)
        self._visits: dict[int, int] = {}

    def update(self, batch: Transitions) -> Tensor:
        self._cells.observe(batch)
        counts = []
        for key in self._cells.keys_of(batch.frame):
            visits = self._visits.get(key, 0) + 1
            self._visits[key] = visits
            counts.append(visits)
        return 1 / torch.tensor(counts)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([list(self._visits), list(self._visits.values())], dtype=torch.int64)

    def set_extra_state(self, state: Tensor) -> None:
        keys, visits = state.tolist()
        self._visits = dict(zip(keys, visits, strict=True))
