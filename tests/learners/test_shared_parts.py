"""A learner says what its loss is. The base class trains, shards and checkpoints the parts that it asks for."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from oppo_actors.arrays import under
from oppo_actors.devices import Hardware
from oppo_actors.errors import BrokenRule
from oppo_dist import Config, train
from oppo_dist.learners import PPO
from oppo_learners.building import build_learner
from oppo_learners.parts import LearnerParts
from oppo_learners.process_group import ProcessGroup
from tests.learners.building import CPU, Agent, experience_of
from tests.learners.test_process_group import here, summing_between_two_threads
from tests.small_runs import assert_same_result

POLE = {"env": "CartPole-v1", "env_kwargs": {"max_episode_steps": 14}}

DQN = f"{Path(__file__).with_name('dqn.py')}:DQN"


def test_a_dqn_resumes_exactly_between_two_copies_of_its_target_and_after_its_replay_has_wrapped(tmp_path):
    config = Config(algo=DQN, **POLE, frames=64 * 7, runtime="inline")
    whole = train(config, tmp_path / "whole")
    train(config.replace(frames=64 * 4), tmp_path / "halves")
    halves = train(config, tmp_path / "halves")
    assert_same_result(halves, whole)
    assert halves.summary["restarts"] == 1 and whole.summary["updates"] == (64 * 7 - 16) // 8
    assert halves.metrics["algo_reward_error"].equals(whole.metrics["algo_reward_error"])


def test_an_added_module_is_trained_and_stays_with_the_learner():
    agent = Agent(algo=DQN, **POLE)
    before = under("modules", agent.learner.state())
    agent.train(1)
    after = under("modules", agent.learner.state())
    assert set(after) == {"reward_head.weight", "reward_head.bias"}
    assert not any(np.array_equal(before[name], after[name]) for name in after)
    assert not any("reward_head" in name for name in agent.learner.weights())


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"algo": DQN}, id="a replay"),
        pytest.param({"algo": "ppo", "rnn": "gru", "num_envs": 1, "ppo.minibatches": 1}, id="one sequence for two"),
    ],
)
def test_two_learners_make_the_updates_and_log_the_metrics_of_one(settings):
    agent = Agent(**POLE, adam_epsilon=1e-3, **settings)
    segment = agent.play(0)
    all_reduce = summing_between_two_threads()
    worlds = [ProcessGroup(rank, 2, all_reduce) for rank in range(2)]
    pair = [build_learner(LearnerParts(agent.experiment, agent.info, None, Hardware(CPU), world)) for world in worlds]

    def learn(rank):
        here.rank = rank
        return pair[rank].learn(segment, 0)

    with ThreadPoolExecutor(2) as threads:
        first, _ = threads.map(learn, range(2))
    alone = agent.learner.learn(segment, 0)
    assert first.updates == alone.updates > 1
    assert first.metrics == pytest.approx(alone.metrics, rel=1e-4, abs=1e-6)
    np.testing.assert_equal(pair[0].replicated_state(), pair[1].replicated_state())
    for name, array in agent.learner.replicated_state().items():
        np.testing.assert_allclose(pair[0].replicated_state()[name], array, atol=1e-5, err_msg=name)


def test_a_loss_that_is_already_a_mean_is_refused():
    with pytest.raises(BrokenRule, match=r"DQN.loss .* must return a tensor with one number for each row"):
        Agent(algo=DQN, **POLE, algo_kwargs={"is_mean": True}).train(1)


@pytest.mark.parametrize("rnn", ["none", "gru"])
@pytest.mark.parametrize("num_envs", [4, 16])  # With as many environments as steps, wrong shapes would broadcast.
def test_a_single_value_for_each_state_needs_no_axis_of_its_own(rnn, num_envs):
    agent = Agent(algo="ppo", **POLE, rnn=rnn, num_envs=num_envs)
    segment, learner = agent.play(0), agent.learner.learner
    assert segment.truncated.any()
    flat = learner.round_values(experience_of(segment), lambda outputs: outputs.value[:, 0])
    columns = learner.round_values(experience_of(segment), lambda outputs: outputs.value)
    for found, expected in zip(flat, columns, strict=True):
        assert torch.equal(found, expected[..., 0])


def test_targets_that_were_given_as_a_dict_can_be_read_as_one():
    agent = Agent(algo="ppo", **POLE)
    experience = experience_of(agent.play(0))
    actions = torch.tensor(experience.segment.actions)
    seen = []

    def loss(batch):
        seen.append(batch.targets["action"].tolist() == batch.transitions.action.tolist())
        return batch.outputs.value[:, 0] * batch.targets.action

    agent.learner.learner.train_on_round(experience, {"action": actions}, minibatches=2, shuffle=True, loss=loss)
    assert seen == [True, True]


class WithReplay(PPO):
    def __init__(self, env):
        super().__init__(env)
        self.add_replay(capacity=256, batch_size=4)


def test_a_replay_is_refused_to_a_recurrent_network():
    with pytest.raises(ValueError, match="recurrent network cannot be trained from a replay"):
        Agent(algo=WithReplay, rnn="gru", **POLE)
