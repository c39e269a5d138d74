"""This module presents a segment as a batch of transitions, whose frames are stacked only when they are asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from oppo_actors.devices import upload
from oppo_actors.rollout.segment import Segment


@dataclass(frozen=True)
class Transitions:
    """This is a batch of N transitions, by step and then by environment. Index it like a tensor to get fewer.

    `state`, `action`, `next_state`, `frame`, `len` and indexing are public. Images are uint8.
    """

    _pool: Tensor  # This holds every frame once. Entry 0 is the blank that precedes an episode.
    _state: Tensor  # [N, S] indices in the pool
    _next_state: Tensor
    action: Tensor  # [N], int64
    _score_next: bool

    @classmethod
    def of(cls, segment: Segment, device: torch.device | str = "cpu", scored: str = "next_state") -> "Transitions":
        (steps, envs), stack, ended = segment.actions.shape, segment.stack, segment.ended
        frames = segment.frames.reshape(-1, *segment.frames.shape[2:])
        pool = np.concatenate([np.zeros_like(frames[:1]), frames, segment.last_frames])

        place = 1 + np.arange(len(frames)).reshape(-1, envs)
        episode = np.concatenate([np.zeros((stack, envs), int), ended.cumsum(0)])
        current = episode[stack - 1 : -1]
        state = np.stack([place[i : i + steps] * (episode[i : i + steps] == current) for i in range(stack)], axis=-1)
        newest = place[stack:].copy()
        newest[ended] = 1 + len(frames) + np.arange(len(segment.last_frames))
        next_state = np.concatenate([state[..., 1:], newest[..., None]], axis=-1)

        arrays = pool, state.reshape(-1, stack), next_state.reshape(-1, stack), segment.actions.astype(np.int64).ravel()
        frames_, state_, next_state_, action = (upload(array, device) for array in arrays)
        return cls(frames_, state_, next_state_, action, scored == "next_state")

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: slice | Tensor | np.ndarray) -> "Transitions":
        return replace(self, _state=self._state[rows], _next_state=self._next_state[rows], action=self.action[rows])

    @cached_property
    def state(self) -> Tensor:
        """The states are [N, *observation_shape]. Where frames are stacked, the newest comes last."""
        return self._observations(self._state)

    @cached_property
    def next_state(self) -> Tensor:
        """These are shaped like `state`. An episode ends on its true last state, never on the next episode's first."""
        return self._observations(self._next_state)

    @cached_property
    def frame(self) -> Tensor:
        """This is the newest frame, [N, *frame_shape], of the state that `bonus.scored` names."""
        return self._pool.index_select(0, (self._next_state if self._score_next else self._state)[:, -1])

    def _observations(self, indices: Tensor) -> Tensor:
        frames = self._pool.index_select(0, indices.reshape(-1))
        return frames if indices.shape[1] == 1 else frames.unflatten(0, indices.shape).flatten(1, -3)
