"""This module holds PPO's actor-critic networks, and the policy that samples actions from one.

Each network maps observations to logits [N, actions] and values [N, heads], both fp32. Value head 0 is for the reward,
and head 1, if there is a bonus, for the bonus.
"""

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.envs.base import EnvInfo
from oppo_actors.nn.layers import Dense, mixed_precision, orthogonal
from oppo_actors.nn.one_hot import once_per_state
from oppo_actors.rollout.actor import Policy
from oppo_actors.rollout.group import PolicyOutput
from oppo_learners.encoders.conv import conv_trunk
from oppo_learners.settings import Experiment


def actor_critic(experiment: Experiment, env: EnvInfo, bf16: bool) -> nn.Module:
    heads = 2 if experiment.bonus.is_on else 1
    if experiment.network == "mlp":
        return SeparateMLPs(env.frame_shape[0], experiment.mlp_width, env.num_actions, heads)
    if experiment.network == "rnd":
        return RNDActorCritic(env.num_actions, heads, bf16)
    return NatureActorCritic(experiment.network, env.num_actions, heads, bf16)


class NatureActorCritic(nn.Module):
    def __init__(self, network: str, actions: int, heads: int, bf16: bool) -> None:
        super().__init__()
        self._bf16 = bf16
        self.trunk = conv_trunk(network, orthogonal)
        self.hidden = orthogonal(Dense(self.trunk.features, 512))
        self.policy = orthogonal(nn.Linear(512, actions), 0.01)
        self.value = orthogonal(nn.Linear(512, heads), 1.0)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(observations, self._bf16):
            hidden = self.hidden(self.trunk(observations)).relu_()
        hidden = hidden.float()
        return self.policy(hidden), self.value(hidden)


class RNDActorCritic(nn.Module):
    """This is the CNN policy of Burda et al.'s code, with one residual branch each for the policy and the values."""

    def __init__(self, actions: int, heads: int, bf16: bool) -> None:
        super().__init__()
        self._bf16 = bf16
        trunk = conv_trunk("rnd", orthogonal)
        self.body = nn.Sequential(
            trunk, orthogonal(Dense(trunk.features, 256)), nn.ReLU(), orthogonal(nn.Linear(256, 448)), nn.ReLU()
        )
        self.policy_branch = orthogonal(nn.Linear(448, 448), 0.1)
        self.value_branch = orthogonal(nn.Linear(448, 448), 0.1)
        self.policy = orthogonal(nn.Linear(448, actions), 0.01)
        self.value = orthogonal(nn.Linear(448, heads), 0.01)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(observations, self._bf16):
            hidden = self.body(observations)
            for_policy = hidden + self.policy_branch(hidden).relu_()
            for_value = hidden + self.value_branch(hidden).relu_()
        return self.policy(for_policy.float()), self.value(for_value.float())


class SeparateMLPs(nn.Module):
    """The policy and the values each have two tanh layers, so that large value errors cannot swamp the policy."""

    def __init__(self, inputs: int, width: int, actions: int, heads: int) -> None:
        super().__init__()
        self._actions = actions
        self.policy = _mlp(inputs, width, actions, gain=0.01)
        self.value = _mlp(inputs, width, heads, gain=1.0)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        both = once_per_state(self._both, observations)
        return both[:, : self._actions], both[:, self._actions :]

    def _both(self, observations: Tensor) -> Tensor:
        inputs = observations.float()
        return torch.cat([self.policy(inputs), self.value(inputs)], dim=1)


def _mlp(inputs: int, width: int, outputs: int, gain: float) -> nn.Sequential:
    return nn.Sequential(
        orthogonal(nn.Linear(inputs, width)),
        nn.Tanh(),
        orthogonal(nn.Linear(width, width)),
        nn.Tanh(),
        orthogonal(nn.Linear(width, outputs), gain),
    )


class SampledPolicy(Policy):
    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def act(self, observations: np.ndarray, step: int | None, rng: np.random.Generator) -> PolicyOutput:
        logits, values = self.network(torch.from_numpy(observations))
        log_probs = logits.log_softmax(1).numpy()
        actions = (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)
        return PolicyOutput(actions, log_probs[np.arange(len(actions)), actions], values.numpy())
