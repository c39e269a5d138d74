"""A segment is the experience that one group collects in one round."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields

import numpy as np

from oppo_actors.arrays import Arrays, decode
from oppo_actors.recycling import recycled_array

BYTES_FOR_A_THREAD, MAX_THREADS = 32_000_000, 8  # A large round is joined by several.


@dataclass(frozen=True)
class Segment:
    """This holds T steps of B environments whose observations stack S frames. Joined segments make a whole round."""

    frames: np.ndarray
    """These are [S + T, B, ...]: the first observation's stack, and then the frame seen after each step.

    Where a step ends an episode, that is the next episode's first frame.
    """
    last_frames: np.ndarray
    """These are [E, ...]: the true last frame of each episode that ended, by step and then by environment."""
    actions: np.ndarray  # [T, B], as are the next five
    rewards: np.ndarray  # These are raw, and the learner clips them.
    terminated: np.ndarray
    truncated: np.ndarray
    log_probs: np.ndarray
    novelty: np.ndarray
    values: np.ndarray  # [T, B, value heads], under the weights that acted
    hidden: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 0), np.float32))
    """This is [1, B, size]: a recurrent policy's state before the first step. It is empty for any other policy."""

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def stack(self) -> int:
        return len(self.frames) - len(self.actions)

    def final_observations(self) -> np.ndarray:
        """Return what each environment shows after the last step, which is the next round's first observation."""
        frames = self.frames[-self.stack :].copy()
        for back, ended in enumerate(self.ended[::-1][: self.stack - 1], 1):
            frames[:-back, ended] = 0
        stacks = np.ascontiguousarray(frames.swapaxes(0, 1))
        return frames[0] if self.stack == 1 else stacks.reshape(len(stacks), -1, *stacks.shape[-2:])

    def frame_pool(self) -> np.ndarray:
        """Return a blank frame, `frames` and then `last_frames`, in one array. A joined round lies in one already."""
        flat, pool = self.frames.reshape(-1, *self.frames.shape[2:]), self.frames.base
        if isinstance(pool, np.ndarray) and pool.shape == (1 + len(flat) + len(self.last_frames), *flat.shape[1:]):
            views = zip(_parts_of(pool, *self.frames.shape[:2]), (self.frames, self.last_frames), strict=True)
            if all(part.__array_interface__ == own.__array_interface__ for part, own in views) and not pool[0].any():
                return pool
        return np.concatenate([np.zeros_like(flat[:1]), flat, self.last_frames])

    def arrays(self) -> Arrays:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def join(segments: Sequence[Segment]) -> Segment:
    """Join the segments of several groups into one, with their environments side by side in the order given."""
    return _join([segment.arrays() for segment in segments], lambda group: segments[group].frames)


def join_encoded(segments: Sequence[bytes]) -> Segment:
    """Join encoded segments. Each one's frames go to their place while they are still in the cache."""
    all_but_frames = range(1, len(fields(Segment)))
    columns = [decode(data, all_but_frames) for data in segments]
    return _join(columns, lambda group: decode(segments[group], [0])["frames"])


def _join(groups: Sequence[Arrays], frames_of: Callable[[int], np.ndarray]) -> Segment:
    names = (each.name for each in fields(Segment) if not each.name.endswith("frames"))
    joined = {name: np.concatenate([group[name] for group in groups], axis=1) for name in names}
    steps = np.concatenate([np.nonzero(group["terminated"] | group["truncated"])[0] for group in groups])
    starts, first = np.cumsum([0, *(group["actions"].shape[1] for group in groups)]), frames_of(0)

    pool = recycled_array((1 + len(first) * starts[-1] + len(steps), *first.shape[2:]), first.dtype)
    frames, last_frames = _parts_of(pool, len(first), starts[-1])
    pool[0] = 0
    last_frames[:] = np.concatenate([group["last_frames"] for group in groups])[np.argsort(steps, kind="stable")]

    def fill(group: int) -> None:
        frames[:, starts[group] : starts[group + 1]] = frames_of(group) if group else first

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(pool.nbytes // BYTES_FOR_A_THREAD, MAX_THREADS, cores)
    with ThreadPoolExecutor(max(threads, 1)) as executor:  # It starts no thread until it is used.
        list((executor.map if threads > 1 else map)(fill, range(len(groups))))
    return Segment(frames=frames, last_frames=last_frames, **joined)


def _parts_of(pool: np.ndarray, rows: int, envs: int) -> tuple[np.ndarray, np.ndarray]:
    return pool[1 : 1 + rows * envs].reshape(rows, envs, *pool.shape[1:]), pool[1 + rows * envs :]
