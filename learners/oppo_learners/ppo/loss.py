"""PPO's advantage and its objective, as pure functions."""

from typing import NamedTuple

import torch
from torch import Tensor

from oppo_actors.nn.distributions import ActionDistribution
from oppo_learners.ppo.settings import PPOSettings

ADVANTAGE_EPSILON = 1e-8


class Targets(NamedTuple):
    """What the loss needs to know of N transitions, besides the network's outputs."""

    action: Tensor  # [N, *action shape]
    log_prob: Tensor  # [N], as the actor computed it
    advantage: Tensor  # [N]
    value: Tensor  # [N, heads]
    old_value: Tensor  # [N, heads], as the network had it before the round's updates


class LossTerms(NamedTuple):
    """The loss and its diagnostics for each of N samples, named as the metrics are."""

    loss: Tensor
    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    approx_kl: Tensor
    clip_fraction: Tensor


def gae(reward: Tensor, value: Tensor, next_value: Tensor, *, ended: Tensor, gamma: float, lam: float) -> Tensor:
    """Return the generalised advantage estimate (Imagawa et al. 2019, eq. 32), which stops where an episode `ended`.

    All are [T, N]. `next_value` is what each step bootstraps from, so it is 0 after a terminal state.
    """
    errors = reward + gamma * next_value - value
    decay = gamma * lam * ~ended
    advantages = [errors[-1]]
    for step in reversed(range(len(errors) - 1)):
        advantages.append(torch.addcmul(errors[step], decay[step], advantages[-1]))
    return torch.stack(advantages[::-1])


def with_standard_advantages(targets: Targets, rows: Tensor) -> Targets:
    """Shift and scale the advantages so that those of a minibatch's `rows` have the mean 0 and the deviation 1."""
    deviation, mean = torch.std_mean(targets.advantage[rows], correction=0)
    return targets._replace(advantage=(targets.advantage - mean) / (deviation + ADVANTAGE_EPSILON))


def ppo_loss(
    policy: ActionDistribution,
    values: Tensor,
    targets: Targets,
    settings: PPOSettings,
    value_scale: Tensor | None = None,
) -> LossTerms:
    """Combine the clipped surrogate (Imagawa et al. 2019, eq. 11), the heads' squared errors and entropy."""
    log_ratio = policy.log_prob(targets.action) - targets.log_prob
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    policy_loss = -torch.minimum(ratio * targets.advantage, clipped * targets.advantage)
    value_loss = _squared_errors(values, targets, settings.value_clip, value_scale).sum(1)
    entropy = policy.entropy()
    loss = policy_loss + settings.value_weight * value_loss - settings.entropy * entropy
    return LossTerms(loss, policy_loss, value_loss, entropy, ratio - 1 - log_ratio, (ratio != clipped).float())


def _squared_errors(values: Tensor, targets: Targets, clip: float | None, scale: Tensor | None) -> Tensor:
    """Return each head's squared error, in units of PopArt's `scale` if there is one.

    With `clip`, a value gains nothing by moving further than that from its old one.
    """

    def in_units(differences: Tensor) -> Tensor:
        return differences if scale is None else differences / scale

    errors = in_units(values - targets.value)
    if clip is None:
        return errors.square()
    change = in_units(values - targets.old_value)
    excess = change - change.clamp(-clip, clip)
    return torch.maximum(errors.square(), (errors - excess).square())
