"""PQN (Gallici et al. 2025): Q-learning on the round just played, with no replay and no target network."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Flat
from oppo_actors.nn.layers import Dense, mixed_precision, orthogonal
from oppo_actors.rollout.policy import PolicyInputs, PolicyOutput
from oppo_actors.settings import check_divides
from oppo_actors.sources import Source
from oppo_learners.catalog import PQNExperiment
from oppo_learners.encoders.agent_network import AgentNetwork
from oppo_learners.encoders.building import build_encoder, build_paper_trunk
from oppo_learners.encoders.normalizer import Normalizer
from oppo_learners.encoders.registry import network_spec
from oppo_learners.experience import Experience
from oppo_learners.learner import Learner
from oppo_learners.on_policy.reward_scale import RewardScale
from oppo_learners.on_policy.trainer import RoundBatch
from oppo_learners.q_values import QGraph, masked, of_action

MAX_Q = "max_q"
"""The extra that holds each state's largest Q-value under the weights that acted, [B, 1]."""
SCALED_GAIN = 10.0
"""A return of many typical rewards is large, so under `pqn.scale_rewards` the last layer learns a tenth of it."""


def lambda_returns(reward: Tensor, next_value: Tensor, ended: Tensor, gamma: float, lambda_: float) -> Tensor:
    """Return the targets of Peng's Q(λ). All tensors are [T, N], and `next_value` is 0 after a terminal state.

    The last step of an episode or of the round has no later return to mix in, and bootstraps from `next_value` alone.
    """
    returns = reward + gamma * next_value
    for step in reversed(range(len(returns) - 1)):
        returns[step] += gamma * lambda_ * ~ended[step] * (returns[step + 1] - next_value[step])
    return returns


def _normalized_relu(maps: Tensor) -> Tensor:
    """Apply a LayerNorm with no weights to the channels of each place, which are the second axis, and then a ReLU."""
    return functional.layer_norm(maps.movedim(1, -1), maps.shape[1:2]).relu_().movedim(-1, 1)


