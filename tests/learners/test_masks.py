"""Under masks, learners act, report probabilities and bootstrap among the legal actions alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from oppo_actors.envs.action_masks import is_legal
from oppo_actors.rollout.history import EpisodeHistory
from oppo_actors.rollout.policy import LOG_PROBS
from oppo_dist import Config, InputError
from oppo_learners.optim.loss_terms import loss_terms
from oppo_learners.replay.buffer import BatchMasks, Replay, ReplayBatch
from tests import masked_envs
from tests.learners.building import CPU, Agent, experience_of, segment_of

RING = f"{masked_envs.__file__}:Ring"
ONE_OF_FIVE = torch.eye(5, dtype=torch.bool)


@pytest.mark.parametrize("env", ["Ring", "MultiDiscreteRing", "MultiBinaryRing"])
@pytest.mark.parametrize("rnn", ["none", "gru"])
def test_before_its_first_update_ppo_has_the_actors_log_probabilities(env, rnn):
    agent = Agent(algo="ppo", env=f"{masked_envs.__file__}:{env}", rnn=rnn, lr=0.01, **{"ppo.minibatches": 1})
    agent.train(2)  # The logits are then far from equal.
    segment = agent.play(2)
    differences = []
    learner = agent.learner.learner
    own_loss = learner.loss

    def loss(batch):
        log_prob = agent.info.actions.distribution(batch.outputs.policy).log_prob(batch.transitions.action)
        differences.append((log_prob - batch.targets.log_prob).abs().max().item())
        return own_loss(batch)

    learner.loss = loss
    agent.learner.learn(segment, 2)
    assert differences[0] < 1e-6 < differences[1]


def test_ppos_probabilities_and_entropy_are_those_of_the_legal_actions():
    agent = Agent(algo="ppo", env=RING, lr=1e-9)  # Its first policy is uniform, but for logits of about 0.01.
    segment = agent.play(0)
    log_counts = np.log(segment.action_masks[:-1].sum(2))
    np.testing.assert_allclose(segment.extras[LOG_PROBS], -log_counts, atol=0.02)
    assert agent.learner.learn(segment, 0).metrics["entropy"] == pytest.approx(log_counts.mean(), abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "rainbow", "rainbow.epsilon": 0.5},
        {"algo": "pqn", "pqn.epsilon": 0.5},
        {"algo": "bootstrapped_dqn", "bootstrapped_dqn.epsilon": 0.5, "bootstrapped_dqn.members": 1},
    ],
    ids=lambda settings: settings["algo"],
)
def test_epsilon_is_shared_among_the_legal_actions(settings):
    agent = Agent(env=RING, **settings)
    policy = agent.policy()
    policy.records_log_probs = True
    history = EpisodeHistory(4000, agent.info.actions, policy.initial_memory())
    observations = np.zeros((4000, *agent.info.observation_shape), agent.info.dtype)
    masks = np.tile([False, True, False, True, False], (4000, 1))
    with torch.no_grad():
        inputs = history.inputs(observations, step=10**9, action_mask=masks)
        actions, extras = history.act(policy, inputs, np.random.default_rng(0))
    shares = np.bincount(actions, minlength=5) / len(actions)
    np.testing.assert_allclose(np.sort(shares[[1, 3]]), [0.25, 0.75], atol=0.03)
    np.testing.assert_allclose(np.exp(extras[LOG_PROBS]), np.where(shares[actions] > 0.5, 0.75, 0.25), rtol=1e-6)


def test_a_hold_ends_where_its_action_is_illegal():
    agent = Agent(env=RING, algo="rainbow", **{"rainbow.ez_greedy": True, "rainbow.epsilon": 0})
    policy = agent.policy()
    history = EpisodeHistory(2, agent.info.actions, policy.initial_memory())
    history.memory["steps_left"][:] = 10**6
    history.last_action[:] = 2
    masks = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 1, 1]], bool)
    observations = np.zeros((2, *agent.info.observation_shape), agent.info.dtype)
    with torch.no_grad():
        inputs = history.inputs(observations, step=10**9, action_mask=masks)
        actions, _ = history.act(policy, inputs, np.random.default_rng(0))
    assert (actions == 2).tolist() == [True, False]
    assert history.memory["steps_left"].tolist() == [10**6 - 1, 0]


@pytest.mark.parametrize("n_step", [1, 3])
def test_the_replay_gives_each_state_its_own_mask(n_step):
    """State k has the frame k and allows only action k. State 2 is truncated, and state 5 is terminal."""
    agent = Agent(algo="rainbow", env=RING, num_envs=1)
    env = replace(agent.info, frame_shape=(1,), dtype="float32", layout=(), actions=type(agent.info.actions)(9))
    replay = Replay(agent.experiment, env, CPU, capacity=64, n_step=n_step)
    only = np.eye(9, dtype=bool)[:, None]
    rounds = [
        ([0, 1, 3], [1, 2], {"last_frames": [2], "truncated": [0, 1]}),
        ([3, 4, 6, 7], [4, 4, 7], {"last_frames": [5], "terminated": [0, 1, 0]}),
        ([7, 8, 0], [8, 0], {}),
    ]
    for states, next_states, ends in rounds:
        segment = replace(segment_of(states, **ends), action_masks=only[states], next_action_masks=only[next_states])
        replay.add(segment, segment.rewards)

    batch = replay.at(replay.priorities.values.nonzero()[:, 0])
    assert batch.action_mask.int().argmax(1).tolist() == batch.state[:, 0].tolist()
    goes_on = batch.discount > 0
    assert batch.next_action_mask[goes_on].int().argmax(1).tolist() == batch.next_state[goes_on, 0].tolist()
    assert {2, 0} <= set(batch.next_state[goes_on, 0].tolist()) and batch.next_action_mask.any(1).all()


def q_values_of_target(learner, states):
    """Return the target network's values [rows, actions], without the product's own use of masks."""
    if hasattr(learner, "target_network"):
        network = learner.target_network.network
        return (network.without_noise(states).softmax(2) * network.support).sum(2)
    outputs = learner.target(states)
    return outputs.q if hasattr(outputs, "q") else outputs[:, 0]


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "rainbow", "rainbow.v_min": -10, "rainbow.v_max": 10},
        {"algo": "ube", "bonus": "rnd"},
        {"algo": "bootstrapped_dqn", "bootstrapped_dqn.members": 1},
    ],
    ids=lambda settings: settings["algo"],
)
def test_a_replays_target_is_the_value_of_the_one_legal_action(settings):
    agent = Agent(env=RING, **settings)
    learner = agent.learner.learner
    states = torch.eye(masked_envs.CELLS)[[3] * 5]
    noise = torch.zeros(2, 0) if settings["algo"] == "rainbow" else torch.zeros(5)
    columns = {"local": torch.zeros(5), "mask": torch.ones(5, 1)}
    masks = BatchMasks(ONE_OF_FIVE, ONE_OF_FIVE)
    batch = ReplayBatch(states, torch.arange(5), torch.zeros(5), torch.ones(5), states, noise, columns, masks)
    terms = loss_terms(learner.loss, batch)
    expected = q_values_of_target(learner, states)[0]
    assert expected.std() > 1e-4
    torch.testing.assert_close(terms["target_value"], expected, atol=1e-5, rtol=1e-4)
    if settings["algo"] == "ube":
        torch.testing.assert_close(terms["uncertainty"], learner.target(states).log_u[0].exp())


@pytest.mark.parametrize("policy_lag", [0, 1])
def test_pqn_bootstraps_from_the_best_legal_action(policy_lag):
    agent = Agent(algo="pqn", env=RING, policy_lag=policy_lag)
    segment = agent.play(0)
    assert segment.truncated.any() and segment.terminated.any()
    assert is_legal(segment.actions.ravel(), segment.action_masks[:-1].reshape(-1, 5), agent.info.actions).all()
    experience = experience_of(segment)
    learner = agent.learner.learner
    values = learner.round_values(experience, lambda q: q.amax(1, keepdim=True), segment.extras["max_q"])

    with torch.no_grad():
        q_values = learner.network(experience.transitions.next_state).numpy().reshape(*segment.shape, 5)
    expected = q_values.max(2, where=segment.next_action_masks, initial=-np.inf) * ~segment.terminated
    np.testing.assert_allclose(values.next_value[..., 0], expected, atol=1e-6)


@pytest.mark.parametrize("algo", ["rainbow", "pqn", "ube", "bootstrapped_dqn", "examples/dqn.py:DQN"])
@pytest.mark.parametrize("env", ["Pendulum-v1", "MultiDiscreteRing", "MultiBinaryRing"])
def test_a_value_based_learner_refuses_other_actions(algo, env):
    env = env if env == "Pendulum-v1" else f"{masked_envs.__file__}:{env}"
    with pytest.raises(InputError, match=r"needs Discrete actions, and .* has (Box|Multi).*use algo oppo or ppo"):
        Config(algo=algo, env=env)
