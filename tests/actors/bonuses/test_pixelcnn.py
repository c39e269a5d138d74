import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

from oppo_actors.bonuses.pixelcnn import DensityModel, PixelCNN, TensorFlowRMSProp
from oppo_actors.determinism import seeded
from oppo_actors.rollout.transitions import Transitions
from tests.actors.playing import real_game


@pytest.fixture(autouse=True)
def _seeded():
    with seeded(np.random.default_rng(0)):
        yield


@pytest.mark.parametrize(("row", "column"), [(0, 0), (20, 20), (7, 41), (41, 0)])
@torch.no_grad()
def test_a_pixel_informs_only_the_pixels_after_it(row, column):
    model, levels = DensityModel(), torch.randint(8, (42, 42))
    changed = levels.clone()
    changed[row, column] = (levels[row, column] + 4) % 8
    moved = (model(levels) - model(changed)).abs().amax(-1) > 1e-5
    assert not moved.flatten()[: 42 * row + column + 1].any()
    assert column == 41 or moved[row, column + 1]
    assert row == 41 or moved[row + 1, max(column - 3, 0) : column + 4].all()
    assert not moved[row + 6 :].any()  # 3 rows from the 7x7 layer, and one from each block.


def test_rmsprop_follows_tensorflows_rule_with_no_weight_decay():
    """A gradient of 1 first moves a weight by 1e-4 / sqrt(1.0001), where torch's rule gives 3.2e-4."""
    weights, optimizer = nn.Parameter(torch.tensor([0.0, 0.0, 0.0, 1.0])), TensorFlowRMSProp(4, lr=1e-4)
    expected, square, velocity = np.array([0.0, 0, 0, 1]), np.ones(4), np.zeros(4)
    for step in range(150):
        gradient = np.array([1, 1e-3, math.sin(step) + 0.5, 0])
        with torch.no_grad():
            optimizer.step([weights], (torch.tensor(gradient, dtype=torch.float32),))
        square = 0.9 * square + 0.1 * gradient**2
        velocity = 0.9 * velocity + 1e-4 * gradient / np.sqrt(square + 1e-4)
        expected -= velocity
        if step == 0:
            assert weights[0].item() == pytest.approx(-9.9995e-5, rel=1e-6)
    np.testing.assert_allclose(weights.detach(), expected, rtol=1e-4)
    assert weights[3] == 1


def test_novelty_comes_from_the_gain_of_one_real_step_which_decays_with_the_frames_seen():
    info, segment = real_game()
    bonus, batch = PixelCNN(info, c=0.1), Transitions.of(segment)[:4]
    model = copy.deepcopy(bonus.model)
    parameters = list(model.parameters())
    optimizer = TensorFlowRMSProp(sum(parameter.numel() for parameter in parameters), lr=1e-4)
    expected = []
    for t, frame in enumerate(batch.frame, 1):
        levels = frame[::2, ::2].long() // 32
        before = nn.functional.cross_entropy(model(levels).flatten(0, 1).double(), levels.flatten())
        gradients = torch.autograd.grad(before, parameters)
        with torch.no_grad():
            optimizer.step(parameters, gradients)
            after = nn.functional.cross_entropy(model(levels).flatten(0, 1).double(), levels.flatten())
        expected.append(math.expm1(0.1 * 1764 * (before - after).item() / math.sqrt(t)))
    assert min(expected) > 0
    assert torch.cat([bonus.update(batch[:1]), bonus.update(batch[1:])]).tolist() == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("gain", "beta", "c", "reward"), [(1, 0.1, 1, 0.032430), (1, 0.5, 0.1, 0.050125), (0, 0.1, 1, 0), (-1, 0.1, 1, 0)]
)
def test_the_reward_on_the_hundredth_frame(gain, beta, c, reward, monkeypatch):
    info, segment = real_game()
    bonus = PixelCNN(info, c=c)
    bonus.frames_seen += 99
    monkeypatch.setattr(bonus, "prediction_gain", lambda levels: torch.tensor(float(gain)))
    assert beta * bonus.update(Transitions.of(segment)[:1]).sqrt().item() == pytest.approx(reward, abs=1e-6)
