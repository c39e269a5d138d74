"""The run keeps an episodic bonus's memory for each group of environments, beside the group's other state."""

from collections.abc import Iterable

import numpy as np
import torch

from oppo_actors.arrays import Arrays
from oppo_actors.bonuses.base import Memory


class GroupMemory:
    """Each of `tensors` has a row for each environment. `initial` is one row, as an episode starts with it."""

    def __init__(self, initial: Memory, size: int, state: Arrays | None = None) -> None:
        self.initial = initial
        self.tensors = {name: first.expand(size, *first.shape).clone() for name, first in initial.items()}
        for name, array in (state or {}).items():
            tensor = self.tensors[name]
            (tensor[:, : array.shape[1]] if array.ndim > 1 else tensor).copy_(torch.tensor(array))

    def replace(self, tensors: Memory) -> None:
        """Take a step's result. A new tensor is copied, as clearing a view would change what it views."""
        for name, tensor in tensors.items():
            if tensor is not self.tensors[name]:
                tensors[name] = tensor.clone(memory_format=torch.contiguous_format)
        self.tensors = tensors

    def clear(self, rows: Iterable[int]) -> None:
        for row in rows:
            for name, first in self.initial.items():
                self.tensors[name][row] = first

    def state(self) -> Arrays:
        """Return copies without the entries at their end that no environment has used, such as a ring's empty part."""
        state = {}
        for name, tensor in self.tensors.items():
            array = tensor.numpy()
            if array.ndim > 1:
                is_used = (array != self.initial[name].numpy()).any(axis=(0, *range(2, array.ndim)))
                array = array[:, : np.flatnonzero(is_used).max(initial=0) + 1]
            state[name] = array.copy()
        return state
