"""Saving a bonus with no code from its author: its `state_dict`, and any optimiser that it holds."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.bonuses.base import Bonus
from oppo_actors.exact import load_module, load_optimizer, optimizer_state, to_arrays

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_DATA = (bool, int, float, str, list, tuple, dict, set, np.ndarray, np.generic, np.random.Generator)


def bonus_state(bonus: Bonus) -> Arrays:
    arrays = prefixed("module", to_arrays(bonus.state_dict()))
    for path, _, value in _attributes(bonus):
        if isinstance(value, torch.optim.Optimizer):
            arrays |= prefixed(path, optimizer_state(value))
    return arrays


def restore_bonus(bonus: Bonus, arrays: Arrays) -> None:
    load_module(bonus, under("module", arrays))
    for path, _, value in _attributes(bonus):
        if isinstance(value, torch.optim.Optimizer):
            load_optimizer(value, under(path, arrays))


class StateGuard:
    """Notices a bonus that keeps changing state where no checkpoint or broadcast would carry it."""

    def __init__(self, bonus: Bonus) -> None:
        self._bonus = bonus
        for name, value in bonus.state_dict().items():
            if not isinstance(value, Tensor):
                raise ValueError(f"{type(bonus).__name__}.get_extra_state must return one tensor (at {name})")
        self._start = self._unsaved()

    def check(self) -> None:
        for path, value in self._unsaved().items():
            if self._start.get(path) != value:
                raise ValueError(
                    f"{type(self._bonus).__name__} changes self{path.removeprefix('bonus')}, which a checkpoint would "
                    "not hold. Register it as a buffer, or define get_extra_state and set_extra_state."
                )

    def _unsaved(self) -> dict[str, bytes]:
        return {
            path: pickle.dumps(value.detach().cpu().numpy() if isinstance(value, Tensor) else value)
            for path, owner, value in _attributes(self._bonus)
            if isinstance(value, (Tensor, *_DATA)) and type(owner).get_extra_state is nn.Module.get_extra_state
            if not type(owner).__module__.startswith(("torch.", "oppo_actors."))
        }


def _attributes(bonus: Bonus) -> Iterator[tuple[str, nn.Module, Any]]:
    for prefix, module in bonus.named_modules(prefix="bonus"):
        for name, value in vars(module).items():
            if name not in _TORCH_ATTRIBUTES:
                yield f"{prefix}.{name}", module, value
