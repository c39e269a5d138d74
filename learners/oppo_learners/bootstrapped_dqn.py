"""Bootstrapped DQN with randomised priors (Osband et al. 2016 and 2018): an ensemble of Q-networks."""

from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Flat
from oppo_actors.nn.repeats import once_per_state
from oppo_actors.rollout.policy import PolicyInputs, PolicyOutput
from oppo_learners.catalog import BootstrappedDQNExperiment
from oppo_learners.encoders.normalizer import Normalizer
from oppo_learners.encoders.registry import network_spec
from oppo_learners.experience import Experience
from oppo_learners.learner import Learner
from oppo_learners.optim.target_network import TargetNetwork
from oppo_learners.q_values import QGraph, of_action
from oppo_learners.replay.buffer import ReplayBatch
from oppo_learners.replay.sizes import Column, check_capacity, default_capacity_for_images

MEMBER = "member"
"""The name, in the policy's memory, of the member that plays the episode."""
HEAD_WIDTH = 128
"""The width of each member's own hidden layer, on top of an encoder that all share."""


class Members(nn.Module):
    """Maps observations to [N, members, actions], through a shared `encoder` and then an MLP for each member.

    The members' layers of one depth are a single batched product. `sizes` are an MLP's, from its inputs to its outputs.
    """

    def __init__(self, encoder: nn.Module, members: int, sizes: list[int], reads_one_hot: bool = False) -> None:
        super().__init__()
        self.encoder = encoder
        self.reads_one_hot = reads_one_hot
        shapes = [(members, inputs, outputs) for inputs, outputs in pairwise(sizes)]
        shapes[0] = sizes[0], members, sizes[1]  # The members share this layer's inputs, so it is one wide matrix.
        weights = [nn.init.trunc_normal_(torch.empty(shape)) for shape in shapes]
        self.weights = nn.ParameterList(weight / inputs**0.5 for weight, inputs in zip(weights, sizes, strict=False))
        self.biases = nn.ParameterList(torch.zeros(members, 1, outputs) for outputs in sizes[1:])

    def forward(self, observations: Tensor) -> Tensor:
        first_weight, *weights = self.weights
        first_bias, *biases = self.biases
        features = self.encoder(observations).float()
        if self.reads_one_hot:  # The product with such a row is one row of the matrix, or zeros.
            is_hot, state = features.max(1, keepdim=True)
            products = functional.embedding(state[:, 0], first_weight.flatten(1)) * is_hot
        else:
            products = features @ first_weight.flatten(1)
        hidden = products.unflatten(1, first_weight.shape[1:]).transpose(0, 1) + first_bias
        for weight, bias in zip(weights, biases, strict=True):
            hidden = torch.baddbmm(bias, hidden.relu_(), weight)
        return hidden.transpose(0, 1)


class Ensemble(nn.Module):
    """Gives each member's Q-values [N, members, actions]: a trained network's, plus a frozen random network's."""

    def __init__(self, trained: Members, prior: Members | None, prior_scale: float) -> None:
        super().__init__()
        self.trained = trained
        self.prior = None if prior is None else prior.requires_grad_(False).eval()
        self._prior_scale = prior_scale

    def forward(self, observations: Tensor) -> Tensor:
        if self.trained.reads_one_hot:
            return once_per_state(self._q_values, observations)
        return self._q_values(observations)

    def train(self, mode: bool = True) -> "Ensemble":
        """Leave the prior in eval mode, so that no dropout or BatchNorm in a user's encoder can change it."""
        self.training = mode
        self.trained.train(mode)
        return self

    def _q_values(self, observations: Tensor) -> Tensor:
        values = self.trained(observations)
        return values if self.prior is None else values + self._prior_scale * self.prior(observations)


