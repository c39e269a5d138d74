"""A segment is the experience that one group collects in one round."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from oppo_actors.arrays import Arrays, array_count, decode, prefixed, under
from oppo_actors.recycling import recycled_array
from oppo_actors.rollout.bonus_inputs import INFO_AFTER, check_one_shape

BYTES_PER_THREAD = 32_000_000
"""A large round's frames are copied together by several threads, each of which gets at least this much."""
MAX_THREADS = 8

_COLUMNS = ("actions", "rewards", "terminated", "truncated", "novelty")
_MASKS = ("action_masks", "next_action_masks")
_EXTRAS = "extras"
_FIRST_MEMORY = "first_memory"
_BONUS_INPUTS = "bonus_inputs"


@dataclass(frozen=True)
class Segment:
    """T steps of B environments whose observations stack S frames. Joined segments make a whole round."""

    frames: np.ndarray
    """[S + T, B, ...]: the first observation's stack, and then the frame seen after each step.

    Where a step ends an episode, that is the next episode's first frame.
    """
    last_frames: np.ndarray
    """[E, ...]: the true last frame of each episode that ended, by step and then by environment."""
    actions: np.ndarray  # [T, B, *action shape]
    rewards: np.ndarray  # [T, B], raw: the learner clips them
    terminated: np.ndarray  # [T, B]
    truncated: np.ndarray  # [T, B]
    novelty: np.ndarray  # [T, B]
    extras: Arrays = field(default_factory=dict)
    """What the policy recorded at each step, each [T, B, ...]."""
    first_memory: Arrays = field(default_factory=dict)
    """The policy's memory before the first step, each [B, ...]. A recurrent network is unrolled from it."""
    bonus_inputs: Arrays = field(default_factory=dict)
    """What was recorded for a user's bonus alone, each [T, B, ...]. `bonus_inputs.py` has the names."""
    action_masks: np.ndarray | None = None
    """[T + 1, B, entries]: the legal actions at each step, and then at the next round's first. None without masks."""
    next_action_masks: np.ndarray | None = None
    """[T, B, entries]: those of the state that each step led to, which at an episode's end is its true last state."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Undo `arrays`. Any other names are ignored."""
        return cls(
            frames=arrays["frames"],
            last_frames=arrays["last_frames"],
            **{name: arrays[name] for name in _COLUMNS},
            extras=under(_EXTRAS, arrays),
            first_memory=under(_FIRST_MEMORY, arrays),
            bonus_inputs=under(_BONUS_INPUTS, arrays),
            action_masks=arrays.get("action_masks"),
            next_action_masks=arrays.get("next_action_masks"),
        )

    def arrays(self) -> Arrays:
        """Return the segment as named arrays, with `frames` first."""
        arrays = {"frames": self.frames, "last_frames": self.last_frames}
        arrays |= {name: getattr(self, name) for name in _COLUMNS}
        if self.action_masks is not None:
            arrays |= {name: getattr(self, name) for name in _MASKS}
        arrays |= prefixed(_EXTRAS, self.extras) | prefixed(_FIRST_MEMORY, self.first_memory)
        return arrays | prefixed(_BONUS_INPUTS, self.bonus_inputs)

    @property
    def shape(self) -> tuple[int, int]:
        """(T, B)"""
        steps, envs = self.rewards.shape
        return steps, envs

    @property
    def size(self) -> int:
        """The number of transitions, T × B."""
        return self.rewards.size

    @property
    def stack(self) -> int:
        """S, the number of frames in an observation."""
        return len(self.frames) - len(self.rewards)

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def final_observations(self) -> np.ndarray:
        """Return what each environment shows after the last step, which is the next round's first observation."""
        frames = self.frames[-self.stack :].copy()
        if self.stack == 1:
            return frames[0]
        # Where an episode began within the stack, the frames before its first are blank.
        for steps_ago, ended in enumerate(self.ended[::-1][: self.stack - 1], 1):
            frames[:-steps_ago, ended] = 0
        stacks = np.ascontiguousarray(frames.swapaxes(0, 1))
        return stacks.reshape(len(stacks), -1, *stacks.shape[-2:])

    def frame_pool(self) -> np.ndarray:
        """Return one array of a blank frame, `frames` and then `last_frames`. For a joined round it needs no copy."""
        pool = self.frames.base
        if isinstance(pool, np.ndarray) and self._is_own_pool(pool):
            return pool
        flat = self.frames.reshape(-1, *self.frames.shape[2:])
        return np.concatenate([np.zeros_like(flat[:1]), flat, self.last_frames])

    def _is_own_pool(self, pool: np.ndarray) -> bool:
        rows, envs, *frame_shape = self.frames.shape
        if pool.shape != (1 + rows * envs + len(self.last_frames), *frame_shape):
            return False
        frames, last_frames = _views_of_pool(pool, rows, envs)
        is_blank_first = not pool[0].any()
        return is_blank_first and _is_same_view(frames, self.frames) and _is_same_view(last_frames, self.last_frames)


