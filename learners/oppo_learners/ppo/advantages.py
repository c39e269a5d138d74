"""Advantages. All arrays are [T, N]."""

import torch
from torch import Tensor


def gae(reward: Tensor, value: Tensor, next_value: Tensor, *, ended: Tensor, gamma: float, lam: float) -> Tensor:
    """Generalised advantage estimation (Imagawa et al. 2019, eq. 32), cut where an episode `ended`.

    `next_value` is what each step bootstraps from, so it is 0 after a terminal state.
    """
    errors = reward + gamma * next_value - value
    decay = gamma * lam * ~ended
    advantages = [errors[-1]]
    for step in reversed(range(len(errors) - 1)):
        advantages.append(torch.addcmul(errors[step], decay[step], advantages[-1]))
    return torch.stack(advantages[::-1])


def total_uncertainty(value: Tensor, advantage: Tensor, *, reduce: str = "mean") -> Tensor:
    """η₂ (eq. 33): the uncertainty's value target at the round's first step.

    The paper prints a sum over actors. The mean is eq. 8's expectation, and does not grow with `num_envs`.
    """
    targets = value[0] + advantage[0]
    return targets.mean() if reduce == "mean" else targets.sum()


def optimism_weight(eta2: Tensor, *, beta: float, c: float) -> Tensor:
    """The factor on the uncertainty's advantage in eq. 17. `eta2` is a regression estimate, and can fall below 0."""
    return beta / (eta2.clamp(min=0) + c).sqrt()
