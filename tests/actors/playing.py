"""Small ways to play environments, and scripted ones whose every frame says where it came from."""

from functools import cache

import numpy as np

from oppo_actors.envs.atari import WRAP_REWARD
from oppo_actors.envs.base import Env, EnvInfo
from oppo_actors.envs.registry import open_envs
from oppo_actors.envs.tile import TileSettings
from oppo_actors.rollout.group import Group, PolicyOutput


def factory(name, tile=None, **atari):
    return open_envs({"env": name, "atari": atari, "tile": (tile or TileSettings()).model_dump()})


def new_group(envs, size=1):
    return Group([envs.make() for _ in range(size)], envs.info)


def at_random(num_actions, rng):
    def act(observations, step):
        size = len(observations)
        return PolicyOutput(
            rng.integers(num_actions, size=size), np.zeros(size, np.float32), np.zeros((size, 0), np.float32)
        )

    return act


def play(group, num_actions, steps, seed=0):
    rng = np.random.default_rng(seed)
    return group.play(at_random(num_actions, rng), steps, rng)


def assert_same_segment(left, right):
    for name, array in left.arrays().items():
        np.testing.assert_array_equal(array, getattr(right, name), err_msg=name, strict=True)


@cache
def real_game(game="montezuma_revenge", steps=32, size=1):
    """Return a game's `EnvInfo`, and a segment of random play."""
    envs = factory(game)
    group = new_group(envs, size)
    group.reset(np.random.default_rng(0))
    return envs.info, play(group, envs.info.num_actions, steps).segment


class Scripted(Env):
    """Each episode pays a list of rewards, and then ends as its script says. Frames count up from 0."""

    info = EnvInfo("atari", (1,), "float32", 2, wrap_reward=WRAP_REWARD)

    def __init__(self, rewards, *, truncated=False):
        self._rewards, self._truncated, self._step = rewards, truncated, 0

    def reset(self, rng):
        self._step = 0
        return np.zeros(1)

    def step(self, action, rng):
        self._step += 1
        ended = self._step == len(self._rewards)
        reward = self._rewards[self._step - 1]
        return np.array([self._step]), reward, ended and not self._truncated, ended and self._truncated

    def snapshot(self):
        return bytes([self._step])

    def restore(self, snapshot):
        (self._step,) = snapshot


def scripted_group(*envs):
    group = Group(envs, Scripted.info)
    group.reset(np.random.default_rng(0))
    return group


class RecordingEnv(Env):
    """Ends episodes at random, and writes down every transition with whole stacks: the naive twin of all storage."""

    def __init__(self, info, end_rate):
        self._info, self._end_rate = info, end_rate
        self.history = []

    def reset(self, rng):
        self._frames = [np.zeros(self._info.frame_shape, self._info.dtype)] * self._info.stack
        return self._draw(rng)

    def step(self, action, rng):
        state, frame = self._observation(), self._draw(rng)
        ended, by_time = rng.random() < self._end_rate, rng.random() < 0.5
        terminated, truncated = ended and not by_time, ended and by_time
        outcome = {"reward": float(rng.integers(-3, 4)), "terminated": terminated, "truncated": truncated}
        self.history.append({"state": state, "action": action, "next_state": self._observation(), **outcome})
        return frame, *outcome.values()

    def snapshot(self):
        raise NotImplementedError

    def restore(self, snapshot):
        raise NotImplementedError

    def _draw(self, rng):
        self._frames.append(rng.integers(1, 256, self._info.frame_shape).astype(self._info.dtype))
        return self._frames[-1]

    def _observation(self):
        return np.stack(self._frames[-self._info.stack :]).reshape(self._info.observation_shape)


TINY_IMAGES = EnvInfo("gymnasium", (2, 3), "uint8", 3)
VECTORS = EnvInfo("gymnasium", (6,), "float32", 3)


def recording_group(info, size, end_rate, seed=0):
    envs = [RecordingEnv(info, end_rate) for _ in range(size)]
    group = Group(envs, info)
    group.reset(np.random.default_rng([seed, 1]))
    return group, [env.history for env in envs]