def join(segments: Sequence[Segment]) -> Segment:
    """Join the segments of several groups into one, with their environments side by side in the order given."""
    return _join([segment.arrays() for segment in segments], lambda group: segments[group].frames)


def join_encoded(segments: Sequence[bytes]) -> Segment:
    """Join encoded segments. Frames are decoded one segment at a time, and copied while they are still in the cache."""
    all_but_frames = range(1, array_count(segments[0]))
    groups = [decode(data, all_but_frames) for data in segments]
    return _join(groups, lambda group: decode(segments[group], [0])["frames"])


def _join(groups: Sequence[Arrays], frames_of: Callable[[int], np.ndarray]) -> Segment:
    info_prefix = f"{_BONUS_INPUTS}/{INFO_AFTER}"
    for key in under(info_prefix, groups[0]):
        check_one_shape(key, [group[f"{info_prefix}/{key}"].shape[2:] for group in groups])
    joined = {}
    for name in groups[0]:
        if name not in ("frames", "last_frames"):
            env_axis = 0 if name.startswith(_FIRST_MEMORY) else 1
            joined[name] = np.concatenate([group[name] for group in groups], axis=env_axis)
    return Segment.from_arrays(joined | _join_frames(groups, frames_of))


def _join_frames(groups: Sequence[Arrays], frames_of: Callable[[int], np.ndarray]) -> Arrays:
    """Return the round's `frames` and `last_frames`, as views of one array that is its `frame_pool`."""
    first_envs = np.cumsum([0, *(group["rewards"].shape[1] for group in groups)])
    num_envs = first_envs[-1]
    ending_steps = np.concatenate([np.nonzero(group["terminated"] | group["truncated"])[0] for group in groups])
    of_first_group = frames_of(0)
    rows, _, *frame_shape = of_first_group.shape

    pool = recycled_array((1 + rows * num_envs + len(ending_steps), *frame_shape), of_first_group.dtype)
    pool[0] = 0
    frames, last_frames = _views_of_pool(pool, rows, num_envs)
    by_step = np.argsort(ending_steps, kind="stable")
    last_frames[:] = np.concatenate([group["last_frames"] for group in groups])[by_step]

    def copy_frames(group: int) -> None:
        frames[:, first_envs[group] : first_envs[group + 1]] = frames_of(group) if group else of_first_group

    threads = min(pool.nbytes // BYTES_PER_THREAD, MAX_THREADS, _usable_cores())
    if threads > 1:
        with ThreadPoolExecutor(threads) as executor:
            list(executor.map(copy_frames, range(len(groups))))
    else:
        for group in range(len(groups)):
            copy_frames(group)
    return {"frames": frames, "last_frames": last_frames}


def _views_of_pool(pool: np.ndarray, rows: int, envs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where `frames` and `last_frames` lie in a frame pool."""
    end_of_frames = 1 + rows * envs
    return pool[1:end_of_frames].reshape(rows, envs, *pool.shape[1:]), pool[end_of_frames:]


def _is_same_view(left: np.ndarray, right: np.ndarray) -> bool:
    return left.__array_interface__ == right.__array_interface__


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # Not on macOS.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
