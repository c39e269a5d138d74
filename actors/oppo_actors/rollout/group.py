"""A group is a few environments that are scheduled together, and share random numbers and batched inference."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple, Self

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.base import Env, EnvInfo
from oppo_actors.envs.info_values import InfoValues
from oppo_actors.errors import Irreproducible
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
"""An `Act` chooses actions, given a group's observations and the step's number within the round."""


class Episode(NamedTuple):
    step: int  # Within the round.
    env: int  # Within the run.
    score: float
    length: int
    truncated: bool
    wrapped: bool
    room_ids: list[int] | None
    goal: float | None
    cell_ids: list[int] | None
    info: InfoValues


@dataclass(frozen=True)
class Rollout:
    segment: Segment
    episodes: list[Episode]
    room_ids: list[int]  # Every room entered, in unfinished episodes too.
    position_ids: list[int]
    warnings: tuple[str, ...] = ()
    logged: dict[str, tuple[float, int]] = field(default_factory=dict)  # As in `Scored`.


class Group:
    """These environments step together. Call `reset` or `restore` before `play`."""

    def __init__(self, envs: Sequence[Env], info: EnvInfo, first_env: int = 0, hidden_size: int = 0) -> None:
        self._envs, self._info, self._first_env = envs, info, first_env
        self._current = SimpleNamespace(  # Each array has a row for each environment, about its current episode.
            stack=np.zeros((len(envs), info.stack, *info.frame_shape), info.dtype),
            score=np.zeros(len(envs)),
            length=np.zeros(len(envs), np.int64),
            wrapped=np.zeros(len(envs), bool),
            rooms=np.zeros((len(envs), MAX_ROOMS if info.has_rooms else 0), bool),
        )
        self.hidden = np.zeros((len(envs), hidden_size), np.float32)
        """This is a recurrent policy's state. The policy updates it in place, and each episode starts from zeros."""
        if hidden_size:
            self._current.hidden = self.hidden

    def reset(self, rng: np.random.Generator) -> None:
        for index in range(len(self._envs)):
            self._begin_episode(index, rng)

    def play(self, act: Act, steps: int, rng: np.random.Generator) -> Rollout:
        """Step every environment `steps` times, starting a new episode wherever one ends."""
        info, current, size = self._info, self._current, len(self._envs)
        frames = np.empty((info.stack + steps, size, *info.frame_shape), info.dtype)
        frames[: info.stack] = current.stack.swapaxes(0, 1)
        rewards = np.zeros((steps, size))
        terminated, truncated = np.zeros((2, steps, size), bool)
        outputs, last_frames, episodes, positions = [], [], [], set()
        first_hidden = self.hidden[None].copy()

        for step in range(steps):
            outputs.append(act(current.stack.reshape(size, *info.observation_shape), step))
            current.stack[:, :-1] = current.stack[:, 1:]
            current.length += 1
            for index, (env, action) in enumerate(zip(self._envs, outputs[-1].actions.tolist(), strict=True)):
                current.stack[index, -1], reward, is_terminal, is_truncated = env.step(action, rng)
                if reward:
                    rewards[step, index] = reward
                    current.score[index] += reward
                    current.wrapped[index] |= reward <= info.wrap_reward
                if info.has_rooms:
                    current.rooms[index, env.room()] = True
                    positions.add(env.position())
                if is_terminal or is_truncated:
                    terminated[step, index], truncated[step, index] = is_terminal, not is_terminal
                    last_frames.append(current.stack[index, -1].copy())
                    episodes.append(self._episode(step, index, truncated=not is_terminal))
                    self._begin_episode(index, rng)
            frames[info.stack + step] = current.stack[:, -1]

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
            hidden=first_hidden,
        )
        rooms = set(np.nonzero(current.rooms)[1].tolist()).union(*(episode.room_ids or () for episode in episodes))
        return Rollout(segment, episodes, sorted(rooms), sorted(positions))

    def state(self) -> Arrays:
        snapshots = [env.snapshot() for env in self._envs]
        return {name: array.copy() for name, array in vars(self._current).items()} | {
            "snapshots": np.frombuffer(b"".join(snapshots), np.uint8),
            "snapshot_ends": np.cumsum([len(snapshot) for snapshot in snapshots]),
        }

    def restore(self, state: Arrays) -> dict[int, str]:
        """Go on from `state`. An environment that cannot gets a new episode: return the index of each, and why."""
        for name, array in vars(self._current).items():
            array[...] = state[name]
        restarted = {}
        for index, snapshot in enumerate(np.split(state["snapshots"], state["snapshot_ends"][:-1])):
            try:
                self._envs[index].restore(snapshot.tobytes())
            except Irreproducible as error:
                restarted[index] = str(error)
                self._begin_episode(index, np.random.default_rng(zlib.crc32(snapshot.tobytes())))
        return restarted

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin_episode(self, index: int, rng: np.random.Generator) -> None:
        for array in vars(self._current).values():
            array[index] = 0
        self._current.stack[index, -1] = self._envs[index].reset(rng)
        if self._info.has_rooms:
            self._current.rooms[index, self._envs[index].room()] = True

    def _episode(self, step: int, index: int, *, truncated: bool) -> Episode:
        return Episode(
            step=step,
            env=self._first_env + index,
            score=float(self._current.score[index]),
            length=int(self._current.length[index]),
            truncated=truncated,
            wrapped=bool(self._current.wrapped[index]),
            room_ids=np.flatnonzero(self._current.rooms[index]).tolist() if self._info.has_rooms else None,
            goal=self._envs[index].goal(),
            cell_ids=self._envs[index].cells(),
            info=self._envs[index].info_values(),
        )
