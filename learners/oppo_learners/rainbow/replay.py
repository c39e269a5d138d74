"""Rainbow's prioritised n-step replay keeps each environment's frames in a ring buffer on the learner's device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.segment import Segment
from oppo_learners.rainbow.settings import RainbowExperiment
from oppo_learners.rainbow.sum_tree import SumTree


class Batch(NamedTuple):
    state: Tensor
    action: Tensor
    reward: Tensor  # The n-step sum.
    discount: Tensor  # On `next_state`'s value; 0 after a terminal state.
    next_state: Tensor


class Replay:
    """A slot holds one frame and the transition that starts from it.

    Slots follow an environment's frames in order. The true last frame of a truncated episode, which its last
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
        self.priorities = SumTree(size, device)
        self.max_priority = torch.ones((), device=device)
        self.cursor = np.zeros(experiment.num_envs, np.int64)
        """This is the position of each environment's newest frame, counted without wrapping."""
        self.age = np.zeros(experiment.num_envs, np.int64)  # This is the age of that frame.

    def __len__(self) -> int:
        """Return the number of transitions that can be drawn."""
        return int(self.priorities.values.count_nonzero())

    def covers(self, cursor: np.ndarray) -> bool:
        """Return whether a frame written at or before these positions may still be in a ring."""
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
        """Draw a slot from each of N equal slices of the total priority, given N float64 numbers in [0, 1)."""
        count = len(uniform)
        return self.priorities.find((torch.arange(count, device=self._device) + uniform) / count)

    def at(self, slot: Tensor) -> Batch:
        """Return the n-step transitions that start from these slots."""
        state, next_state = self._stacks(torch.cat([slot, self._next_slot[slot]])).chunk(2)
        action, reward, discount = self._action[slot], self._reward[slot], self._discount[slot]
        return Batch(state, action, reward, discount, next_state)

    def rewards_and_discounts(self) -> tuple[Tensor, Tensor]:
        """Return the n-step reward and the discount in every slot. One that cannot be drawn has the reward 0."""
        return torch.where(self.priorities.values > 0, self._reward, 0), self._discount

    def reprioritise(self, slot: Tensor, priority: Tensor) -> None:
        """Set the priorities of slots. They must have been drawn since the last `add`, which may overwrite slots."""
        self.priorities.set(slot, priority)
        self.max_priority.clamp_(min=priority.max())

    def _slots(self, position: np.ndarray) -> np.ndarray:
        """Return the slots at positions [..., N]. The rings are interleaved, so that memory fills from its start."""
        return position % self._length * len(self.cursor) + np.arange(len(self.cursor))

    def _write(self, slot: np.ndarray, frames: np.ndarray, age: np.ndarray) -> None:
        self._frames.index_copy_(0, self._tensor(slot), self._tensor(frames))
        self._age[self._tensor(slot)] = self._tensor(age)

    def _stacks(self, slot: Tensor) -> Tensor:
        if self._env.stack == 1:
            return self._frames.index_select(0, slot)
        places = (slot[:, None] - self._back * len(self.cursor)) % len(self._frames)
        frames = self._frames.index_select(0, places.flatten()).unflatten(0, places.shape)
        frames.flatten(2).mul_((self._back <= self._age[slot][:, None]).to(frames.dtype)[:, :, None])
        return frames.view(len(slot), *self._env.observation_shape)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)


class Steps(NamedTuple):
    """These are a round's steps as the n-step accumulator takes them. Each array is [T, N]."""

    slot: np.ndarray
    next_slot: np.ndarray  # Where the state after the step is.
    reward: np.ndarray
    ended: np.ndarray
    terminal: np.ndarray  # The episode ended with nothing to bootstrap from.


class Windows(NamedTuple):
    """These are closed n-step windows. Each array is flat, with an entry for each window."""

    slot: np.ndarray
    next_slot: np.ndarray
    reward: np.ndarray
    discount: np.ndarray


class NStepAccumulator:
    """This sums rewards over windows that close after n steps or with their episode. Open ones await the next round."""

    def __init__(self, n: int, gamma: float) -> None:
        self._n, self._gamma = n, gamma
        self._tail: Steps | None = None
        self._tail_closed = np.zeros((0, 1), bool)  # This marks the windows of the tail that were returned already.

    def push(self, steps: Steps) -> Windows:
        """Return the windows that these steps close, each exactly once."""
        if self._tail is not None:
            steps = Steps(*(np.concatenate(pair) for pair in zip(self._tail, steps, strict=True)))
        count = len(steps.slot)
        reward, discount = np.zeros((2, *steps.slot.shape))
        next_slot, closed = np.zeros_like(steps.slot), np.zeros(steps.slot.shape, bool)
        for ahead in range(min(self._n, count)):
            starts, is_open = slice(count - ahead), ~closed[: count - ahead]
            reward[starts] += is_open * self._gamma**ahead * steps.reward[ahead:].astype(float)
            closing = is_open & (steps.ended[ahead:] | (ahead == self._n - 1))
            discount[starts] += (closing & ~steps.terminal[ahead:]) * self._gamma ** (ahead + 1)
            next_slot[starts] += closing * steps.next_slot[ahead:]
            closed[starts] |= closing

        new = closed.copy()
        new[: len(self._tail_closed)] &= ~self._tail_closed
        keep = slice(max(count - (self._n - 1), 0), None)
        self._tail, self._tail_closed = Steps(*(column[keep] for column in steps)), closed[keep]
        return Windows(
            steps.slot[new], next_slot[new], reward[new].astype(np.float32), discount[new].astype(np.float32)
        )
