"""An evaluation plays whole episodes with fixed weights, in several environments at once."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from oppo_actors.determinism import seeded, threads
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.rollout.actor import Policy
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
    """Play the episodes, and return them sorted by environment and then in the order played.

    Each environment's number of episodes is fixed beforehand. Taking the first to finish would favour the short ones.
    """
    rng, count = stream(seed, Purpose.EVALUATE), min(episodes, MAX_ENVS)
    shards = [[episode % num_envs for episode in range(index, episodes, count)] for index in range(count)]
    with seeded(stream(seed, Purpose.EVALUATE, round_=3)):  # A run in this process may draw from those generators too.
        players = [_Player(envs, index, shard, seed, policy.hidden_size) for index, shard in enumerate(shards)]
    with threads(1), torch.no_grad(), seeded(stream(seed, Purpose.EVALUATE, round_=2)):
        while playing := [player for player in players if len(player.episodes) < len(player.shard)]:
            stacks = np.stack([player.stack for player in playing]).reshape(-1, *envs.info.observation_shape)
            hidden = np.stack([player.hidden for player in playing])
            actions = policy.act(stacks, None, rng, hidden).actions
            for player, action, state in zip(playing, actions.tolist(), hidden, strict=True):
                player.hidden = state
                if finished := player.step(action):
                    on_episode(finished)
    for player in players:
        player.close()
    return [episode for player in players for episode in player.episodes]


class _Player:
    """A player steps one environment through its shard of the episodes, and keeps its frames and the policy's state."""

    def __init__(self, envs: EnvFactory, index: int, shard: list[int], seed: int, hidden_size: int) -> None:
        """`shard` gives, for each episode, the index of the run's environment to play it in, where those differ."""
        self._envs, self._info, self._index, self._rng = envs, envs.info, index, env_stream(seed, index)
        self._env = envs.make(shard[0])
        self.shard, self.episodes = shard, list[PlayedEpisode]()
        self.stack = np.zeros((envs.info.stack, *envs.info.frame_shape), envs.info.dtype)
        self.hidden = np.zeros(hidden_size, np.float32)
        self._begin()

    def step(self, action: int) -> PlayedEpisode | None:
        episode = self._episode
        frame, reward, terminated, truncated = self._env.step(action, self._rng)
        self._see(frame)
        episode.actions.append(action)
        episode.score += reward
        episode.length += 1
        episode.wrapped |= reward <= self._info.wrap_reward
        if not (terminated or truncated or episode.length >= self._envs.max_evaluation_steps):
            return None
        episode.truncated = not terminated
        self.episodes.append(episode)
        if self._envs.is_numbered and len(self.episodes) < len(self.shard):
            self._env.close()
            self._env = self._envs.make(self.shard[len(self.episodes)])
        self._begin()
        return episode

    def close(self) -> None:
        self._env.close()

    def _begin(self) -> None:
        self._episode = PlayedEpisode(self._index)
        self.stack[:], self.hidden[:] = 0, 0
        self._see(self._env.reset(self._rng))

    def _see(self, frame: np.ndarray) -> None:
        self.stack[:-1], self.stack[-1] = self.stack[1:], frame
        if self._info.has_rooms:
            self._episode.room_ids.add(self._env.room())
