"""The prioritised replay: each environment's single frames in a ring of its own, on the learner's device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.segment import Segment
from oppo_learners.rainbow.n_step import NStepAccumulator, Steps
from oppo_learners.rainbow.priorities import Priorities
from oppo_learners.rainbow.settings import RainbowExperiment


class Sample(NamedTuple):
    slot: Tensor
    state: Tensor
    action: Tensor
    reward: Tensor  # The n-step sum.
    discount: Tensor  # On `next_state`'s value; 0 after a terminal state.
    next_state: Tensor
    priority: Tensor


class Replay:
    """A slot holds one frame and the transition that starts from it.

    Slots follow an environment's frames in order. The true last frame of a cut episode, which its last
    transitions bootstrap from, takes a slot too, with no priority. A slot's age says how many frames before it
    belong to its episode.
    """

    def __init__(self, experiment: RainbowExperiment, env: EnvInfo, device: torch.device) -> None:
        self._env, self._device, self._bootstrap = env, device, experiment.bootstrap_truncated
        self._length = experiment.rainbow.replay_capacity // experiment.num_envs
        size = self._length * experiment.num_envs
        # Left uninitialised, so that on a CPU memory is taken only as the rings fill.
        self._frames = torch.empty(size, *env.frame_shape, dtype=getattr(torch, env.dtype), device=device)
        self._age, self._action, self._next_slot = torch.zeros(3, size, dtype=torch.int64, device=device)
        self._reward, self._discount = torch.zeros(2, size, device=device)
        self._back = torch.arange(env.stack - 1, -1, -1, device=device)
        self._n_step = NStepAccumulator(experiment.rainbow.n_step, experiment.gamma)
        self.priorities = Priorities(size, device)
        self.max_priority = torch.ones((), device=device)
        self.cursor = np.zeros(experiment.num_envs, np.int64)
        """Where each environment's newest frame is, counted without wrapping."""
        self.age = np.zeros(experiment.num_envs, np.int64)
        """The age of that frame."""

    def __len__(self) -> int:
        """How many transitions can be drawn."""
        return int(self.priorities.values.count_nonzero())

    def covers(self, cursor: np.ndarray) -> bool:
        """Whether a frame written at or before these positions may still be in a ring."""
        return bool((cursor > self.cursor - self._length).any())

    def add(self, segment: Segment, reward: np.ndarray) -> None:
        """Append a whole round. Its newly closed windows get the largest priority ever seen."""
        stack, ended = segment.stack, segment.ended
        truncated = segment.truncated & self._bootstrap
        position = self.cursor + np.concatenate([np.zeros_like(self.cursor)[None], (1 + truncated).cumsum(0)])
        row = np.arange(len(position))[:, None]
        episode_start = np.maximum.accumulate(np.concatenate([-self.age[None], np.where(ended, row[1:], -stack)]))
        age = np.minimum(row - episode_start, stack - 1)

        slot, after = self._slots(position), self._slots(position[:-1] + 1)
        self._write(slot.ravel(), segment.frames[stack - 1 :].reshape(-1, *self._env.frame_shape), age.ravel())
        self._write(after[truncated], segment.last_frames[truncated[ended]], age[:-1][truncated] + 1)
        self._action[self._tensor(slot[:-1])] = self._tensor(segment.actions).long()
        self.cursor, self.age = position[-1], age[-1]

        # The oldest frames have just lost the ones that they were stacked on.
        orphans = self._slots(self.cursor + np.arange(1, stack)[:, None])
        stale = self._tensor(np.concatenate([slot.ravel(), after[truncated], orphans.ravel()]))
        self.priorities.set(stale, torch.zeros((), device=self._device))

        windows = self._n_step.push(Steps(slot[:-1], after, reward, ended, ended & ~truncated))
        closed = self._tensor(windows.slot)
        self._next_slot[closed] = self._tensor(windows.next_slot)
        self._reward[closed], self._discount[closed] = self._tensor(windows.reward), self._tensor(windows.discount)
        self.priorities.set(closed, self.max_priority)

    def draw(self, uniform: Tensor) -> Tensor:
        """A slot from each of N equal slices of the total priority, given N float64 numbers in [0, 1)."""
        count = len(uniform)
        return self.priorities.find((torch.arange(count, device=self._device) + uniform) / count)

    def sample(self, uniform: Tensor) -> Sample:
        return self.at(self.draw(uniform))

    def at(self, slot: Tensor) -> Sample:
        state, next_state = self._stacks(torch.cat([slot, self._next_slot[slot]])).chunk(2)
        action, reward, discount = self._action[slot], self._reward[slot], self._discount[slot]
        return Sample(slot, state, action, reward, discount, next_state, self.priorities.values[slot])

    def reprioritise(self, slot: Tensor, priority: Tensor) -> None:
        """Only for slots drawn since the last `add`, which therefore cannot have been overwritten."""
        self.priorities.set(slot, priority)
        self.max_priority.clamp_(min=priority.max())

    def priority_tensors(self) -> list[Tensor]:
        """Every tensor that `reprioritise` changes."""
        return [*self.priorities.tensors(), self.max_priority]

    def _slots(self, position: np.ndarray) -> np.ndarray:
        """Rings are interleaved, so that memory fills from its start."""
        return position % self._length * len(self.cursor) + np.arange(len(self.cursor))

    def _write(self, slot: np.ndarray, frames: np.ndarray, age: np.ndarray) -> None:
        self._frames.index_copy_(0, self._tensor(slot), self._tensor(frames))
        self._age[self._tensor(slot)] = self._tensor(age)

    def _stacks(self, slot: Tensor) -> Tensor:
        if self._env.stack == 1:
            return self._frames.index_select(0, slot)
        places = (slot[:, None] - self._back * len(self.cursor)) % len(self._frames)
        frames = self._frames.index_select(0, places.flatten()).unflatten(0, places.shape)
        return frames.mul_((self._back <= self._age[slot][:, None]).to(frames.dtype)[:, :, None, None])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)
