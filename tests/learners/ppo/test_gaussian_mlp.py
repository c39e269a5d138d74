"""The fast path for two MLPs and a Gaussian, against plain torch."""

import numpy as np
import pytest
import torch

from oppo_dist.learners import PPO
from oppo_learners.ppo import gaussian_mlp
from tests.learners.building import Agent
from tests.tasks import AIM


def agent_of(**settings):
    return Agent(**{"algo": "ppo", "env": AIM, "env_kwargs.space": "unequal", "ppo.epochs": 3, "lr": 0.003} | settings)


@pytest.fixture
def fast_updates(monkeypatch):
    """The list that gets an entry for each round that is trained on the fast path."""
    calls = []
    train = gaussian_mlp.GaussianMLPTrainer.train
    monkeypatch.setattr(gaussian_mlp.GaussianMLPTrainer, "train", lambda *args: calls.append(1) or train(*args))
    return calls


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "ppo-cleanrl", "ppo.minibatches": 2, "ppo.value_clip": 0.02},
        {"algo": "oppo", "bonus": "count", "ppo.entropy": 0.1, "ppo.value_clip": 0.01},
        {"ppo.shuffle": False, "ppo.normalize_advantages": False, "max_grad_norm": None, "ppo.clip": 0.02},
        {"env_kwargs.space": "narrow"},
    ],
    ids=str,
)
def test_it_acts_and_trains_as_plain_torch_does(fast_updates, settings):
    settings = settings | {"adam_epsilon": 1e-3}  # With a tiny ε, Adam would magnify the rounding of gradients near 0.
    fast = agent_of(**settings)
    plain = agent_of(**settings, cpu_kernels="off")
    for round_ in range(3):
        segment = plain.play(round_)
        played = fast.play(round_)
        scale = fast.info.actions.scale
        np.testing.assert_allclose((played.actions - segment.actions) / scale, 0, atol=1e-4)
        for name, extra in segment.extras.items():
            np.testing.assert_allclose(played.extras[name], extra, rtol=1e-4, atol=1e-4, err_msg=name)

        expected = plain.learner.learn(segment, round_)
        assert len(fast_updates) == round_
        result = fast.learner.learn(segment, round_)
        assert len(fast_updates) == round_ + 1 and result.updates == expected.updates
        assert result.metrics == pytest.approx(expected.metrics, rel=1e-3, abs=1e-5)
        assert list(result.metrics) == list(expected.metrics)
        ours = fast.learner.weights() | fast.learner.state()
        for name, array in (plain.learner.weights() | plain.learner.state()).items():
            np.testing.assert_allclose(ours[name], array, rtol=1e-3, atol=2e-5, err_msg=name)
        fast.learner.restore(plain.learner.weights(), plain.learner.state())
    assert expected.metrics["clip_fraction"] > 0


class OwnAdvantage(PPO):
    def advantage(self, rollout):
        return super().advantage(rollout)


class OwnLoss(PPO):
    def loss(self, batch):
        return super().loss(batch) + batch.features.square().mean(1)


class OwnActivation(PPO):
    def __init__(self, env):
        super().__init__(env)
        self.network.policy[1] = torch.nn.ReLU()


class Hooked(PPO):
    def __init__(self, env):
        super().__init__(env)
        self.network.policy.register_forward_hook(lambda module, inputs, outputs: outputs - 1)


class FixedDeviation(PPO):
    def __init__(self, env):
        super().__init__(env)
        self.network.policy_layer.log_std.requires_grad_(False)


def test_a_subclass_that_keeps_the_loss_and_the_network_gets_the_built_in_learners_weights():
    agents = agent_of(), agent_of(algo=OwnAdvantage)
    for agent in agents:
        agent.train(2)
    np.testing.assert_equal(*(agent.learner.weights() for agent in agents))


@pytest.mark.parametrize("learner", [OwnLoss, OwnActivation, Hooked, FixedDeviation])
def test_it_never_stands_in_for_a_changed_learner(fast_updates, learner):
    (result,) = agent_of(algo=learner).train(1)
    assert not fast_updates
    assert abs(result.metrics["first_approx_kl"]) < 1e-7  # The actors follow the change too.


class BrokenAdvantage(PPO):
    def advantage(self, rollout):
        return rollout.reward_advantage.log()


def test_an_advantage_that_is_not_a_number_stops_the_run(fast_updates):
    with pytest.raises(FloatingPointError):
        agent_of(algo=BrokenAdvantage, **{"ppo.popart": False, "gamma": 0, "env_kwargs.space": "box"}).train(2)
    assert fast_updates