def member_targets(next_values: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """Return each member's target [rows, members], from its own Q-values of the next state, its prior included."""
    return reward[:, None] + discount[:, None] * next_values.amax(2)


class BootstrappedDQN(Learner[BootstrappedDQNExperiment]):
    """Draws a member for each episode, and plays its best actions. All members learn from one replay."""

    is_value_based = True
    evaluates_with_memory = False
    smoke_test: ClassVar[Flat] = {
        "bootstrapped_dqn": {"batch_size": 8, "min_replay_steps": 0, "steps_per_update": 8, "replay_capacity": 128}
    }

    @classmethod
    def defaults(cls, env: EnvInfo) -> Flat:
        on_images = {"members": 10, "prior_scale": 1.0, "batch_size": 32, "steps_per_update": 4, "epsilon": 0.01}
        on_images |= {"target_every_steps": 8_000, "min_replay_steps": 20_000}
        on_images |= {"replay_capacity": default_capacity_for_images(env)}
        on_grids = {"members": 10, "prior_scale": 0.1, "batch_size": 32, "target_every_steps": 500}
        return {
            "num_envs": 8,
            "group_size": 4,
            "policy_lag": 1,
            "images": {"network": "nature", "lr": 1e-4, "max_grad_norm": 10.0, "bootstrapped_dqn": on_images},
            "grids": {"network": "grid", "lr": 2.5e-4, "rollout_steps": 32, "bootstrapped_dqn": on_grids},
            "vectors": {"network": "mlp", "mlp_width": 50, "lr": 1e-3, "rollout_steps": 32},
        }

    @classmethod
    def check(cls, experiment: BootstrappedDQNExperiment) -> None:
        check_capacity(experiment, "bootstrapped_dqn.replay_capacity", experiment.bootstrapped_dqn.replay_capacity)

    def __init__(self, env: EnvInfo) -> None:
        super().__init__(env)
        self.settings = settings = self.experiment.bootstrapped_dqn
        prior = self._build_members() if settings.prior_scale else None
        self.network = Ensemble(self._build_members(), prior, settings.prior_scale)
        self.target: TargetNetwork[Ensemble] = self.add_target_network()
        self.add_replay(
            capacity=settings.replay_capacity,
            batch_size=settings.batch_size,
            columns={"mask": Column((settings.members,), "bool")},
        )

    def _build_members(self) -> Members:
        experiment = self.experiment
        env = self.env
        if not network_spec(experiment.network).is_mlp:
            encoder, features = self.build_encoder()
            return Members(encoder, self.settings.members, [features, HEAD_WIDTH, env.num_actions])
        sizes = [env.observation_shape[0], experiment.mlp_width, experiment.mlp_width, env.num_actions]
        if experiment.normalize_observations:
            return Members(Normalizer(env), self.settings.members, sizes)
        return Members(nn.Identity(), self.settings.members, sizes, reads_one_hot=env.is_one_hot)

    def initial_memory(self) -> Arrays:
        return {MEMBER: np.zeros((), np.int64)}

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        q_values = self.network(torch.from_numpy(inputs.observations))
        if inputs.step is None:
            return self.epsilon_greedy(q_values.mean(1), 0.0, rng, inputs.action_mask)
        member = inputs.memory[MEMBER]
        begins = inputs.episode_step == 0
        member[begins] = rng.integers(self.settings.members, size=begins.sum())
        of_member = q_values[np.arange(len(member)), member]
        return self.epsilon_greedy(of_member, self.settings.epsilon, rng, inputs.action_mask)

    def update(self, experience: Experience) -> None:
        settings = self.settings
        mask = experience.rng.random((*experience.segment.shape, settings.members)) < settings.mask_probability
        self.store_in_replay(experience, mask=mask)
        self.train_on_replay(
            experience,
            min_replay_steps=settings.min_replay_steps,
            steps_per_update=settings.steps_per_update,
            target_every_steps=settings.target_every_steps,
            standard_metrics=["target_value", "disagreement"],
        )

    def loss(self, batch: ReplayBatch) -> Tensor:
        next_values = self.masked(self.target(batch.next_state), batch.next_action_mask)
        target = member_targets(next_values, batch.reward, batch.discount)
        values = of_action(self.network(batch.state), batch.action)
        self.log_standard("target_value", target.mean(1))
        self.log_standard("disagreement", values.detach().std(1, correction=0))
        return (batch.columns["mask"] * (values - target).square()).mean(1)

    def policy_graph(self) -> QGraph:
        meaning = "The members' mean of each action's expected discounted return, with any bonus."
        return QGraph(self.network, meaning, lambda q_values: q_values.mean(1))
