import numpy as np
import pytest
import torch
from torch import nn

from oppo_actors.devices import Hardware
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.rollout.segment import join
from oppo_learners.building import build_learner
from oppo_learners.experiment import build_experiment
from oppo_learners.parts import LearnerParts
from oppo_learners.ppo.loss import gae
from oppo_learners.ppo.networks import ActorCritic
from oppo_learners.ppo.oppo import optimism_weight
from tests.learners.building import CPU, experience_of, segment_of


class ValuesInView(ActorCritic):
    """Each state's two values are its observation."""

    def __init__(self):
        super().__init__(DiscreteActions(2))
        self.logits = nn.Parameter(torch.zeros(2))

    def output_layers(self, observations):
        return self.logits.expand(len(observations), 2), observations.float()


def targets_of(segment, *, lam=0.5, reward_weight=1, **settings):
    envs = segment.shape[1]
    experiment = build_experiment(
        **{"env": "any", "num_envs": envs, "group_size": 1, "gamma": 0.5}
        | {"ppo": {"gae_lambda": lam, "minibatches": 1, "reward_weight": reward_weight}}
        | settings
        | {"bonus": {"name": "count", "online": True, "gamma": 0.25} | settings.get("bonus", {})}
    )
    parts = LearnerParts(experiment, EnvInfo("gymnasium", (2,), "float32", DiscreteActions(2)), None, Hardware(CPU))
    host = build_learner(parts)
    learner = host.learner
    learner.network = host.training.network = ValuesInView()
    targets = learner.targets(experience_of(segment, bonus=torch.tensor(segment.novelty)))
    return targets, host.training.metrics


@pytest.mark.parametrize("seed", range(8))
def test_gae_is_the_papers_sum_cut_at_episode_ends(seed):
    rng = np.random.default_rng(seed)
    steps, (gamma, lam) = 1 + 2 * seed, rng.random(2)
    (reward, value, following), ended = rng.normal(size=(3, steps, 3)), rng.random((steps, 3)) < 0.2
    expected = np.zeros((steps, 3))
    for start, env in np.ndindex(steps, 3):
        for h in range(start, steps):
            error = gamma * following[h, env] + reward[h, env] - value[h, env]
            expected[start, env] += (gamma * lam) ** (h - start) * error
            if ended[h, env]:
                break
    tensors = map(torch.from_numpy, (reward, value, following))
    np.testing.assert_allclose(gae(*tensors, ended=torch.from_numpy(ended), gamma=gamma, lam=lam), expected, atol=1e-6)


VALUES = [[0, 2], [0, 1], [0, 4]]
TWO_STEPS = segment_of(VALUES, rewards=[0, 1], novelty=[1, 0.5], values=VALUES[:2])
"""Errors are (0, 1) and (-0.75, 0.5), so A1 = (0.25, 1) and A2 = (-0.6875, 0.5), and eta2 = 2 - 0.6875."""


def test_oppos_advantage_on_two_steps():
    targets, metrics = targets_of(TWO_STEPS, oppo={"beta": 3, "c": 0.9375})
    assert (metrics["eta2"], metrics["oppo_weight"], metrics["eta2_clamped"]) == (1.3125, 2, 0)
    assert targets.advantage.tolist() == [-1.125, 2]
    assert targets.value.tolist() == [[0.25, 1.3125], [1, 1.5]]


def test_ppo_weighs_the_two_advantages_by_constants():
    targets, _ = targets_of(TWO_STEPS, algo="ppo", reward_weight=2, bonus={"beta": 4})
    assert targets.advantage.tolist() == [2 * 0.25 - 4 * 0.6875, 2 * 1 + 4 * 0.5]
    assert targets_of(TWO_STEPS, algo="ppo", bonus={"beta": 0})[0].advantage.tolist() == [0.25, 1]


@pytest.mark.parametrize(("reduce", "eta2"), [("mean", 1.3125), ("sum", 3 * 1.3125)])
def test_eta2_grows_with_the_environments_only_as_a_sum(reduce, eta2):
    assert targets_of(join([TWO_STEPS] * 3), oppo={"eta2": reduce})[1]["eta2"] == eta2


def test_a_negative_eta2_counts_as_zero():
    assert optimism_weight(torch.tensor(-5.0), beta=3, c=0.25) == 6
    _, metrics = targets_of(segment_of([[0, 0], [0, -4]], values=[[0, 0]]))
    assert (metrics["eta2"], metrics["eta2_clamped"], metrics["oppo_weight"]) == (-1, 1, 1)


def test_with_a_lag_the_learner_recomputes_the_values_and_keeps_the_actors_log_probabilities():
    stale = segment_of(VALUES, rewards=[0, 1], novelty=[1, 0.5], values=[[9, 9]] * 2, log_probs=[-1, -2])
    targets, _ = targets_of(stale, policy_lag=1, oppo={"beta": 3, "c": 0.9375})
    assert (targets.advantage.tolist(), targets.log_prob.tolist()) == ([-1.125, 2], [-1, -2])


@pytest.mark.parametrize("policy_lag", [0, 1])
@pytest.mark.parametrize(
    ("end", "settings", "expected"),
    [
        ("truncated", {}, [6, 26]),
        ("terminated", {}, [1, 26]),
        ("truncated", {"bootstrap_truncated": False}, [1, 26]),
        ("truncated", {"bonus": {"episodic": True}}, [6, 3.5]),
        ("terminated", {"bonus": {"episodic": True}}, [1, 1]),
    ],
)
def test_what_the_last_step_of_an_episode_bootstraps_from(end, settings, expected, policy_lag):
    """The last state is worth 10 and the next episode's first 100. Only the bonus's stream runs on into that."""
    steps = {"rewards": [1], "novelty": [1], "values": [[0, 0]], end: [True]}
    segment = segment_of([[0, 0], [100, 100]], last_frames=[[10, 10]], **steps)
    assert targets_of(segment, policy_lag=policy_lag, **settings)[0].value.tolist() == [expected]


def test_the_next_episodes_bonus_reaches_back_and_its_reward_does_not():
    steps = {"rewards": [0, 8], "novelty": [0, 8], "values": [[0, 0]] * 2, "terminated": [True, False]}
    targets, _ = targets_of(segment_of([[0, 0]] * 3, last_frames=[[0, 0]], **steps), lam=1)
    assert targets.value[0].tolist() == [0, 2]
