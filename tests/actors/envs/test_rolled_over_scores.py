"""The real emulator's score counter is set just short of rolling over, and play goes on."""

import numpy as np
import pytest

from oppo_actors.envs.atari_game import Atari
from oppo_actors.rollout.evaluation import play_episodes
from tests.actors.playing import at_random, factory, new_group, play

COUNTERS = {  # The game's counter in the RAM, the bytes that bring it near its end, and its range.
    "frostbite": ({72: 0x99, 73: 0x99, 74: 0x90}, 1_000_000),
    "atlantis": ({33: 0x99, 35: 0x99, 34: 0x99}, 100_000_000),
    "carnival": ({45: 0x99, 46: 0x99}, 100_000),
    "wizard_of_wor": ({6: 0x99, 8: 0x19}, 200_000),
    "frogger": ({76: 0x99, 78: 0x99}, 10_000),
}


@pytest.fixture(params=COUNTERS)
def near_the_end(request, monkeypatch):
    """Return a game whose counter jumps at its 20th step, its range, and the rewards that it pays."""
    counter, size = COUNTERS[request.param]
    step, rewards = Atari.step, []

    def jumping_step(env, action, rng):
        if len(rewards) == 20:
            for address, value in counter.items():
                env.ale.setRAM(address, value)
        outcome = step(env, action, rng)
        rewards.append(outcome[1])
        return outcome

    monkeypatch.setattr(Atari, "step", jumping_step)
    return factory(request.param, max_frames=2400), size, rewards


def test_a_training_episode_has_the_true_score_and_the_learner_the_emulators_reward(near_the_end):
    envs, size, rewards = near_the_end
    group = new_group(envs)
    group.begin(np.random.default_rng(0))
    played = play(group, envs.info.num_actions, 600)
    episode = played.episodes[0]
    assert min(rewards) < -0.9 * size and played.segment.rewards.min() == np.float32(min(rewards))
    assert episode.wrapped and episode.score == sum(rewards[: episode.length]) + size


def test_an_evaluation_has_the_true_score(near_the_end):
    envs, size, rewards = near_the_end
    (episode,) = play_episodes(at_random(envs.info.num_actions), envs, 1, 1, seed=0)
    assert episode.wrapped and episode.score == sum(rewards) + size
