"""The `EnvBatch` of families whose environments are written one at a time, as Atari's and Gymnasium's are."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.batch import (
    ActionLog,
    Ending,
    EnvBatch,
    EpisodeReport,
    Outcome,
    Start,
    Steps,
    action_logs_in,
    pack_bytes,
    unpack_bytes,
    with_action_logs,
)
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.measures import Measures, places_among
from oppo_actors.envs.rewards import rolled_over_points
from oppo_actors.envs.single_env import Env
from oppo_actors.errors import Irreproducible
from oppo_actors.slices import Work, run_whole


class EnvLoop(EnvBatch):
    """Steps single environments one after another. Closing it closes them."""

    def __init__(self, envs: Sequence[Env], info: EnvInfo, measures: Measures, indices: Sequence[int]) -> None:
        super().__init__(info, measures, indices)
        self._envs = envs
        self._place_names = list(places_among(measures))
        self._frames = np.empty((len(envs), *info.frame_shape), info.dtype)

    def begin(
        self, which: Sequence[int], rng: np.random.Generator, starts: Sequence[Start] | None = None
    ) -> np.ndarray:
        frames = np.empty((len(which), *self.info.frame_shape), self.info.dtype)
        for number, row in enumerate(which):
            if starts is None:
                frames[number] = self._envs[row].reset(rng)
            else:
                self._envs[row].restore(starts[number].snapshot)
                frames[number] = starts[number].frame
        return frames

    def advance(self, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        return self._step_each(actions, rng, begins_next_episode=False).outcome

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> Steps:
        """Take the step in a single pass: an environment that ends is reset before the next one moves."""
        return self._step_each(actions, rng, begins_next_episode=True)

    def state(self) -> Arrays:
        return with_action_logs(*self.split_state())

    def restore(self, state: Arrays) -> None:
        failures = run_whole(self.restoring(state))
        if failures:
            raise Irreproducible(failures[min(failures)])

    def places(self) -> Arrays:
        if not self._place_names:
            return {}
        return self._by_name([env.places() for env in self._envs])

    def last_info(self, row: int) -> Mapping[str, Any]:
        return self._envs[row].last_info()

    def action_mask(self) -> np.ndarray | None:
        return np.array([env.action_mask() for env in self._envs]) if self.info.has_action_masks else None

    def episode_report(self, row: int) -> EpisodeReport:
        """Only the run's first environment keeps recordings, since spot checks replay no other's episodes."""
        env = self._envs[row]
        is_recorded = env.is_spot_checked and self.indices[row] == 0
        return EpisodeReport(env.final_measures(), env.info_values(), env.snapshot() if is_recorded else None)

    def picture(self, row: int, frame: np.ndarray) -> np.ndarray:
        return self._envs[row].picture(frame)

    def snapshot(self, row: int) -> bytes:
        return self._envs[row].snapshot()

    def close(self) -> None:
        """Close every environment, even if one of them raises."""
        with ExitStack() as stack:
            for env in self._envs:
                stack.callback(env.close)

    def quick_snapshot(self, row: int) -> bytes:
        return self._envs[row].quick_snapshot()

    def quick_restore(self, row: int, snapshot: bytes) -> None:
        self._envs[row].quick_restore(snapshot)

    def skip_frames(self) -> None:
        for env in self._envs:
            env.skip_frames()

    def current_frame(self, row: int, frame: np.ndarray) -> np.ndarray:
        return self._envs[row].current_frame(frame)

    def screen(self, row: int) -> np.ndarray:
        return self._envs[row].screen()

    def map_place(self, row: int) -> int | None:
        return self._envs[row].map_place()

    def grid_state(self, row: int) -> Any:
        return self._envs[row].grid_state()

    def split_state(self) -> tuple[Arrays, Sequence[ActionLog]]:
        heads, action_logs = zip(*(env.split_snapshot() for env in self._envs), strict=True)
        return pack_bytes("snapshot", heads), action_logs

    def restoring(self, state: Arrays) -> Work[dict[int, str]]:
        heads = unpack_bytes("snapshot", state)
        action_logs = action_logs_in(state, len(self))
        failures = {}
        for row, env in enumerate(self._envs):
            try:
                yield from env.restoring(heads[row] + action_logs[row])
            except Irreproducible as error:
                failures[row] = str(error)
        return failures

    def replaying_episode(self, recording: bytes) -> Iterator[None]:
        return self._envs[0].replaying_episode(recording)

    def _step_each(self, actions: np.ndarray, rng: np.random.Generator, *, begins_next_episode: bool) -> Steps:
        frames = self._frames
        rewards = np.zeros(len(frames))
        terminated = np.zeros(len(frames), bool)
        truncated = np.zeros(len(frames), bool)
        has_rolled_over = False
        places = []
        endings = []
        info = []
        for row, action in enumerate(self.info.actions.unbatch(actions)):
            env = self._envs[row]
            frames[row], reward, is_terminal, is_truncated = env.step(action, rng)
            if reward:
                rewards[row] = reward
                has_rolled_over |= reward <= self.info.wrap_reward
            if self._place_names and begins_next_episode:
                places.append(env.places())
            if self.bonus_keys:
                info.append(self.bonus_info(row))
            if is_terminal or is_truncated:
                terminated[row] = is_terminal
                truncated[row] = is_truncated
                if begins_next_episode:
                    truncated[row] = not is_terminal  # `Steps` never has both.
                    endings.append(Ending(row, frames[row].copy(), self.episode_report(row), env.action_mask()))
                    frames[row] = env.reset(rng)
        points = self._points(rewards) if has_rolled_over else None
        outcome = Outcome(frames, rewards, terminated, truncated, points)
        return Steps(outcome, self._by_name(places) if places else {}, endings, info)

    def _by_name(self, places: Sequence[dict[str, int]]) -> Arrays:
        """Turn each environment's places into an array for each name."""
        return {name: np.array([of_env[name] for of_env in places]) for name in self._place_names}

    def _points(self, rewards: np.ndarray) -> np.ndarray:
        points = rewards.copy()
        for row in np.flatnonzero(rewards <= self.info.wrap_reward):
            points[row] = rolled_over_points(rewards[row])
        return points
