"""Where the rewards' size is unknown, PPO and OPPO learn in units of it."""

import numpy as np
import pytest
import torch

from oppo_actors.arrays import under
from oppo_actors.determinism import load_module
from oppo_dist import Config, train
from oppo_learners.on_policy.reward_scale import ReturnScale, RewardScale
from tests.learners.building import Agent, experience_of
from tests.small_runs import assert_same_result
from tests.tasks import AIM, SCALED_TASKS


def trained_agent(size, **settings):
    agent = Agent(env=f"{SCALED_TASKS}:Track", env_kwargs={"size": size}, **settings)
    agent.train(3)
    return agent


def layers_of(agent):
    weights = under("network", agent.learner.weights())
    return {name: array for name, array in weights.items() if not name.startswith("reward_scale.")}


def test_the_scale_is_the_root_mean_square_of_the_rewards_that_are_not_0():
    scale = RewardScale()
    scale.update_and_divide(torch.zeros(5))
    assert scale.scale == 1
    scale.update_and_divide(torch.tensor([0.0, -10.0]))
    assert scale.scale == 10
    scale.update_and_divide(torch.tensor([2.0, 0.0, 2.0]))
    assert scale.scale == 6
    assert scale(torch.tensor([[0.5, 0.5]])).tolist() == [[3, 0.5]]


def test_the_scale_by_return_is_the_deviation_of_each_episodes_discounted_sums_across_rounds():
    scale = ReturnScale(num_envs=1, gamma=0.5)
    scale.update_and_divide(torch.tensor([[4.0], [2.0]]), torch.tensor([[False], [False]]))
    scaled = scale.update_and_divide(torch.tensor([[6.0], [0.0]]), torch.tensor([[True], [False]]))
    deviation = np.std([4, 4, 8, 0])
    np.testing.assert_allclose(scaled[:, 0], [6 / deviation, 0], rtol=1e-3)


@pytest.mark.parametrize(("clip", "expected"), [(None, -64 / 63**0.5), (5, -5)])
def test_a_rare_reward_that_is_scaled_by_return_is_clipped_only_on_request(clip, expected):
    """One step in 64 has the reward r, and so the deviation is r √63 / 64."""
    agent = Agent(algo="ppo", env=AIM, gamma=0, **{"ppo.reward_clip": clip})
    segment = agent.play(0)
    segment.rewards[:] = 0
    segment.rewards[-1, -1] = -3
    targets = agent.learner.learner.targets(experience_of(segment))
    assert targets.value[-1].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "settings", [{"algo": "ppo"}, {"algo": "oppo", "policy_lag": 1}, {"rnn": "gru", "ppo.popart": True}], ids=str
)
def test_rewards_of_another_size_change_nothing_but_the_values_unit(settings):
    """Multiplying by a power of 2 rounds nothing."""
    small, large = trained_agent(2.0**-7, **settings), trained_agent(2.0**13, **settings)
    np.testing.assert_equal(layers_of(large), layers_of(small))

    def values(agent):
        network = agent.policy().network
        load_module(network, under("network", agent.learner.weights()))
        return network(torch.eye(8))[1].detach()

    assert torch.equal(values(large)[:, 0], 2**20 * values(small)[:, 0])
    assert torch.equal(values(large)[:, 1:], values(small)[:, 1:])


def test_rewards_of_size_1_are_learned_as_they_are():
    np.testing.assert_equal(layers_of(trained_agent(-1)), layers_of(trained_agent(-1, ppo={"scale_rewards": False})))


@pytest.mark.parametrize("env", ["Pong", "bandit_tile", "deep_sea", "MiniGrid-Empty-5x5-v0"])
def test_rewards_of_a_known_size_are_not_scaled(env):
    assert Config(env=env)["ppo.scale_rewards"] is False


def test_the_scale_is_resumed_and_a_branch_finds_its_own(tmp_path):
    config = Config(env="Taxi-v3", algo="ppo", num_envs=4, rollout_steps=64, frames=1024, runtime="inline")
    whole = train(config, tmp_path / "whole")
    train(config.replace(frames=512), tmp_path / "halves")
    assert_same_result(train(config, tmp_path / "halves"), whole)
    assert len(set(whole.metrics["reward_scale"].to_pylist())) == 4

    track = config.replace(env=f"{SCALED_TASKS}:Track", frames=256)
    parent = train(track.replace(env_kwargs={"size": 1000}), tmp_path / "parent")
    child = train(track.replace(env_kwargs={"size": 0.25}, start_from=parent.path), tmp_path / "child")
    assert child.metrics["reward_scale"].to_pylist() == [0.25]
