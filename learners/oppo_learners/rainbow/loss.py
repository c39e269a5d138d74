"""These pure functions compute C51's target and loss, and the replay's priorities, as Dopamine does."""

import torch
from torch import Tensor

TINY = 1e-10


def expected_values(probabilities: Tensor, support: Tensor) -> Tensor:
    return (probabilities * support).sum(-1)


def project(probabilities: Tensor, *, reward: Tensor, discount: Tensor, support: Tensor, onto: Tensor) -> Tensor:
    """Move each atom z of `support` to reward + discount * z, and share its mass between the two nearest of `onto`.

    `probabilities` is [N, atoms], `reward` and `discount` are [N] (Bellemare et al. 2017, eq. 7).
    """
    last = len(onto) - 1
    moved = reward[:, None] + discount[:, None] * support
    position = ((moved - onto[0]) * last / (onto[-1] - onto[0])).clamp(0, last)
    share = (1 - (position[:, :, None] - torch.arange(last + 1, device=support.device)).abs()).clamp(min=0)
    return torch.bmm(probabilities[:, None], share)[:, 0]


def target_distribution(
    next_logits: Tensor, *, reward: Tensor, discount: Tensor, support: Tensor, onto: Tensor
) -> Tensor:
    """Return C51's target. The target network's logits [N, actions, atoms] pick and value the action: no double Q.

    `support` is the target network's, and `onto` the online network's.
    """
    probabilities = next_logits.softmax(2)
    best = _of_action(probabilities, expected_values(probabilities, support).argmax(1))
    return project(best, reward=reward, discount=discount, support=support, onto=onto)


def cross_entropy(logits: Tensor, action: Tensor, target: Tensor) -> Tensor:
    return -(target * _of_action(logits, action).log_softmax(1)).sum(1)


def priority(loss: Tensor) -> Tensor:
    return (loss + TINY).sqrt()


def importance_weights(priorities: Tensor) -> Tensor:
    """Return a batch's importance weights. The exponent is a fixed 0.5, and the largest weight is 1."""
    weights = (priorities + TINY).rsqrt()
    return weights / weights.max()


def _of_action(per_action: Tensor, action: Tensor) -> Tensor:
    return per_action.take_along_dim(action[:, None, None], dim=1)[:, 0]
