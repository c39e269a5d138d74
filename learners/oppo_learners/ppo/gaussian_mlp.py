"""A fast path for PPO's usual set-up in continuous control: two small MLPs, and a Gaussian policy.

It acts as `SampledPolicy` does, and trains as `train_on_round` does with `PPO.loss`, up to rounding. It works out the
loss's gradient by hand, and so serves only that loss and the unchanged built-in network.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.devices import Hardware, cpu_kernels
from oppo_actors.envs.actions import ActionSpace, BoxActions
from oppo_actors.nn.distributions import HALF_LOG_TWO_PI, GaussianLayer, in_standard_units
from oppo_actors.nn.inference import cached
from oppo_actors.rollout.policy import LOG_PROBS, PolicyInputs, PolicyOutput
from oppo_learners.encoders.normalizer import CLIP, EPSILON, Normalizer
from oppo_learners.on_policy.reward_scale import ReturnScale, RewardScale
from oppo_learners.optim.adam import Adam
from oppo_learners.ppo.loss import ADVANTAGE_EPSILON, Targets
from oppo_learners.ppo.networks import ActorCritic, SeparateMLPs
from oppo_learners.ppo.policy import VALUES, SampledPolicy
from oppo_learners.ppo.popart import PopArt
from oppo_learners.ppo.settings import PPOSettings

MAX_WIDTH = 256
"""In a wider network, the arithmetic outweighs what the fast path saves."""


def has_fast_path(network: ActorCritic, actions: ActionSpace, hardware: Hardware) -> bool:
    """Return whether the network is the built-in pair of MLPs for a box, which a subclass has not changed or hooked."""
    if not (hardware.cpu_kernels and hardware.device.type == "cpu"):
        return False
    if type(network) is not SeparateMLPs or type(actions) is not BoxActions or network.core is not None:
        return False
    hidden = [nn.Linear, nn.Tanh, nn.Linear, nn.Tanh]
    return (
        [type(layer) for layer in network.policy.modules()] == [nn.Sequential, *hidden, GaussianLayer]
        and [type(layer) for layer in network.value.modules()] == [nn.Sequential, *hidden, nn.Linear]
        and type(network.normalizer) in (Normalizer, type(None))
        and type(network.popart) in (PopArt, type(None))
        and type(network.reward_scale) in (RewardScale, ReturnScale, type(None))
        and all(layer.out_features <= MAX_WIDTH and layer.bias is not None for layer in _all_dense_layers(network))
        and not any(map(_is_tampered_with, network.modules()))
    )


def trains_only_the_mlps(optimizer: Adam, network: Any) -> bool:
    """Return whether a subclass has neither added a parameter to those that `has_fast_path` knows, nor frozen one."""
    of_mlps = [*network.policy.parameters(), *network.value.parameters()]
    return set(optimizer.parameters) == set(of_mlps) and all(each.requires_grad for each in of_mlps)


class GaussianMLPPolicy(SampledPolicy):
    """Takes the fast path whenever the network allows it."""

    def __init__(self, network: ActorCritic, actions: ActionSpace, hardware: Hardware) -> None:
        super().__init__(network, actions)
        self._hardware = hardware

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        actor = cached(self, torch.float32, self._actor)
        if actor is None:
            return super().act(inputs, rng)
        return actor.act(inputs.observations, None if self.is_greedy else rng)

    def _actor(self) -> "_Actor | None":
        if not has_fast_path(self.network, self._actions, self._hardware):
            return None
        assert isinstance(self._actions, BoxActions)
        return _Actor(self.network, self._actions)


class _Actor:
    """The network and its distribution in NumPy, for as long as the weights stay the same."""

    def __init__(self, network: Any, actions: BoxActions) -> None:
        self._policy = cpu_kernels().ActingMLP(_dense_layers(network.policy))
        self._value = cpu_kernels().ActingMLP(_dense_layers(network.value))
        self._shape = actions.shape
        self._center = actions.center.ravel()
        self._scale = actions.scale.ravel()

        log_std = network.policy_layer.log_std.detach().numpy()
        self._std = np.exp(log_std)
        self._peak_log_prob = -(log_std + HALF_LOG_TWO_PI).sum()

        self._moments = None
        if network.normalizer is not None:
            moments = network.normalizer.moments
            self._moments = moments.mean.numpy(), np.sqrt(moments.var.numpy() + EPSILON)

        value_scale, value_offset = _popart_moments(network)
        if network.reward_scale is not None:
            value_scale = network.reward_scale(value_scale)
            value_offset = network.reward_scale(value_offset)
        self._value_scale = value_scale.numpy()
        self._value_offset = value_offset.numpy()

    def act(self, observations: np.ndarray, rng: np.random.Generator | None) -> PolicyOutput:
        """Sample each action or, without `rng`, take the mean."""
        if self._moments is not None:
            mean, deviation = self._moments
            observations = np.minimum(np.maximum((observations - mean) / deviation, -CLIP), CLIP)
        inputs = observations.astype(np.float32)
        mean = self._policy(inputs)
        values = self._value(inputs) * self._value_scale + self._value_offset

        standard = mean if rng is None else mean + self._std * rng.standard_normal(mean.shape, np.float32)
        actions = self._center + self._scale * standard
        # Score the action as it was rounded, since that is the one which the learner will score.
        noise = (((actions - self._center) / self._scale).astype(np.float32) - mean) / self._std
        log_probs = self._peak_log_prob - 0.5 * np.add.reduce(noise * noise, 1)
        return PolicyOutput(actions.reshape(-1, *self._shape), {LOG_PROBS: log_probs, VALUES: values})


class _Rows(NamedTuple):
    """What the loss needs of N transitions, in the units of the MLPs' own inputs and outputs."""

    inputs: np.ndarray
    action: np.ndarray
    log_prob: np.ndarray
    advantage: np.ndarray
    value: np.ndarray
    old_value: np.ndarray


