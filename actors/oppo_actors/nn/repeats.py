"""The tile's states and MiniGrid's views repeat within a batch, so a network need see each only once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oppo_actors.nn.inference import cached, is_acting

MAX_TABULATED = 512
"""Tabulating all states costs the square of their number. Above this many, that exceeds a round's own steps."""
MIN_GRIDS = 64  # Among fewer, looking for repeats costs more than it saves.


def once_per_state(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Return `function(inputs)`, for a method that treats each row alone. An actor tabulates it once a round."""
    cells = _cells(inputs)
    if cells is None:
        return function(inputs)
    if is_acting() and inputs.shape[1] <= MAX_TABULATED:
        table = cached(function, torch.uint8, lambda: function(torch.eye(inputs.shape[1], dtype=torch.uint8)))
        return table.index_select(0, torch.from_numpy(cells))
    return _once_per_key(function, inputs, cells)


def once_per_grid(function: Callable[[Tensor], Tensor], grids: Tensor) -> Tensor:
    """Return `function(grids)`, for a method that treats each grid of symbols alone."""
    if torch.compiler.is_compiling() or not grids.is_cpu or grids.dtype != torch.uint8 or len(grids) < MIN_GRIDS:
        return function(grids)
    rows = np.ascontiguousarray(grids.flatten(1).numpy())
    return _once_per_key(function, grids, rows.view(f"V{rows.shape[1]}")[:, 0])


def _once_per_key(function: Callable[[Tensor], Tensor], inputs: Tensor, keys: np.ndarray) -> Tensor:
    _, first, rows = np.unique(keys, return_index=True, return_inverse=True)
    return function(inputs.index_select(0, torch.from_numpy(first))).index_select(0, torch.from_numpy(rows))


def _cells(inputs: Tensor) -> np.ndarray | None:
    """Return the index of each row's 1, or None unless every row is one-hot."""
    if not inputs.is_cpu or inputs.dtype != torch.uint8 or inputs.ndim != 2 or torch.compiler.is_compiling():
        return None
    rows = inputs.numpy()
    cells: np.ndarray = rows.argmax(1)
    is_one_hot = np.count_nonzero(rows) == len(rows) and (rows[np.arange(len(rows)), cells] == 1).all()
    return cells if is_one_hot else None
