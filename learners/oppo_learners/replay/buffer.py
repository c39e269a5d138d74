"""Uniform and prioritised n-step replay, with a ring buffer of frames for each environment on the learner's device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppo_actors.arrays import Arrays
from oppo_actors.determinism import to_arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.segment import Segment
from oppo_learners.replay.n_step import NStepAccumulator, StoredSteps
from oppo_learners.replay.sizes import NO_COLUMNS, Column, action_dtype
from oppo_learners.replay.sum_tree import SumTree
from oppo_learners.settings import Experiment

TINY = 1e-10
"""Keeps a priority above 0, and an importance weight finite."""


@dataclass
class BatchMasks:
    """The action masks [rows, actions] of a batch's states and next states."""

    of_state: Tensor
    of_next_state: Tensor
    was_next_read: bool = False  # A loss that has not read it would bootstrap from illegal actions.


class ReplayBatch(NamedTuple):
    """N-step transitions from a replay. Every tensor but `noise` has a row for each."""

    state: Tensor
    action: Tensor
    reward: Tensor  # The discounted sum over the n steps.
    discount: Tensor  # The factor on the value of `next_state`, which is 0 after a terminal state.
    next_state: Tensor
    noise: Tensor = torch.empty(0)
    """Standard normal numbers for the whole update, in the `noise_shape` that the learner asked for."""
    columns: Mapping[str, Tensor] = NO_COLUMNS
    """The learner's own columns by name, as they were stored with the first of the n steps."""
    masks: BatchMasks | None = None

    @property
    def action_mask(self) -> Tensor | None:
        """Which actions are legal in `state`, [rows, actions]. None if the run has no masks."""
        return None if self.masks is None else self.masks.of_state

    @property
    def next_action_mask(self) -> Tensor | None:
        """The same for `next_state`. It allows some action in every row, even after a terminal state."""
        if self.masks is None:
            return None
        self.masks.was_next_read = True
        return self.masks.of_next_state


