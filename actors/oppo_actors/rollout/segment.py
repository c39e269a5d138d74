"""A segment is the experience that one group collects in one round."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from oppo_actors.arrays import Arrays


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

    def arrays(self) -> Arrays:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def join(segments: Sequence[Segment]) -> Segment:
    """Join the segments of several groups into one, with their environments side by side in the order given."""
    joined = {
        each.name: np.concatenate([getattr(segment, each.name) for segment in segments], axis=1)
        for each in fields(Segment)
        if each.name != "last_frames"
    }
    steps = np.concatenate([np.nonzero(segment.ended)[0] for segment in segments])
    last_frames = np.concatenate([segment.last_frames for segment in segments])
    return Segment(last_frames=last_frames[np.argsort(steps, kind="stable")], **joined)
