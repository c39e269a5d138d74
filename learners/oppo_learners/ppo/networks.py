"""PPO's actor-critic networks."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from oppo_actors.envs.actions import ActionSpace
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.nn.conv_stack import ConvStack
from oppo_actors.nn.layers import Dense, mixed_precision, orthogonal
from oppo_actors.nn.repeats import once_per_state
from oppo_actors.sources import Source
from oppo_learners.encoders.agent_network import AgentNetwork
from oppo_learners.encoders.building import build_encoder, build_paper_trunk
from oppo_learners.encoders.normalizer import Normalizer
from oppo_learners.encoders.recurrent import RecurrentCore
from oppo_learners.encoders.registry import network_spec
from oppo_learners.on_policy.reward_scale import ReturnScale, RewardScale, RewardUnit
from oppo_learners.ppo.popart import PopArt
from oppo_learners.ppo.settings import PPOExperiment

REWARD_HEAD = 0
BONUS_HEAD = 1


class ActorCriticOutputs(NamedTuple):
    """What an actor-critic gives for N observations, in fp32."""

    policy: Tensor  # [N, outputs]: the parameters of the distribution over actions, such as its logits.
    value: Tensor  # [N, value heads]: the reward's value and, if the run has a bonus, the bonus's.


class ActorCritic(AgentNetwork[ActorCriticOutputs]):
    """A subclass gives the layers. `actor_critic` adds the optional parts that the settings ask for."""

    def __init__(self, actions: ActionSpace) -> None:
        super().__init__()
        self.actions = actions
        self.popart: PopArt | None = None
        self.reward_scale: RewardUnit | None = None

    @property
    def value_layer(self) -> Any:
        """The last linear layer of the values."""
        return self.value

    @property
    def policy_layer(self) -> Any:
        """The last linear layer of the policy. Its inputs are as many as the `public_features`."""
        return self.policy

    @abstractmethod
    def output_layers(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the policy's outputs, and the values before PopArt and the reward's scale have been applied."""

    def heads(self, features: Tensor) -> ActorCriticOutputs:
        policy, value = self.output_layers(features)
        if self.popart is not None:
            value = self.popart(value)
        if self.reward_scale is not None:
            value = self.reward_scale(value)
        return ActorCriticOutputs(policy, value)

    def masked(self, outputs: ActorCriticOutputs, action_mask: Tensor) -> ActorCriticOutputs:
        return outputs._replace(policy=self.actions.masked(outputs.policy, action_mask))

    def step(self, observations: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the policy's outputs, the values and, if the network is recurrent, its state after this step."""
        features, next_hidden = self.features(observations, hidden)
        policy, value = self.heads(features)
        return policy, value, next_hidden

    def in_learned_units(self, values: Tensor) -> Tensor:
        """Convert the network's values [..., heads] from the reward's units to those of the scaled reward."""
        return values if self.reward_scale is None else self.reward_scale.inverse(values)


def actor_critic(experiment: PPOExperiment, env: EnvInfo, bf16: bool, source: Source | None = None) -> ActorCritic:
    """Return the network that the settings ask for. `source` is the file of a user's encoder."""
    value_heads = 2 if experiment.bonus.is_on else 1
    network = _build_layers(experiment, env, bf16, source, value_heads)
    if experiment.normalize_observations:
        network.normalizer = Normalizer(env)
    if experiment.ppo.scale_rewards:
        is_by_return = experiment.ppo.reward_unit == "return"
        network.reward_scale = ReturnScale(experiment.num_envs, experiment.gamma) if is_by_return else RewardScale()
    if experiment.ppo.popart:
        network.popart = PopArt(value_heads)
        network.value_layer.weight.data.zero_()  # Random first values would have a scale of their own.
    return network


def _build_layers(
    experiment: PPOExperiment, env: EnvInfo, bf16: bool, source: Source | None, value_heads: int
) -> ActorCritic:
    """Put plain heads on the encoder, unless its traits ask for other layers. Those have no place for a core."""
    spec = network_spec(experiment.network)
    is_recurrent = experiment.rnn != "none"
    if spec.is_mlp and not is_recurrent:
        return SeparateMLPs(env.observation_shape[0], experiment.mlp_width, env.actions, value_heads)
    if spec.has_papers_layers(env) and not is_recurrent:
        kind = BranchedActorCritic if spec.is_actor_critic else NatureActorCritic
        return kind(build_paper_trunk(experiment, env, orthogonal), env.actions, value_heads, bf16)
    encoder, features = build_encoder(experiment, env, source)
    core = RecurrentCore(experiment.rnn, features, experiment.rnn_width) if is_recurrent else None
    return EncoderActorCritic(encoder, features, core, env.actions, value_heads, bf16)


class EncoderActorCritic(ActorCritic):
    """Any encoder and an optional recurrent core, with one linear layer for the policy and one for the values."""

    def __init__(
        self,
        encoder: nn.Module,
        features: int,
        core: RecurrentCore | None,
        actions: ActionSpace,
        value_heads: int,
        bf16: bool,
    ) -> None:
        super().__init__(actions)
        self._bf16 = bf16
        head_inputs = features if core is None else core.width
        self.encoder = encoder
        self.policy = actions.policy_layer(head_inputs)
        self.value = orthogonal(nn.Linear(head_inputs, value_heads), 1.0)
        self.core = core  # It stays last, since checkpoints number the optimiser's moments in this order.

    def encode(self, observations: Tensor) -> Tensor:
        with mixed_precision(observations, self._bf16):
            return self.encoder(observations).float()

    def output_layers(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(features), self.value(features)


class NatureActorCritic(ActorCritic):
    """The usual network for Atari: convolutions, a dense layer of 512 units, and a linear layer for each output."""

    def __init__(self, trunk: ConvStack, actions: ActionSpace, value_heads: int, bf16: bool) -> None:
        super().__init__(actions)
        self._bf16 = bf16
        self.trunk = trunk
        self.hidden = orthogonal(Dense(trunk.features, 512))
        self.policy = actions.policy_layer(512)
        self.value = orthogonal(nn.Linear(512, value_heads), 1.0)

    def encode(self, observations: Tensor) -> Tensor:
        with mixed_precision(observations, self._bf16):
            return self.hidden(self.trunk(observations)).relu_().float()

    def output_layers(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(features), self.value(features)


class BranchedActorCritic(ActorCritic):
    """The CNN policy of RND's code (Burda et al. 2018), with a residual branch each for the policy and the values."""

    def __init__(self, trunk: ConvStack, actions: ActionSpace, value_heads: int, bf16: bool) -> None:
        super().__init__(actions)
        self._bf16 = bf16
        self.body = nn.Sequential(
            trunk, orthogonal(Dense(trunk.features, 256)), nn.ReLU(), orthogonal(nn.Linear(256, 448)), nn.ReLU()
        )
        self.policy_branch = orthogonal(nn.Linear(448, 448), 0.1)
        self.value_branch = orthogonal(nn.Linear(448, 448), 0.1)
        self.policy = actions.policy_layer(448)
        self.value = orthogonal(nn.Linear(448, value_heads), 0.01)

    def encode(self, observations: Tensor) -> Tensor:
        """Under bf16 the features stay in that type, since the branches compute in it too."""
        with mixed_precision(observations, self._bf16):
            return self.body(observations)

    def output_layers(self, features: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(features, self._bf16):
            for_policy = features + self.policy_branch(features).relu_()
            for_value = features + self.value_branch(features).relu_()
        return self.policy(for_policy.float()), self.value(for_value.float())


class SeparateMLPs(ActorCritic):
    """Two tanh layers each for the policy and the values, so that large value errors cannot swamp the policy.

    They share no encoder, so the heads read the observations. A loss is shown the policy's last hidden layer.
    """

    def __init__(self, inputs: int, width: int, actions: ActionSpace, value_heads: int) -> None:
        super().__init__(actions)
        self.policy = nn.Sequential(*_tanh_layers(inputs, width), actions.policy_layer(width))
        self.value = nn.Sequential(*_tanh_layers(inputs, width), orthogonal(nn.Linear(width, value_heads), 1.0))

    @property
    def value_layer(self) -> Any:
        return self.value[-1]

    @property
    def policy_layer(self) -> Any:
        return self.policy[-1]

    def public_features(self, head_inputs: Tensor) -> Tensor:
        return self.policy[:-1](head_inputs.float())

    def output_layers(self, features: Tensor) -> tuple[Tensor, Tensor]:
        both = once_per_state(self._policy_and_value, features)
        policy_size = self.actions.output_size
        return both[:, :policy_size], both[:, policy_size:]

    def _policy_and_value(self, features: Tensor) -> Tensor:
        inputs = features.float()
        return torch.cat([self.policy(inputs), self.value(inputs)], dim=1)


def _tanh_layers(inputs: int, width: int) -> list[nn.Module]:
    return [orthogonal(nn.Linear(inputs, width)), nn.Tanh(), orthogonal(nn.Linear(width, width)), nn.Tanh()]
