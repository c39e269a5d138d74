"""The tile has few states, so a batch repeats them. A network need see each only once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oppo_actors.nn.inference import is_acting, prepared

MAX_TABULATED = 512
"""A table costs the square of the cells. For more, that exceeds a round's steps."""


def once_per_state(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """`function(inputs)`, for a method that treats each row alone. An actor tabulates it once a round."""
    cells = _cells(inputs)
    if cells is None:
        return function(inputs)
    if is_acting() and inputs.shape[1] <= MAX_TABULATED:
        table = prepared(function, torch.uint8, lambda: function(torch.eye(inputs.shape[1], dtype=torch.uint8)))
        return table.index_select(0, torch.from_numpy(cells))
    _, first, rows = np.unique(cells, return_index=True, return_inverse=True)
    return function(inputs.index_select(0, torch.from_numpy(first))).index_select(0, torch.from_numpy(rows))


def _cells(inputs: Tensor) -> np.ndarray | None:
    """Each row's cell, if all are one-hot, as the tile's are."""
    if not inputs.is_cpu or inputs.dtype != torch.uint8 or inputs.ndim != 2 or torch.compiler.is_compiling():
        return None
    rows = inputs.numpy()
    cells: np.ndarray = rows.argmax(1)
    is_one_hot = np.count_nonzero(rows) == len(rows) and (rows[np.arange(len(rows)), cells] == 1).all()
    return cells if is_one_hot else None