def _normalized_layer(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(orthogonal(Dense(inputs, width)), nn.LayerNorm(width), nn.ReLU())


class NormalizedQNetwork(AgentNetwork[Tensor]):
    """Maps observations to Q-values [N, actions]. Its LayerNorms keep the values stable without a target network."""

    def __init__(self, experiment: PQNExperiment, env: EnvInfo, bf16: bool, source: Source | None) -> None:
        super().__init__()
        self._bf16 = bf16
        spec = network_spec(experiment.network)
        width = 512 if env.modality == "images" else 128
        self.trunk: nn.Module
        if spec.is_mlp:
            features = width = experiment.mlp_width
            self.trunk = _normalized_layer(env.observation_shape[0], width)
        elif spec.has_papers_layers(env):
            self.trunk = build_paper_trunk(experiment, env, orthogonal)
            self.trunk.activation = _normalized_relu
            features = self.trunk.features
        else:
            self.trunk, features = build_encoder(experiment, env, source)
        self.hidden = _normalized_layer(features, width)
        width = self.add_core(experiment, width)
        self.output = orthogonal(nn.Linear(width, env.num_actions), 0.01)
        if experiment.normalize_observations:
            self.normalizer = Normalizer(env)
        self.reward_scale = RewardScale() if experiment.pqn.scale_rewards else None
        """The unit of the Q-values. It is kept here so that a branch gets it with them."""

    def encode(self, observations: Tensor) -> Tensor:
        if observations.ndim == 2:  # A vector may be stored as integers. Pictures are converted by their convolutions.
            observations = observations.float()
        with mixed_precision(observations, self._bf16):
            return self.hidden(self.trunk(observations)).float()

    def heads(self, features: Tensor) -> Tensor:
        return self.output(features) if self.reward_scale is None else SCALED_GAIN * self.output(features)

    def masked(self, outputs: Tensor, action_mask: Tensor) -> Tensor:
        return masked(outputs, action_mask)


class PQN(Learner[PQNExperiment]):
    """Plays ε-greedily, and regresses its Q-values on the round's λ-returns. A bonus is added to the reward."""

    network: NormalizedQNetwork
    is_value_based = True
    uses = *Learner.uses, "rnn", "rnn_width"
    smoke_test: ClassVar[Flat] = {"pqn.epochs": 1, "pqn.minibatches": 2}

    @classmethod
    def defaults(cls, env: EnvInfo) -> Flat:
        small = {"epochs": 4, "minibatches": 8, "trace_lambda": 0.95, "epsilon": 0.05, "epsilon_decay_steps": 50_000}
        on_vectors = {"network": "mlp", "mlp_width": 128, "pqn": small}
        return {
            "group_size": 16,
            "rollout_steps": 32,
            "lr": 5e-4,
            "max_grad_norm": 10.0,
            "images": {"network": "nature", "num_envs": 128, "lr": 2.5e-4},
            "grids": {"network": "grid", "pqn": small},
            "vectors": on_vectors if env.is_one_hot else on_vectors | {"lr": 1e-4, "pqn.scale_rewards": True},
        }

    @classmethod
    def check(cls, experiment: PQNExperiment) -> None:
        minibatches = experiment.pqn.minibatches
        if experiment.rnn == "none":
            check_divides("pqn.minibatches", minibatches, "num_envs × rollout_steps", experiment.steps_per_round)
        else:  # A minibatch then holds whole environments.
            check_divides("pqn.minibatches", minibatches, "num_envs", experiment.num_envs)

    @classmethod
    def batch_size(cls, experiment: PQNExperiment) -> int:
        return experiment.steps_per_round // experiment.pqn.minibatches

    def __init__(self, env: EnvInfo) -> None:
        super().__init__(env)
        self.network = NormalizedQNetwork(self.experiment, env, self.bf16, self.network_source)

    def epsilon(self, step: int) -> float:
        """Return ε at a step of the whole run. It falls in a line from 1."""
        pqn = self.experiment.pqn
        return pqn.epsilon + (1 - pqn.epsilon) * max(1 - step / pqn.epsilon_decay_steps, 0.0)

    def initial_memory(self) -> Arrays:
        return self.network.initial_memory()

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        q_values = self.network.outputs_for(inputs)
        epsilon = 0.0 if inputs.step is None else self.epsilon(inputs.step)
        actions, extras = self.epsilon_greedy(q_values, epsilon, rng, inputs.action_mask)
        return PolicyOutput(actions, extras | {MAX_Q: q_values.amax(1, keepdim=True).numpy()})

    def update(self, experience: Experience) -> None:
        pqn = self.experiment.pqn
        reward_scale = self.network.reward_scale
        if reward_scale is not None:
            experience = replace(experience, reward=reward_scale.update_and_divide(experience.reward))
            self.log_standard("reward_scale", reward_scale.scale)
        recorded = experience.segment.extras[MAX_Q]
        values = self.round_values(experience, lambda q_values: q_values.amax(1, keepdim=True), recorded)
        target = lambda_returns(
            experience.total_reward,
            values.next_value[..., 0],
            experience.ended,
            self.experiment.gamma,
            pqn.trace_lambda,
        )
        self.train_on_round(experience, {"q": target}, epochs=pqn.epochs, minibatches=pqn.minibatches, shuffle=True)
        self.log_standard("target_value", target)
        self.log_standard("epsilon", self.epsilon(experience.steps.start))

    def loss(self, batch: RoundBatch[Tensor, Any]) -> Tensor:
        return (of_action(batch.outputs, batch.transitions.action) - batch.targets.q).square() / 2

    def policy_graph(self) -> QGraph:
        unit = ", in units of the typical reward" if self.experiment.pqn.scale_rewards else ""
        return QGraph(self.network, f"Each action's expected discounted return, with any bonus{unit}.")
