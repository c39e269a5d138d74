"""An evaluation plays whole episodes with fixed weights, in several environments at once."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import torch

from oppo_actors.determinism import seeded, threads
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.measures import episode_places_among
from oppo_actors.rollout.evaluation_envs import EvaluationEnvs, Player
from oppo_actors.rollout.group import Episode, Group
from oppo_actors.rollout.policy import LOG_PROBS, Policy
from oppo_actors.slices import Work, run_whole
from oppo_actors.streams import Purpose, stream

MAX_PLAYERS = 8


@dataclass(frozen=True)
class PlayedEpisode:
    """A finished episode of an evaluation."""

    env: int  # The number of the player.
    score: float
    length: int
    truncated: bool
    wrapped: bool  # Whether the game's score counter rolled over.
    places: dict[str, list[int]]  # The ids that it reached, for each `EpisodePlace` that the family declares.
    actions: list[Any]  # A video replays them.
    log_probs: list[float]  # Those of the actions if the policy `records_log_probs`, and otherwise empty.

    def place_counts(self) -> dict[str, int]:
        return {name: len(ids) for name, ids in self.places.items()}

    def as_row(self, number: int, is_greedy: bool) -> dict[str, Any]:
        """Return the episode's row of a table of evaluations, without its `frames`."""
        return {
            "greedy": is_greedy,
            "episode": number,
            "score": self.score,
            "length": self.length,
            "truncated": self.truncated,
            **self.place_counts(),
        }


OnEpisode = Callable[[PlayedEpisode], None]


def play_episodes(
    policy: Policy, envs: EnvFactory, num_envs: int, episodes: int, seed: int, on_episode: OnEpisode = lambda _: None
) -> list[PlayedEpisode]:
    """Play the episodes, and return them sorted by player and then in the order played.

    `num_envs` is the run's. If its environments differ by their index, the episodes go through them in turn.
    """
    return run_whole(playing_episodes(policy, envs, num_envs, episodes, seed, on_episode))


def playing_episodes(
    policy: Policy, envs: EnvFactory, num_envs: int, episodes: int, seed: int, on_episode: OnEpisode = lambda _: None
) -> Work[list[PlayedEpisode]]:
    """Do as `play_episodes` does. Until it ends or is closed, it holds torch's and the global generators' settings.

    Each player's number of episodes is fixed beforehand. Taking the first to finish would favour the short ones.
    """
    policy_rng = stream(seed, Purpose.EVALUATE)
    num_players = min(episodes, MAX_PLAYERS)
    players = []
    with ExitStack() as stack:
        # A user's environment may draw from the global generators, and so may a run in this process.
        with seeded(stream(seed, Purpose.EVALUATE, round_=3)):
            for number in range(num_players):
                env_indices = [episode % num_envs for episode in range(number, episodes, num_players)]
                players.append(stack.enter_context(closing(Player(envs, number, env_indices, seed))))
                yield
            batch = EvaluationEnvs(envs, players)
            group = Group(batch, policy.initial_memory())
            group.begin(policy_rng)

        played = []
        actions_so_far: list[list[Any]] = [[] for _ in players]
        log_probs_so_far: list[list[float]] = [[] for _ in players]
        with threads(1), torch.no_grad(), seeded(stream(seed, Purpose.EVALUATE, round_=2)):
            while batch.players:
                choice, steps, finished = group.step(policy, policy_rng, env_rng=policy_rng)  # Players have their own.
                for player, action in zip(batch.players, envs.info.actions.unbatch(choice.actions), strict=True):
                    actions_so_far[player.number].append(action)
                if policy.records_log_probs and LOG_PROBS in choice.extras:
                    for player, log_prob in zip(batch.players, choice.extras[LOG_PROBS].tolist(), strict=True):
                        log_probs_so_far[player.number].append(log_prob)
                for ending, episode in zip(steps.endings, finished, strict=True):
                    number = batch.players[ending.row].number
                    played.append(_as_played(episode, number, actions_so_far[number], log_probs_so_far[number], envs))
                    actions_so_far[number] = []
                    log_probs_so_far[number] = []
                    on_episode(played[-1])
                if finished:
                    _drop_finished_players(batch, group)
                yield
    return sorted(played, key=lambda episode: episode.env)


def _as_played(
    episode: Episode, player: int, actions: list[Any], log_probs: list[float], envs: EnvFactory
) -> PlayedEpisode:
    places = {name: episode.place_ids(name) for name in episode_places_among(envs.measures)}
    return PlayedEpisode(
        player, episode.score, episode.length, episode.truncated, episode.wrapped, places, actions, log_probs
    )


def _drop_finished_players(batch: EvaluationEnvs, group: Group) -> None:
    rows = [row for row, player in enumerate(batch.players) if not player.is_finished]
    batch.keep_only(rows)
    group.keep_only(rows)
