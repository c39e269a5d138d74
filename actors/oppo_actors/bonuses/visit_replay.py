"""The replay of CFN and DRND, which keeps the random label that was drawn for each visit.

Both count by averaging such labels. A network can only learn that average if it keeps being trained on the old ones.
"""

from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import LearnerOnly
from oppo_actors.bonuses.frame_keys import FrameKeys
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Count

Capacity = Annotated[Count, Field(le=100_000_000, description="States in the replay.")]
SLOT_INDEX_BYTES = 180  # The memory that a slot's key takes, in a dict and in a list.


class VisitReplay(LearnerOnly):
    """A replay with one slot for each distinct frame, which holds its number of visits and the sum of their labels.

    Least squares on the slots' mean labels has the same solution as on all the visits, and trains a rare frame as often
    as a common one. When the replay is full, a new frame takes the place of the one that was first seen longest ago.
    """

    _frames: Tensor
    _sums: Tensor  # For each slot, the sum of its labels, followed by its number of visits.

    def __init__(self, env: EnvInfo, label_size: int, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity
        self._most_slots = min(capacity, env.frame_shape[0]) if env.is_one_hot else capacity
        self._added = 0  # How many slots have ever been filled.
        self._keys_of = FrameKeys(env)
        self._slots: dict[bytes, int] = {}  # From a frame's key to its slot.
        self._keys: list[bytes] = []  # From a slot to its frame's key.
        self._targets: Tensor | None = None  # The cache of `sample_targets`.
        # `get_extra_state` saves these two, since they grow.
        frames = torch.zeros(1, *env.frame_shape, dtype=getattr(torch, env.dtype))
        self.register_buffer("_frames", frames, persistent=False)
        self.register_buffer("_sums", torch.zeros(1, label_size + 1, dtype=torch.float64), persistent=False)

    def add(self, frames: Tensor, labels: Tensor) -> Tensor:
        """Add a visit to each frame, with its label [N, label_size]. Return the frames that are new."""
        self._targets = None
        parts = zip(frames.split(self._capacity), labels.split(self._capacity), strict=True)
        return torch.cat([self._add(*part) for part in parts])

    def sample(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Return the frames and the mean labels of the slots that numbers in [0, 1) choose."""
        return self._read((uniform * len(self._keys)).long())

    def sample_targets(self, uniform: Tensor, target_of: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Sample as `sample` does, but return `target_of(frames, mean labels)` in place of the labels.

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
        """Return as bytes `_added`, which is an int64, and then the sums and the frames of the slots in use."""
        size = len(self._keys)
        parts = torch.tensor([self._added]), self._sums[:size].cpu(), self._frames[:size].cpu()
        return torch.cat([part.flatten().view(torch.uint8) for part in parts])

    def set_extra_state(self, state: Any) -> None:
        self._added = int(state[:8].view(torch.int64))
        self._targets = None
        size = min(self._added, self._capacity)
        self._grow(size)
        sums_end = 8 + self._sums[:size].nbytes
        for buffer, data in (self._sums, state[8:sums_end]), (self._frames, state[sums_end:]):
            buffer[:size] = data.view(buffer.dtype).view(size, *buffer.shape[1:])
        self._keys = self._keys_of(self._frames[:size])
        self._slots = {key: slot for slot, key in enumerate(self._keys)}

    def _read(self, slots: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Return the slots' frames and mean labels."""
        sums = self._sums[slots]
        return self._frames[slots], (sums[:, :-1] / sums[:, -1:].clamp(min=1)).float()

    def _add(self, frames: Tensor, labels: Tensor) -> Tensor:
        """Do what `add` does, for at most `capacity` frames."""
        keys = self._keys_of(frames)
        row_of_new_slot: dict[int, int] = {}
        for row, key in enumerate(keys):
            if key not in self._slots:
                row_of_new_slot[self._take_slot(key)] = row
        self._grow(len(self._keys))
        new_slots = list(row_of_new_slot)
        new_frames = frames[list(row_of_new_slot.values())]
        self._frames[new_slots] = new_frames
        self._sums[new_slots] = 0

        rows = [row for row, key in enumerate(keys) if key in self._slots]  # A later frame may have taken a row's slot.
        slots = torch.tensor([self._slots[keys[row]] for row in rows], device=frames.device)
        visits = torch.cat([labels.to(self._sums), self._sums.new_ones(len(keys), 1)], 1)
        self._sums.index_add_(0, slots, visits[rows])
        return new_frames

    def _take_slot(self, key: bytes) -> int:
        """Give the next slot to the frame with this key. If the replay is full, that slot's old frame is forgotten."""
        slot = self._added % self._capacity
        self._added += 1
        if slot < len(self._keys):
            del self._slots[self._keys[slot]]
            self._keys[slot] = key
        else:
            self._keys.append(key)
        self._slots[key] = slot
        return slot

    def _grow(self, size: int) -> None:
        """Make room for `size` slots. Memory is taken only as frames arrive, so an actor's copy takes none."""
        allocated = len(self._frames)
        if size > allocated:
            more = min(max(size, 2 * allocated), self._capacity) - allocated
            self._frames = torch.cat([self._frames, self._frames.new_zeros(more, *self._frames.shape[1:])])
            self._sums = torch.cat([self._sums, self._sums.new_zeros(more, *self._sums.shape[1:])])
