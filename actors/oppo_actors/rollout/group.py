"""Playing a group: the unit of scheduling, of random numbers and of batched inference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.base import Env, EnvInfo
from oppo_actors.rollout.segment import Segment

MAX_ROOMS = 256


class PolicyOutput(NamedTuple):
    actions: np.ndarray  # [B]
    log_probs: np.ndarray  # [B]
    values: np.ndarray  # [B, value heads]

    @classmethod
    def only(cls, actions: np.ndarray) -> Self:
        """Return the output of a policy that has no log-probabilities and no values."""
        return cls(actions, np.zeros(len(actions), np.float32), np.zeros((len(actions), 0), np.float32))


Act = Callable[[np.ndarray, int], PolicyOutput]
"""Chooses from a group's observations and the step's number within the round."""


class Episode(NamedTuple):
    step: int  # Within the round.
    env: int  # Within the run.
    score: float
    length: int
    truncated: bool
    wrapped: bool
    room_ids: list[int] | None
    goal: float | None


@dataclass(frozen=True)
class Rollout:
    segment: Segment
    episodes: list[Episode]
    room_ids: list[int]  # Every room entered, in unfinished episodes too.
    position_ids: list[int]


class Group:
    """Environments that step together. Call `reset` or `restore` before `play`."""

    def __init__(self, envs: Sequence[Env], info: EnvInfo, first_env: int = 0) -> None:
        self._envs, self._info, self._first_env = envs, info, first_env
        self._stack = np.zeros((len(envs), info.stack, *info.frame_shape), info.dtype)
        self._score = np.zeros(len(envs))
        self._length = np.zeros(len(envs), np.int64)
        self._wrapped = np.zeros(len(envs), bool)
        self._rooms = np.zeros((len(envs), MAX_ROOMS if info.has_rooms else 0), bool)

    def reset(self, rng: np.random.Generator) -> None:
        for index in range(len(self._envs)):
            self._begin_episode(index, rng)

    def play(self, act: Act, steps: int, rng: np.random.Generator) -> Rollout:
        info, size = self._info, len(self._envs)
        frames = np.empty((info.stack + steps, size, *info.frame_shape), info.dtype)
        frames[: info.stack] = self._stack.swapaxes(0, 1)
        rewards = np.zeros((steps, size))
        terminated, truncated = np.zeros((2, steps, size), bool)
        outputs, last_frames, episodes, positions = [], [], [], set()

        for step in range(steps):
            outputs.append(act(self._stack.reshape(size, *info.observation_shape), step))
            self._stack[:, :-1] = self._stack[:, 1:]
            self._length += 1
            for index, (env, action) in enumerate(zip(self._envs, outputs[-1].actions.tolist(), strict=True)):
                self._stack[index, -1], reward, is_terminal, is_truncated = env.step(action, rng)
                if reward:
                    rewards[step, index] = reward
                    self._score[index] += reward
                    self._wrapped[index] |= reward <= info.wrap_reward
                if info.has_rooms:
                    self._rooms[index, env.room()] = True
                    positions.add(env.position())
                if is_terminal or is_truncated:
                    terminated[step, index], truncated[step, index] = is_terminal, not is_terminal
                    last_frames.append(self._stack[index, -1].copy())
                    episodes.append(self._episode(step, index, truncated=not is_terminal))
                    self._begin_episode(index, rng)
            frames[info.stack + step] = self._stack[:, -1]

        actions, log_probs, values = (np.stack(column) for column in zip(*outputs, strict=True))
        segment = Segment(
            frames=frames,
            last_frames=np.array(last_frames, info.dtype).reshape(-1, *info.frame_shape),
            actions=actions.astype(np.int32),
            rewards=rewards.astype(np.float32),
            terminated=terminated,
            truncated=truncated,
            log_probs=log_probs,
            novelty=np.zeros((steps, size), np.float32),
            values=values,
        )
        rooms = set(np.nonzero(self._rooms)[1].tolist()).union(*(episode.room_ids or () for episode in episodes))
        return Rollout(segment, episodes, sorted(rooms), sorted(positions))

    def state(self) -> Arrays:
        snapshots = [env.snapshot() for env in self._envs]
        return {name: array.copy() for name, array in self._own_state().items()} | {
            "snapshots": np.frombuffer(b"".join(snapshots), np.uint8),
            "snapshot_ends": np.cumsum([len(snapshot) for snapshot in snapshots]),
        }

    def restore(self, state: Arrays) -> None:
        for name, array in self._own_state().items():
            array[...] = state[name]
        for env, snapshot in zip(self._envs, np.split(state["snapshots"], state["snapshot_ends"][:-1]), strict=True):
            env.restore(snapshot.tobytes())

    def _own_state(self) -> Arrays:
        return {
            "stack": self._stack,
            "score": self._score,
            "length": self._length,
            "wrapped": self._wrapped,
            "rooms": self._rooms,
        }

    def _begin_episode(self, index: int, rng: np.random.Generator) -> None:
        for array in self._own_state().values():
            array[index] = 0
        self._stack[index, -1] = self._envs[index].reset(rng)
        if self._info.has_rooms:
            self._rooms[index, self._envs[index].room()] = True

    def _episode(self, step: int, index: int, *, truncated: bool) -> Episode:
        return Episode(
            step=step,
            env=self._first_env + index,
            score=float(self._score[index]),
            length=int(self._length[index]),
            truncated=truncated,
            wrapped=bool(self._wrapped[index]),
            room_ids=np.flatnonzero(self._rooms[index]).tolist() if self._info.has_rooms else None,
            goal=self._envs[index].goal(),
        )
