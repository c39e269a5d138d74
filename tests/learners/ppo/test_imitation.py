"""Self-imitation's loss, and its replay against a list of all the episodes."""

import math

import numpy as np
import pytest
import torch

from oppo_actors.restarts.points import PlayedSteps
from oppo_actors.rollout.transitions import Transitions
from oppo_dist import Config, InputError
from oppo_learners.ppo.imitation import imitation_loss
from oppo_learners.replay.episodes import EpisodeReplay, discounted_returns
from tests.learners.building import CPU, Agent, segment_of


def loss_and_gradients(value, discounted_return):
    log_prob = torch.tensor([math.log(0.25)], requires_grad=True)
    value = torch.tensor([value], requires_grad=True)
    loss = imitation_loss(log_prob, value, torch.tensor([discounted_return])).imitation_loss
    loss.backward()
    return loss.item(), log_prob.grad.item(), value.grad.item()


def test_the_loss():
    # A = 0.6, so the terms are 0.6 ln 4 and 0.01 × 0.36 / 2. Only the second has a gradient for the value.
    assert loss_and_gradients(0.4, 1.0) == pytest.approx((0.8318 + 0.0018, -0.6, -0.006), abs=1e-4)


@pytest.mark.parametrize("value", [1.0, 1.5])
def test_a_return_that_does_not_beat_the_value_gives_no_gradient(value):
    assert loss_and_gradients(value, 1.0) == (0, 0, 0)


def test_the_advantage_is_capped():
    assert loss_and_gradients(0.0, 7.0)[1:] == pytest.approx((-1, -0.01))


def test_returns():
    assert discounted_returns(np.array([0.0, 1.0]), 0.5, last_value=4.0).tolist() == [1.5, 3.0]


def replay_for(agent, capacity, **more):
    return EpisodeReplay(agent.experiment, agent.info, CPU, capacity=capacity, **more)


def held(replay):
    return replay.at(replay.priorities.values.nonzero()[:, 0])


def test_only_rewarded_episodes_are_kept_and_a_truncated_one_bootstraps():
    agent = Agent(env="CartPole-v1", algo="ppo", num_envs=1, gamma=0.5, **{"ppo.minibatches": 1})
    segment = segment_of(
        np.arange(8).repeat(4).reshape(8, 4),
        rewards=[0, -1, 0, 1, 2, 0, 1],
        terminated=[0, 1, 0, 1, 0, 0, 0],
        truncated=[0, 0, 0, 0, 0, 1, 0],
    )
    replay = replay_for(agent, 100)
    replay.add(0, segment, segment.rewards, next_value=8.0 * ~segment.terminated)
    assert held(replay).state[:, 0].tolist() == [2, 3, 4, 5]
    assert held(replay).discounted_return.tolist() == [0.5, 1, 4, 4]


def test_the_replay_holds_the_latest_episodes_with_their_stacks_and_is_rebuilt_from_its_log():
    settings = {"env": "Pong", "algo": "ppo", "num_envs": 2, "rollout_steps": 5, "atari.max_frames": 28, "gamma": 1}
    agent = Agent(**settings, **{"ppo.minibatches": 1})
    path = PlayedSteps(np.ones((2, 84, 84), np.uint8), np.zeros(2, int), np.array([0.0, 99.0]), np.zeros((2, 0), bool))
    replay = replay_for(agent, 30, demonstration=path)
    log = {}
    states = []
    for round_ in range(10):
        segment = agent.play(round_)
        states.append(Transitions.of(segment).state.unflatten(0, segment.shape))
        reward = segment.ended * (10.0 * round_ + np.array([1, 2]))  # It tells the episodes apart.
        replay.add(round_, segment, reward, np.zeros(segment.shape))
        first_round, new_rounds = replay.take_delta()
        log = {number: data for number, data in (log | new_rounds).items() if number >= first_round}

    # Episodes have 7 steps, so there is room for the last two of each environment, which end at steps 42 and 49.
    states = torch.cat(states)
    stored = held(replay)
    expected = {81: states[35:42, 0], 82: states[35:42, 1], 91: states[42:49, 0], 92: states[42:49, 1]}
    assert set(stored.discounted_return.tolist()) == set(expected) and list(log) == [8, 9]
    for discounted_return, of_episode in expected.items():
        assert torch.equal(stored.state[stored.discounted_return == discounted_return], of_episode)
    of_path = replay.at(torch.tensor(replay.demonstration_slots))
    assert of_path.state[:, :, 0, 0].tolist() == [[0, 0, 0, 1], [0, 0, 1, 1]]
    assert of_path.discounted_return.tolist() == [99, 99]
    replay.clip_demonstration(5)
    assert replay.at(torch.tensor(replay.demonstration_slots)).discounted_return.tolist() == [5, 5]

    rebuilt = replay_for(agent, 30, demonstration=path)
    rebuilt.refill(log)
    rebuilt.restore(replay.state())
    for round_ in (10, 11):
        segment = agent.play(round_)
        for each in replay, rebuilt:
            each.add(round_, segment, segment.ended * 1.0, np.zeros(segment.shape))
    assert torch.equal(held(rebuilt).state, held(replay).state)
    assert torch.equal(held(rebuilt).discounted_return, held(replay).discounted_return)


def test_it_makes_a_rewarded_action_likelier():
    def final_share_of_successes(weight):
        sea = {"env": "deep_sea", "env_kwargs.size": 4, "algo": "ppo", "num_envs": 16, "ppo.epochs": 1}
        imitation = {"ppo.self_imitation": weight, "ppo.imitation_batch_size": 32} if weight else {}
        agent = Agent(**sea, **imitation)
        agent.train(4)
        segment = agent.play(4)
        return (segment.rewards > 0).sum() / segment.ended.sum()

    assert final_share_of_successes(0) < 0.3 < 0.6 < final_share_of_successes(1)


@pytest.mark.parametrize(("given", "weight"), [(True, 1), ("true", 1), ("False", 0), ("0.1", 0.1)])
def test_the_setting_is_a_switch_or_a_weight(given, weight):
    assert Config(env="CartPole-v1", **{"ppo.self_imitation": given})["ppo.self_imitation"] == weight


@pytest.mark.parametrize(("more", "cause"), [({"rnn": "gru"}, "recurrent"), ({"reward_free": True}, "reward_free")])
def test_it_is_refused_where_it_cannot_work(more, cause):
    with pytest.raises(InputError, match=cause):
        Config(env="CartPole-v1", **{"ppo.self_imitation": True}, **more)