class GaussianMLPTrainer:
    """Makes one round's updates, on one learner."""

    def __init__(self, network: Any, actions: BoxActions, optimizer: Adam, settings: PPOSettings) -> None:
        self._network = network
        self._actions = actions
        self._optimizer = optimizer
        self._settings = settings

    @torch.no_grad()
    def train(self, observations: Tensor, targets: Targets, minibatches: Iterable[np.ndarray]) -> Tensor:
        """Make an update for each minibatch of rows, and return the means of its `LossTerms`: [updates, terms]."""
        network = self._network
        settings = self._settings
        all_rows = self._rows(observations, targets)
        means = []
        with self._optimizer.packed() as adam:
            policy = cpu_kernels().TrainingMLP(_dense_layers(network.policy), adam)
            value = cpu_kernels().TrainingMLP(_dense_layers(network.value), adam)
            log_std = adam.values[network.policy_layer.log_std].numpy()
            log_std_grad = adam.gradients[network.policy_layer.log_std].numpy()
            for minibatch in minibatches:
                rows = _Rows(*(column.take(minibatch, 0) for column in all_rows))
                inputs = torch.from_numpy(rows.inputs)
                surrogate = _surrogate(policy.forward(inputs), log_std, rows, settings)
                policy.backward(surrogate.by_mean)
                log_std_grad[:] = surrogate.by_log_std - settings.entropy
                value_loss, errors = _value_loss(value.forward(inputs), rows, settings.value_clip)
                value.backward(errors * (2 * settings.value_weight / len(errors)))
                adam.step(self._optimizer.max_grad_norm)

                loss = surrogate.loss + settings.value_weight * value_loss - settings.entropy * surrogate.entropy
                diagnostics = surrogate.entropy, surrogate.approx_kl, surrogate.clip_fraction
                means.append((loss, surrogate.loss, value_loss, *diagnostics))
        return torch.tensor(means, dtype=torch.float32)

    def _rows(self, observations: Tensor, targets: Targets) -> _Rows:
        network = self._network
        inputs = observations if network.normalizer is None else network.normalizer(observations)
        value_scale, value_offset = _popart_moments(network)
        columns = (
            inputs,
            in_standard_units(targets.action, self._actions.center, self._actions.scale),
            targets.log_prob,
            targets.advantage,
            (targets.value - value_offset) / value_scale,
            (targets.old_value - value_offset) / value_scale,
        )
        return _Rows(*(column.detach().float().numpy() for column in columns))


