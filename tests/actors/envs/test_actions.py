"""Action spaces and their distributions, against derived values and torch's own distributions."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

from oppo_actors.envs.actions import DiscreteActions, action_space_of
from oppo_actors.errors import BrokenRule
from tests.action_tasks import SPACES

ACTIONS = DiscreteActions(3)
PROBABILITIES = np.array([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]])
OUTPUTS = torch.tensor(np.log(PROBABILITIES) + 7)  # Logits count only up to a constant.


def test_the_distribution_has_the_softmaxs_probabilities_and_entropy():
    distribution = ACTIONS.distribution(OUTPUTS)
    np.testing.assert_allclose(distribution.log_prob(torch.tensor([1, 2])).exp(), [0.25, 0.7])
    np.testing.assert_allclose(distribution.entropy()[0], 1.5 * np.log(2))
    assert distribution.mode().tolist() == [0, 2]


def test_samples_follow_the_probabilities_and_random_play_is_uniform():
    rng = np.random.default_rng(0)
    samples = ACTIONS.distribution(OUTPUTS[[1] * 20_000]).sample(rng)
    np.testing.assert_allclose(np.bincount(samples) / 20_000, PROBABILITIES[1], atol=0.01)
    np.testing.assert_allclose(np.bincount(ACTIONS.sample(rng, 20_000)) / 20_000, [1 / 3] * 3, atol=0.01)


def test_networks_read_one_hot_actions_and_predict_them_by_cross_entropy():
    taken = torch.tensor([2, 0])
    assert ACTIONS.encode(taken).tolist() == [[0, 0, 1], [1, 0, 0]]
    np.testing.assert_allclose(ACTIONS.prediction_loss(OUTPUTS, taken), -np.log([0.25, 0.1]))


@pytest.mark.parametrize(
    ("space", "action"),
    [(Box(-1, 1, (2,)), [0.5, -1]), (Box(-np.inf, np.inf, (2,)), [0.5, -1]), (Box(0, 400, (2,)), [300, 0])],
)
def test_a_standard_gaussian_has_the_same_density_and_entropy_whatever_the_bounds(space, action):
    """-(0.5² + 1²) / 2 - ln 2π, and 1 + ln 2π."""
    distribution = action_space_of(space).distribution(torch.zeros(1, 4))
    assert distribution.log_prob(torch.tensor([action])).item() == pytest.approx(-2.462877, abs=1e-6)
    assert distribution.entropy().item() == pytest.approx(2.837877, abs=1e-6)


def test_a_gaussian_is_torchs_in_units_of_the_bounds():
    mean, std = torch.tensor([[0.5, -2.0]]), torch.tensor([[0.1, 3.0]])
    outputs = torch.cat([mean, std.log()], 1).expand(20_000, 4)
    distribution = action_space_of(Box(10, 30, (2,))).distribution(outputs)
    samples = distribution.sample(np.random.default_rng(0))
    np.testing.assert_allclose(samples.mean(0), [25, 0], atol=0.5)
    np.testing.assert_allclose(samples.std(0), [1, 30], rtol=0.02)
    assert distribution.mode()[0].tolist() == [25, 0]

    twin = torch.distributions.Normal(mean, std)
    actions = torch.tensor(samples)
    np.testing.assert_allclose(distribution.log_prob(actions), twin.log_prob((actions - 20) / 10).sum(1), atol=1e-4)
    np.testing.assert_allclose(distribution.entropy()[0], twin.entropy().sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("space", "probabilities_or_odds"), [(MultiDiscrete([2, 2]), [0.5, 0.5, 0.2, 0.8]), (MultiBinary(2), [1.0, 4.0])]
)
def test_the_parts_of_an_action_are_independent(space, probabilities_or_odds):
    """The first part is 1 with the probability 0.5, and the second with 0.8."""
    actions = action_space_of(space)
    outputs = torch.tensor([probabilities_or_odds]).log().expand(20_000, -1)
    distribution = actions.distribution(outputs)
    taken = torch.tensor([[0, 1], [1, 0]] * 10_000)
    np.testing.assert_allclose(distribution.log_prob(taken)[:2].exp(), [0.4, 0.1], rtol=1e-6)
    np.testing.assert_allclose(actions.prediction_loss(outputs, taken)[:2], -np.log([0.4, 0.1]) / 2, rtol=1e-6)
    joint = np.array([0.1, 0.4, 0.1, 0.4])
    np.testing.assert_allclose(distribution.entropy()[0], -(joint * np.log(joint)).sum(), rtol=1e-6)
    samples = distribution.sample(np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(samples @ [2, 1]) / 20_000, joint, atol=0.01)
    assert distribution.mode()[0].tolist() == [0, 1]


def test_several_choices_are_encoded_as_one_hot_codes_end_to_end():
    assert action_space_of(MultiDiscrete([2, 3])).encode(torch.tensor([[1, 2]])).tolist() == [[0, 1, 0, 0, 1]]


def test_networks_read_and_predict_a_boxs_clipped_action_scaled_to_its_bounds():
    actions = action_space_of(Box(np.float32([0, 0, -np.inf, 3]), np.float32([8, 8, np.inf, 3])))
    taken = torch.tensor([[6.0, -100, -100, 9]])
    assert actions.encode(taken).tolist() == [[0.5, -1, -100, 0]]
    assert actions.prediction_loss(torch.tensor([[0.5, 1, -100, 0]]), taken).tolist() == [1]
    assert actions.to_env(taken.numpy()).tolist() == [[6, 0, -100, 3]]
    with pytest.raises(BrokenRule, match="encoding_size"):
        actions.prediction_loss(torch.zeros(1, actions.output_size), taken)


@pytest.mark.parametrize(
    "space",
    [
        *(space for space, *_ in SPACES.values()),
        Box(0, 1, (2,), bool),
        Box(-np.inf, np.inf, (2,), np.int64),
        Box(0, 2**63 - 1, (2,), np.int64),
        Box(0, 255, (2,), np.uint8),
        Box(-1, 1, (2,), np.float16),
        Box(-1e300, 1e300, (2,), np.float64),
    ],
    ids=str,
)
def test_an_environment_gets_only_actions_of_its_own_space(space):
    actions = action_space_of(space)
    assert actions.as_gymnasium() == space and action_space_of(actions.as_gymnasium()) == actions
    assert pickle.loads(pickle.dumps(actions)) == actions != action_space_of(Box(-1, 1.5, space.shape))
    rng = np.random.default_rng(0)
    outputs = torch.tensor(rng.normal(0, 3, (50, actions.output_size)), dtype=torch.float32)
    for batch in actions.sample(rng, 50), actions.distribution(outputs).sample(rng):
        assert actions.problem_with(batch) is None
        assert actions.encode(torch.tensor(batch)).shape == (50, actions.encoding_size)
        for action in actions.unbatch(batch):
            taken = actions.to_env(action)
            assert space.contains(taken) and taken.dtype == space.dtype
            np.testing.assert_array_equal(actions.to_env(actions.from_env(taken)), taken)


def test_random_play_gives_each_integer_of_a_box_the_same_share():
    actions = action_space_of(Box(0, 3, (), np.int64))
    taken = actions.to_env(actions.sample(np.random.default_rng(0), 20_000))
    np.testing.assert_allclose(np.bincount(taken) / 20_000, [0.25] * 4, atol=0.01)


@pytest.mark.parametrize(
    ("space", "batch", "expected"),
    [
        (Box(-1, 1, (2,)), [[0, np.nan]], "finite numbers"),
        (MultiDiscrete([2, 3]), [[2, 0]], "from 0 to [1, 2]"),
        (MultiBinary(2), [[0.5, 1]], "whole numbers"),
    ],
)
def test_what_is_no_action_is_named(space, batch, expected):
    assert expected in action_space_of(space).problem_with(np.array(batch))
