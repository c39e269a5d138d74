"""An evaluation plays whole episodes with fixed weights, in several environments at once."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np
import torch

from oppo_actors.determinism import seeded, threads
from oppo_actors.envs.base import Env, rolled_over_points
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.rollout.actor import Policy
from oppo_actors.rollout.slices import Work, run_whole
from oppo_actors.streams import Purpose, stream

MAX_ENVS = 8


@dataclass
class PlayedEpisode:
    env: int
    score: float = 0.0
    length: int = 0
    truncated: bool = False
    wrapped: bool = False
    room_ids: set[int] = field(default_factory=set)
    actions: list[int] = field(default_factory=list)


def env_stream(seed: int, env: int) -> np.random.Generator:
    """Return an environment's generator, which no training run shares. Round 0 of this stream is the policy's."""
    return stream(seed, Purpose.EVALUATE, env, round_=1)


def play_episodes(
    policy: Policy,
    envs: EnvFactory,
    num_envs: int,
    episodes: int,
    seed: int,
    on_episode: Callable[[PlayedEpisode], None] = lambda _: None,
) -> list[PlayedEpisode]:
    """Play the episodes, and return them sorted by environment and then in the order played."""
    return run_whole(playing_episodes(policy, envs, num_envs, episodes, seed, on_episode))


def playing_episodes(
    policy: Policy,
    envs: EnvFactory,
    num_envs: int,
    episodes: int,
    seed: int,
    on_episode: Callable[[PlayedEpisode], None] = lambda _: None,
) -> Work[list[PlayedEpisode]]:
    """Do as `play_episodes` does. Until it ends or is closed, it holds torch's and the global generators' settings.

    Each environment's number of episodes is fixed beforehand. Taking the first to finish would favour the short ones.
    """
    rng = stream(seed, Purpose.EVALUATE)
    count = min(episodes, MAX_ENVS)
    players = []
    with ExitStack() as stack:
        with seeded(stream(seed, Purpose.EVALUATE, round_=3)):  # A run in this process may draw from those too.
            for index in range(count):
                shard = [episode % num_envs for episode in range(index, episodes, count)]
                players.append(stack.enter_context(closing(_Player(envs, index, shard, seed, policy.hidden_size))))
                players[-1].begin_episode()
                yield
        with threads(1), torch.no_grad(), seeded(stream(seed, Purpose.EVALUATE, round_=2)):
            while playing := [player for player in players if len(player.episodes) < len(player.shard)]:
                stacks = np.stack([player.stack for player in playing]).reshape(-1, *envs.info.observation_shape)
                hidden = np.stack([player.hidden for player in playing])
                actions = policy.act(stacks, None, rng, hidden).actions
                for player, action, state in zip(playing, actions.tolist(), hidden, strict=True):
                    player.hidden = state
                    if finished := player.step(action):
                        on_episode(finished)
                yield
    return [episode for player in players for episode in player.episodes]


class _Player:
    """A player steps one environment through its shard of the episodes, and keeps its frames and the policy's state."""

    def __init__(self, envs: EnvFactory, index: int, shard: list[int], seed: int, hidden_size: int) -> None:
        """`shard` gives, for each episode, the index of the run's environment to play it in, where those differ."""
        self._envs, self._info, self._index, self._rng = envs, envs.info, index, env_stream(seed, index)
        self._open_envs = ExitStack()
        self._env = self._make(shard[0])
        self.shard, self.episodes = shard, list[PlayedEpisode]()
        self.stack = np.zeros((envs.info.stack, *envs.info.frame_shape), envs.info.dtype)
        self.hidden = np.zeros(hidden_size, np.float32)

    def step(self, action: int) -> PlayedEpisode | None:
        episode = self._episode
        frame, reward, terminated, truncated = self._env.step(action, self._rng)
        self._see(frame)
        episode.actions.append(action)
        if reward <= self._info.wrap_reward:
            episode.wrapped = True
            reward = rolled_over_points(reward)
        episode.score += reward
        episode.length += 1
        if not (terminated or truncated or episode.length >= self._envs.max_evaluation_steps):
            return None
        episode.truncated = not terminated
        self.episodes.append(episode)
        if self._envs.is_numbered and len(self.episodes) < len(self.shard):
            self.close()
            self._env = self._make(self.shard[len(self.episodes)])
        self.begin_episode()
        return episode

    def close(self) -> None:
        self._open_envs.close()

    def begin_episode(self) -> None:
        self._episode = PlayedEpisode(self._index)
        self.stack[:], self.hidden[:] = 0, 0
        self._see(self._env.reset(self._rng))

    def _make(self, index: int) -> Env:
        return self._open_envs.enter_context(closing(self._envs.make(index)))

    def _see(self, frame: np.ndarray) -> None:
        self.stack[:-1], self.stack[-1] = self.stack[1:], frame
        if self._info.has_rooms:
            self._episode.room_ids.add(self._env.room())