class Replay:
    """A replay that draws every transition with the same probability.

    A slot holds one frame, its action mask and the transition that starts from it, so stacked frames are stored only
    once. Each environment's frames fill its slots in order. The last frame of a truncated episode takes a slot too,
    because the episode's last transitions bootstrap from it.

    A slot has the priority 0 while it holds no complete transition. Only `PrioritizedReplay` has others than 0 and 1.
    """

    def __init__(
        self,
        experiment: Experiment,
        env: EnvInfo,
        device: torch.device,
        *,
        capacity: int,
        n_step: int,
        columns: Mapping[str, Column] = NO_COLUMNS,
    ) -> None:
        self._env = env
        self._device = device
        self._num_envs = experiment.num_envs
        self._bootstrap_truncated = experiment.bootstrap_truncated
        self._ring_length = capacity // experiment.num_envs
        self._n_step = NStepAccumulator(n_step, experiment.gamma)
        size = self._ring_length * experiment.num_envs

        # Left uninitialised, so that on a CPU memory is taken only as the rings fill.
        self._frames = torch.empty(size, *env.frame_shape, dtype=getattr(torch, env.dtype), device=device)
        # A frame's age is the number of earlier frames of its episode, as far as a stack needs them.
        self._age = torch.zeros(size, dtype=torch.int64, device=device)
        self._action = torch.zeros(size, *env.actions.shape, dtype=getattr(torch, action_dtype(env)), device=device)
        self._masks = torch.ones(size, env.mask_size, dtype=torch.bool, device=device)
        self._next_slot = torch.zeros(size, dtype=torch.int64, device=device)
        self._reward = torch.zeros(size, device=device)
        self._discount = torch.zeros(size, device=device)
        self._columns = {
            name: torch.zeros(size, *column.shape, dtype=getattr(torch, column.dtype), device=device)
            for name, column in columns.items()
        }
        self._stack_offsets = torch.arange(env.stack - 1, -1, -1, device=device)  # Steps back, for a stack's frames.

        self.priorities = SumTree(size, device)
        self.max_priority = torch.ones((), device=device)
        """The largest priority ever seen, which new transitions get."""
        self.cursor = np.zeros(experiment.num_envs, np.int64)
        """The position of each environment's newest frame, counted without wrapping around the ring."""
        self.age = np.zeros(experiment.num_envs, np.int64)
        """The age of each environment's newest frame."""

    def __len__(self) -> int:
        """Return the number of transitions that can be drawn."""
        return int(self.priorities.values.count_nonzero())

    def covers(self, cursor: np.ndarray) -> bool:
        """Return whether a frame written at or before these positions may still be in a ring."""
        return bool((cursor > self.cursor - self._ring_length).any())

    def add(self, segment: Segment, reward: np.ndarray, columns: Mapping[str, np.ndarray] = NO_COLUMNS) -> None:
        """Append a whole round, with `reward` [T, N] in place of its raw rewards, and `columns` of [T, N, ...]."""
        self._check_columns(columns, segment.shape)
        stack = segment.stack
        ended = segment.ended
        truncated = segment.truncated & self._bootstrap_truncated

        # Positions and ages are [T + 1, N]: for the state before each step, and for the state after the last one.
        slots_taken = (1 + truncated).cumsum(0)
        position = self.cursor + np.concatenate([np.zeros_like(self.cursor)[None], slots_taken])
        step = np.arange(len(position))[:, None]
        episode_start = np.maximum.accumulate(np.concatenate([-self.age[None], np.where(ended, step[1:], -stack)]))
        age = np.minimum(step - episode_start, stack - 1)

        slot = self._slots(position)
        next_slot = self._slots(position[:-1] + 1)
        self._write(slot.ravel(), segment.frames[stack - 1 :].reshape(-1, *self._env.frame_shape), age.ravel())
        self._write(next_slot[truncated], segment.last_frames[truncated[ended]], age[:-1][truncated] + 1)
        if segment.action_masks is not None and segment.next_action_masks is not None:
            self._masks[self._tensor(slot)] = self._tensor(segment.action_masks)
            self._masks[self._tensor(next_slot[truncated])] = self._tensor(segment.next_action_masks[truncated])
        self._action[self._tensor(slot[:-1])] = self._tensor(segment.actions).to(self._action.dtype)
        for name, stored in self._columns.items():
            stored[self._tensor(slot[:-1])] = self._tensor(columns[name]).to(stored.dtype)
        self.cursor = position[-1]
        self.age = age[-1]

        # The oldest frames have just lost the earlier frames of their stacks, so they can no longer be drawn either.
        oldest = self._slots(self.cursor + np.arange(1, stack)[:, None])
        incomplete = self._tensor(np.concatenate([slot.ravel(), next_slot[truncated], oldest.ravel()]))
        self.priorities.set(incomplete, torch.zeros((), device=self._device))

        windows = self._n_step.push(StoredSteps(slot[:-1], next_slot, reward, ended, terminal=ended & ~truncated))
        complete = self._tensor(windows.slot)
        self._next_slot[complete] = self._tensor(windows.next_slot)
        self._reward[complete] = self._tensor(windows.reward)
        self._discount[complete] = self._tensor(windows.discount)
        self.priorities.set(complete, self.max_priority)

    def draw(self, uniform: Tensor) -> Tensor:
        """Draw a slot from each of N equal slices of the total priority, given N float64 numbers in [0, 1)."""
        count = len(uniform)
        return self.priorities.find((torch.arange(count, device=self._device) + uniform) / count)

    def at(self, slots: Tensor) -> ReplayBatch:
        """Return the n-step transitions that start from these slots."""
        both_ends = torch.cat([slots, self._next_slot[slots]])
        state, next_state = self._observations(both_ends).chunk(2)
        masks = None
        if self._env.has_action_masks:
            mask, next_mask = self._masks[both_ends].chunk(2)
            masks = BatchMasks(mask, next_mask)
        return ReplayBatch(
            state,
            self._action[slots],
            self._reward[slots],
            self._discount[slots],
            next_state,
            columns={name: stored[slots] for name, stored in self._columns.items()},
            masks=masks,
        )

    def evenly_spaced(self, count: int) -> ReplayBatch:
        """Return a sample that needs no random numbers: the middle of each of `count` slices of the total priority."""
        return self.at(self.draw(torch.full((count,), 0.5, dtype=torch.float64, device=self._device)))

    def rewards_and_discounts(self) -> tuple[Tensor, Tensor]:
        """Return the n-step reward and the discount in every slot. A slot that cannot be drawn has the reward 0."""
        return torch.where(self.priorities.values > 0, self._reward, 0), self._discount

    def loss_weights(self, slots: Tensor) -> Tensor:
        """Return the factor on the loss of each transition of a drawn batch."""
        return torch.ones(len(slots), device=self._device)

    def report_losses(self, slots: Tensor, losses: Tensor) -> None:
        """Take note of a drawn batch's losses. Call it before the next `add`, which may overwrite the slots."""

    def updated_tensors(self) -> list[Tensor]:
        """Return the tensors that `report_losses` may change."""
        return [*self.priorities.tensors(), self.max_priority]

    def state(self) -> Arrays:
        """Return the priorities. The transitions are not in it: a checkpoint has those from the `ReplayLog`."""
        return to_arrays({"priorities": self.priorities.values, "max_priority": self.max_priority})

    def restore(self, state: Arrays) -> None:
        priorities = self._tensor(state["priorities"])
        self.priorities.set(torch.arange(len(priorities), device=self._device), priorities)
        self.max_priority.copy_(torch.tensor(state["max_priority"]))

    def _check_columns(self, columns: Mapping[str, np.ndarray], round_shape: tuple[int, int]) -> None:
        expected = {name: [*round_shape, *stored.shape[1:]] for name, stored in self._columns.items()}
        given = {name: list(array.shape) for name, array in columns.items()}
        if given != expected:
            raise BrokenRule(f"the replay was declared with columns of the shapes {expected}, and was given {given}")

    def _slots(self, position: np.ndarray) -> np.ndarray:
        """Return the slots at positions [..., N]. The rings are interleaved, so that memory fills from its start."""
        return position % self._ring_length * self._num_envs + np.arange(self._num_envs)

    def _write(self, slots: np.ndarray, frames: np.ndarray, age: np.ndarray) -> None:
        self._frames.index_copy_(0, self._tensor(slots), self._tensor(frames))
        self._age[self._tensor(slots)] = self._tensor(age)

    def _observations(self, slots: Tensor) -> Tensor:
        """Return the stacks that end in these slots, with blanks for the frames from before an episode's start."""
        if self._env.stack == 1:
            return self._frames.index_select(0, slots)
        stack_slots = (slots[:, None] - self._stack_offsets * self._num_envs) % len(self._frames)
        frames = self._frames.index_select(0, stack_slots.flatten()).unflatten(0, stack_slots.shape)
        is_in_episode = self._stack_offsets <= self._age[slots][:, None]
        frames.flatten(2).mul_(is_in_episode.to(frames.dtype)[:, :, None])
        return frames.view(len(slots), *self._env.observation_shape)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)


class PrioritizedReplay(Replay):
    """A replay that draws a transition in proportion to the root of its last loss, as Dopamine's Rainbow does."""

    def loss_weights(self, slots: Tensor) -> Tensor:
        return importance_weights(self.priorities.values[slots])

    def report_losses(self, slots: Tensor, losses: Tensor) -> None:
        # A diverged loss must reach the learner's check at the end of the round, and not break the sampling first.
        self.set_priorities(slots, priority(losses).nan_to_num(nan=1.0, posinf=1.0))

    def set_priorities(self, slots: Tensor, priorities: Tensor) -> None:
        self.priorities.set(slots, priorities)
        self.max_priority.clamp_(min=priorities.max())


def priority(loss: Tensor) -> Tensor:
    return (loss + TINY).sqrt()


def importance_weights(priorities: Tensor) -> Tensor:
    """Return a batch's importance weights. The exponent is a fixed 0.5, and the largest weight is 1."""
    weights = (priorities + TINY).rsqrt()
    return weights / weights.max()