class _Surrogate(NamedTuple):
    """The means of a minibatch's terms for the policy, and the gradients of `loss`."""

    loss: float
    entropy: float
    approx_kl: float
    clip_fraction: float
    by_mean: np.ndarray  # [N, action size]
    by_log_std: np.ndarray  # [action size]


def _surrogate(mean: np.ndarray, log_std: np.ndarray, rows: _Rows, settings: PPOSettings) -> _Surrogate:
    """Work out the clipped surrogate of `ppo_loss`."""
    size = len(mean)
    advantage = rows.advantage
    if settings.normalize_advantages:
        advantage = advantage - _mean(advantage)
        advantage /= _mean(advantage * advantage) ** 0.5 + ADVANTAGE_EPSILON

    inverse_std = np.exp(-log_std)
    noise = (rows.action - mean) * inverse_std
    squared_noise = noise * noise
    peak_log_prob = -float(np.add.reduce(log_std)) - len(log_std) * HALF_LOG_TWO_PI
    log_ratio = peak_log_prob - 0.5 * np.add.reduce(squared_noise, 1) - rows.log_prob
    ratio = np.exp(log_ratio)
    clipped = np.minimum(np.maximum(ratio, 1 - settings.clip), 1 + settings.clip)
    unclipped_gain = ratio * advantage
    gain = np.minimum(unclipped_gain, clipped * advantage)

    # An unclipped gain is its own derivative by the log-probability, and a clipped one has none.
    by_log_prob = np.where(gain < unclipped_gain, 0, gain)[:, None] * (-1 / size)
    return _Surrogate(
        loss=-_mean(gain),
        entropy=0.5 * len(log_std) - peak_log_prob,
        approx_kl=_mean(ratio - 1 - log_ratio),
        clip_fraction=int(np.count_nonzero(ratio != clipped)) / size,
        by_mean=by_log_prob * noise * inverse_std,
        by_log_std=np.add.reduce(by_log_prob * (squared_noise - 1), 0),
    )


def _value_loss(value: np.ndarray, rows: _Rows, clip: float | None) -> tuple[float, np.ndarray]:
    """Return the mean value loss of `ppo_loss`, and the errors [N, heads], with 0 where `clip` stops a gradient."""
    errors = value - rows.value
    squared_errors = errors * errors
    if clip is not None:
        change = value - rows.old_value
        excess = change - np.minimum(np.maximum(change, -clip), clip)
        squared_clipped_errors = np.square(errors - excess)
        errors = np.where(squared_clipped_errors > squared_errors, 0, errors)
        squared_errors = np.maximum(squared_errors, squared_clipped_errors)
    return _mean(squared_errors.ravel()) * value.shape[1], errors


def _mean(values: np.ndarray) -> float:
    """Return a vector's mean as a float. On a short one, NumPy's own `mean` takes three times as long."""
    return float(np.add.reduce(values)) / len(values)


def _popart_moments(network: ActorCritic) -> tuple[Tensor, Tensor]:
    """Return each value head's σ and μ, which are 1 and 0 without PopArt."""
    if network.popart is None:
        heads = network.value_layer.out_features
        return torch.ones(heads), torch.zeros(heads)
    return network.popart.scale.float(), network.popart.mean.float()


def _dense_layers(mlp: nn.Sequential) -> list[nn.Linear]:
    return [layer for layer in mlp if isinstance(layer, nn.Linear)]


def _all_dense_layers(network: SeparateMLPs) -> list[nn.Linear]:
    return _dense_layers(network.policy) + _dense_layers(network.value)


def _is_tampered_with(module: nn.Module) -> bool:
    """Return whether a module or one of its parameters has a hook, or whether one of its methods was replaced."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    has_hooked_parameter = any(parameter._backward_hooks for parameter in module.parameters(recurse=False))
    return any(hooks) or has_hooked_parameter or any(map(callable, vars(module).values()))
