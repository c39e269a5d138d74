import torch
from torch import nn

from oppo_learners.optim.adam import Adam


def test_a_round_begins_by_zeroing_only_the_first_moments_that_are_nearly_denormal():
    adam = Adam(nn.Linear(6, 1, bias=False), lr=0.1, epsilon=1e-8)
    moments = torch.tensor([[1e-30, -1e-30, 1e-40, 1e-20, -1e-20, 0.5]])
    first, second = (adam.tensors()[name].copy_(moments) for name in ("0/exp_avg", "0/exp_avg_sq"))
    adam.begin_round(0.1)
    assert torch.equal(first, torch.tensor([[0, 0, 0, 1e-20, -1e-20, 0.5]]))
    assert torch.equal(second, moments)
