import numpy as np
import pytest
import torch

from oppo_actors.nn.distributions import Categorical
from oppo_learners.ppo.loss import Targets, ppo_loss
from oppo_learners.ppo.settings import PPOSettings


@pytest.mark.parametrize("seed", range(4))
def test_the_loss_and_its_gradients_match_formulas_derived_by_hand(seed):
    rng, size, heads = np.random.default_rng(seed), 64, 1 + seed % 2
    logits, action, advantage = rng.normal(size=(size, 5)), rng.integers(5, size=size), rng.normal(size=size)
    values, returns = 5 * rng.normal(size=(2, size, heads))
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    ratio = rng.uniform(0.6, 1.4, size)
    entropy = -(p * np.log(p)).sum(1)
    stopped = np.where(advantage > 0, ratio > 1.2, ratio < 0.8)  # Clipping only ever removes an incentive.
    surrogate = np.where(stopped, 1 + 0.2 * np.sign(advantage), ratio) * advantage
    loss = -surrogate + 0.3 * ((values - returns) ** 2).sum(1) - 0.05 * entropy
    by_logits = -(~stopped * ratio * advantage)[:, None] * (np.eye(5)[action] - p)
    by_logits += 0.05 * p * (np.log(p) + entropy[:, None])

    inputs = [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in (logits, values)]
    log_prob = np.log(p[range(size), action] / ratio)
    columns = (torch.tensor(array).float() for array in (log_prob, advantage, returns, values))
    settings = PPOSettings(clip=0.2, value_weight=0.3, entropy=0.05)
    terms = ppo_loss(Categorical(inputs[0]), inputs[1], Targets(torch.tensor(action), *columns), settings)
    gradients = torch.autograd.grad(terms.loss.sum(), inputs)

    assert 0 < stopped.sum() < (abs(ratio - 1) > 0.2).sum()
    for actual, expected in [
        (terms.loss, loss),
        (gradients[0], by_logits),
        (gradients[1], 0.6 * (values - returns)),  # However large the error: it is not clipped.
        (terms.entropy, entropy),
        (terms.approx_kl, ratio - 1 - np.log(ratio)),
        (terms.clip_fraction, abs(ratio - 1) > 0.2),
    ]:
        np.testing.assert_allclose(actual.detach(), expected, rtol=1e-5, atol=1e-5)


def test_a_clipped_value_gains_nothing_by_moving_further_than_the_clip():
    """From the old value 0, with a clip of 0.2: towards the target 1 within the clip, beyond it, and away from it."""
    values = torch.tensor([[0.1], [0.5], [-0.5]], requires_grad=True)
    zeros = torch.zeros(3)
    targets = Targets(zeros.long(), zeros, zeros, value=torch.ones(3, 1), old_value=torch.zeros(3, 1))
    terms = ppo_loss(Categorical(torch.zeros(3, 1)), values, targets, PPOSettings(value_clip=0.2))
    (gradient,) = torch.autograd.grad(terms.value_loss.sum(), values)
    np.testing.assert_allclose(terms.value_loss.detach(), [0.9**2, 0.8**2, 1.5**2], rtol=1e-6)
    np.testing.assert_allclose(gradient[:, 0], [-1.8, 0, -3], rtol=1e-6)
