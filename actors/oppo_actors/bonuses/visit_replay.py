"""A network can count only if it keeps fitting each visit's random label, drawn once. This replay holds them."""

from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import LearnerOnly
from oppo_actors.bonuses.cells import hashes
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Count

Capacity = Annotated[Count, Field(le=100_000_000)]
SLOT_INDEX_BYTES = 150  # A slot's key, in a dict and a list.


class VisitReplay(LearnerOnly):
    """Each distinct frame has one slot, with its number of visits and the sum of their labels.

    Least squares on the slots' mean labels has the same solution as on all the visits, and trains a rare frame as often
    as a common one. When the replay is full, a new frame takes the place of the one that was first seen longest ago.
    """

    _frames: Tensor
    _sums: Tensor

    def __init__(self, env: EnvInfo, label_size: int, capacity: int) -> None:
        super().__init__()
        self._capacity, self._added = capacity, 0
        self._most_slots = min(capacity, env.frame_shape[0]) if env.is_one_hot else capacity
        self._slots: dict[int, int] = {}
        self._keys: list[int] = []
        self._targets: Tensor | None = None
        self.register_buffer("_frames", torch.zeros(1, *env.frame_shape, dtype=getattr(torch, env.dtype)), False)
        self.register_buffer("_sums", torch.zeros(1, label_size + 1, dtype=torch.float64), False)  # Visits come last.

    def add(self, frames: Tensor, labels: Tensor) -> Tensor:
        """Add a visit to each frame, with its label [N, label_size]. Return the frames that are new."""
        self._targets = None
        parts = zip(frames.split(self._capacity), labels.split(self._capacity), strict=True)
        return torch.cat([self._add(*part) for part in parts])

    def sample(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Return the frames and the mean labels of the slots that numbers in [0, 1) choose."""
        return self._read((uniform * len(self._keys)).long())

    def sample_targets(self, uniform: Tensor, target_of: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Sample likewise, but return `target_of(frames, mean labels)` in place of the labels.

        While there are no more slots than draws, each slot's target is computed once, and kept until the next `add`.
        """
        size = len(self._keys)
        slots = (uniform * size).long()
        if not 0 < size <= len(slots):
            frames, means = self._read(slots)
            return frames, target_of(frames, means)
        if self._targets is None:
            self._targets = target_of(*self._read(slice(size)))
        return self._frames[slots], self._targets[slots]

    def growth_bytes(self) -> int:
        return self._most_slots * (self._frames[0].nbytes + self._sums[0].nbytes + SLOT_INDEX_BYTES)

    def get_extra_state(self) -> Tensor:
        """Return only the slots that are in use, as bytes."""
        size = len(self._keys)
        parts = torch.tensor([self._added]), self._sums[:size].cpu(), self._frames[:size].cpu()
        return torch.cat([part.flatten().view(torch.uint8) for part in parts])

    def set_extra_state(self, state: Any) -> None:
        self._added, self._targets = int(state[:8].view(torch.int64)), None
        size = min(self._added, self._capacity)
        self._grow(size)
        end = 8 + self._sums[:size].nbytes
        for buffer, data in (self._sums, state[8:end]), (self._frames, state[end:]):
            buffer[:size] = data.view(buffer.dtype).view(size, *buffer.shape[1:])
        self._keys = hashes(self._frames[:size].cpu().numpy())
        self._slots = {key: slot for slot, key in enumerate(self._keys)}

    def _read(self, slots: Tensor | slice) -> tuple[Tensor, Tensor]:
        sums = self._sums[slots]
        return self._frames[slots], (sums[:, :-1] / sums[:, -1:].clamp(min=1)).float()

    def _add(self, frames: Tensor, labels: Tensor) -> Tensor:
        keys, new = hashes(frames.cpu().numpy()), dict[int, int]()
        for row, key in enumerate(keys):
            if key not in self._slots:
                slot, self._added = self._added % self._capacity, self._added + 1
                if slot < len(self._keys):
                    del self._slots[self._keys[slot]]
                self._keys[slot : slot + 1], self._slots[key], new[slot] = [key], slot, row
        self._grow(len(self._keys))
        fresh = frames[list(new.values())]
        self._frames[list(new)], self._sums[list(new)] = fresh, 0
        rows = [row for row, key in enumerate(keys) if key in self._slots]  # A later frame may have taken its slot.
        visits = torch.cat([labels.to(self._sums), self._sums.new_ones(len(keys), 1)], 1)[rows]
        self._sums.index_add_(0, torch.tensor([self._slots[keys[row]] for row in rows], device=frames.device), visits)
        return fresh

    def _grow(self, size: int) -> None:
        """Take memory only as frames arrive. An actor's copy gets none."""
        if size > (have := len(self._frames)):
            more = min(max(size, 2 * have), self._capacity) - have
            self._frames, self._sums = (
                torch.cat([each, each.new_zeros(more, *each.shape[1:])]) for each in (self._frames, self._sums)
            )
