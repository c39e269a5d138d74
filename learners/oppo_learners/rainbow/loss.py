"""C51's target and loss, as pure functions that follow Dopamine."""

import torch
from torch import Tensor

from oppo_learners.q_values import masked


def expected_values(probabilities: Tensor, support: Tensor) -> Tensor:
    """Return the mean of each distribution [..., atoms] over the returns in `support`."""
    return (probabilities * support).sum(-1)


def project(probabilities: Tensor, *, reward: Tensor, discount: Tensor, support: Tensor, onto: Tensor) -> Tensor:
    """Move each atom z of `support` to reward + discount * z, and share its mass between the two nearest of `onto`.

    `probabilities` is [N, atoms], `reward` and `discount` are [N] (Bellemare et al. 2017, eq. 7).
    """
    last = len(onto) - 1
    moved = reward[:, None] + discount[:, None] * support
    position = ((moved - onto[0]) * last / (onto[-1] - onto[0])).clamp(0, last)
    distance = (position[:, :, None] - torch.arange(last + 1, device=support.device)).abs()
    share = (1 - distance).clamp(min=0)
    return torch.bmm(probabilities[:, None], share)[:, 0]


def target_distribution(
    next_logits: Tensor,
    *,
    reward: Tensor,
    discount: Tensor,
    support: Tensor,
    onto: Tensor,
    next_mask: Tensor | None = None,
) -> Tensor:
    """Return C51's target. The target network's logits [N, actions, atoms] pick and value the action: no double Q.

    `support` is the target network's, and `onto` the online network's. `next_mask` has the legal next actions.
    """
    probabilities = next_logits.softmax(2)
    values = masked(expected_values(probabilities, support), next_mask)
    best = _of_action(probabilities, values.argmax(1))
    return project(best, reward=reward, discount=discount, support=support, onto=onto)


def cross_entropy(logits: Tensor, action: Tensor, target: Tensor) -> Tensor:
    """Return each row's loss: that of the taken action's `logits` [N, actions, atoms] against `target` [N, atoms]."""
    return -(target * _of_action(logits, action).log_softmax(1)).sum(1)


def _of_action(per_action: Tensor, action: Tensor) -> Tensor:
    return per_action.take_along_dim(action[:, None, None], dim=1)[:, 0]
