"""A group is a few environments that are scheduled together, and share random numbers and batched inference."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple, Self

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.base import Env, EnvInfo, rolled_over_points
from oppo_actors.envs.info_values import InfoValues
from oppo_actors.errors import Irreproducible
from oppo_actors.rollout.group_state import LogTail, pack_snapshots, unpack_snapshots
from oppo_actors.rollout.segment import Segment
from oppo_actors.rollout.slices import Work, run_whole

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
IsChecked = Callable[[int, int], bool]
"""An `IsChecked` chooses episodes for a spot check, given the last step's number within the round and the length."""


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
    checked_episodes: list[bytes]  # A snapshot at the end of each episode that was chosen for a spot check.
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
        self._reported_log_sizes = [0] * len(envs)

    def reset(self, rng: np.random.Generator) -> None:
        for index in range(len(self._envs)):
            self._begin_episode(index, rng)

    def play(self, act: Act, steps: int, rng: np.random.Generator, is_checked: IsChecked | None = None) -> Rollout:
        """Step every environment `steps` times, starting a new episode wherever one ends.

        `is_checked` is asked about the episodes of the run's first environment.
        """
        info, current, size = self._info, self._current, len(self._envs)
        frames = np.empty((info.stack + steps, size, *info.frame_shape), info.dtype)
        frames[: info.stack] = current.stack.swapaxes(0, 1)
        rewards = np.zeros((steps, size))
        terminated, truncated = np.zeros((2, steps, size), bool)
        outputs, last_frames, episodes, positions = [], [], [], set()
        checked_episodes = []
        first_hidden = self.hidden[None].copy()

        for step in range(steps):
            outputs.append(act(current.stack.reshape(size, *info.observation_shape), step))
            current.stack[:, :-1] = current.stack[:, 1:]
            current.length += 1
            for index, (env, action) in enumerate(zip(self._envs, outputs[-1].actions.tolist(), strict=True)):
                current.stack[index, -1], reward, is_terminal, is_truncated = env.step(action, rng)
                if reward:
                    rewards[step, index] = reward
                    if reward <= info.wrap_reward:
                        current.wrapped[index] = True
                        reward = rolled_over_points(reward)
                    current.score[index] += reward
                if info.has_rooms:
                    current.rooms[index, env.room()] = True
                    positions.add(env.position())
                if is_terminal or is_truncated:
                    terminated[step, index], truncated[step, index] = is_terminal, not is_terminal
                    last_frames.append(current.stack[index, -1].copy())
                    episode = self._episode(step, index, truncated=not is_terminal)
                    episodes.append(episode)
                    if is_checked and episode.env == 0 and env.is_spot_checked and is_checked(step, episode.length):
                        checked_episodes.append(env.snapshot())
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
        return Rollout(segment, episodes, sorted(rooms), sorted(positions), checked_episodes)

    def state(self) -> Arrays:
        return self._episode_arrays() | pack_snapshots([env.snapshot() for env in self._envs])

    def state_update(self) -> tuple[Arrays, list[LogTail]]:
        """Return the state without the environments' action logs, and what each log has gained since the last call."""
        heads, tails = [], []
        for index, env in enumerate(self._envs):
            head, action_log = env.split_snapshot()
            start = self._reported_log_sizes[index]
            heads.append(head)
            tails.append(LogTail(start, bytes(action_log[start:])))
            self._reported_log_sizes[index] = len(action_log)
        return self._episode_arrays() | pack_snapshots(heads), tails

    def replay_steps(self) -> int:
        """Return the number of steps that restoring the last `state_update` would replay."""
        return int(self._current.length[np.flatnonzero(self._reported_log_sizes)].sum())

    def restore(self, state: Arrays) -> dict[int, str]:
        """Go on from `state`. An environment that cannot gets a new episode: return the index of each, and why."""
        return run_whole(self.restoring(state))

    def restoring(self, state: Arrays) -> Work[dict[int, str]]:
        for name, array in vars(self._current).items():
            array[...] = state[name]
        self._reported_log_sizes = [0] * len(self._envs)
        restarted = {}
        for index, snapshot in enumerate(unpack_snapshots(state)):
            try:
                yield from self._envs[index].restoring(snapshot)
            except Irreproducible as error:
                restarted[index] = str(error)
                self._begin_episode(index, np.random.default_rng(zlib.crc32(snapshot)))
        return restarted

    def close(self) -> None:
        """Close every environment, even if one of them raises."""
        with ExitStack() as stack:
            for env in self._envs:
                stack.callback(env.close)

    def _episode_arrays(self) -> Arrays:
        return {name: array.copy() for name, array in vars(self._current).items()}

    def _begin_episode(self, index: int, rng: np.random.Generator) -> None:
        for array in vars(self._current).values():
            array[index] = 0
        self._reported_log_sizes[index] = 0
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
