"""Exploration by the uncertainty Bellman equation (O'Donoghue et al. 2018): a DQN that also learns how unsure it is."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Flat
from oppo_actors.nn.layers import orthogonal
from oppo_actors.rollout.policy import PolicyInputs, PolicyOutput
from oppo_learners.catalog import UBEExperiment
from oppo_learners.experience import Experience
from oppo_learners.learner import Learner
from oppo_learners.optim.target_network import TargetNetwork
from oppo_learners.q_values import QGraph, of_action
from oppo_learners.replay.buffer import ReplayBatch
from oppo_learners.replay.sizes import Column, check_capacity, default_capacity_for_images

HEAD_WIDTH = 128
LEAST_UNCERTAINTY = 1e-8
"""A floor under u's target, without which a bonus of 0 would drive log u down for ever."""


class UBEOutputs(NamedTuple):
    """Each action's value, and the logarithm of that value's variance u. Both are [N, actions]."""

    q: Tensor
    log_u: Tensor


class UBENetwork(nn.Module):
    """A Q-network with a second head for the uncertainty, whose loss never changes the Q-values' features."""

    def __init__(self, build_encoder: Callable[[], tuple[nn.Module, int]], env: EnvInfo) -> None:
        super().__init__()
        self.encoder, features = build_encoder()
        self.q_head = orthogonal(nn.Linear(features, env.num_actions), 0.01)
        # Until a reward is found, the Q-values' few features need not tell states apart. An image's are many, and dear.
        self.u_encoder = None if env.modality == "images" else build_encoder()[0]
        self.u_head = nn.Sequential(
            orthogonal(nn.Linear(features, HEAD_WIDTH)),
            nn.ReLU(),
            orthogonal(nn.Linear(HEAD_WIDTH, env.num_actions), 0.01),
        )

    def forward(self, observations: Tensor) -> UBEOutputs:
        features = self.encoder(observations)
        u_features = features.detach() if self.u_encoder is None else self.u_encoder(observations)
        return UBEOutputs(self.q_head(features), self.u_head(u_features))


def uncertainty_target(local: Tensor, discount: Tensor, next_u: Tensor) -> Tensor:
    """Return the right side of the uncertainty Bellman equation. A variance is discounted by γ²."""
    return local + discount.square() * next_u


def uncertainty_loss(log_u: Tensor, target: Tensor) -> Tensor:
    """Return a loss that, like the squared error, is least where u is the targets' mean.

    Its gradient in log u is (u − target) / √u, which keeps the small u of familiar states accurate too.
    """
    root_u = (log_u / 2).exp()
    return 2 * (root_u - target.sqrt()).square() / root_u


class UBE(Learner[UBEExperiment]):
    """Acts on Q + (optimism + β·ζ)·√u, with a normal ζ for each action. The bonus is the local uncertainty in u."""

    network: UBENetwork
    is_value_based = True
    uses = ()
    smoke_test: ClassVar[Flat] = {
        "ube": {"batch_size": 8, "min_replay_steps": 0, "steps_per_update": 8, "replay_capacity": 128}
    }

    @classmethod
    def defaults(cls, env: EnvInfo) -> Flat:
        on_images = {"optimism": 0.0, "batch_size": 32, "steps_per_update": 4, "target_every_steps": 8_000}
        on_images |= {"min_replay_steps": 20_000, "replay_capacity": default_capacity_for_images(env)}
        on_grids = {"batch_size": 32, "target_every_steps": 500}
        return {
            "num_envs": 8,
            "group_size": 4,
            "policy_lag": 1,
            "bonus": "count" if env.is_one_hot else "rnd",
            "images": {"network": "nature", "lr": 1e-4, "max_grad_norm": 10.0, "ube": on_images},
            "grids": {"network": "grid", "lr": 2.5e-4, "rollout_steps": 32, "ube": on_grids},
            "vectors": {"network": "mlp", "lr": 1e-3, "rollout_steps": 32},
        }

    @classmethod
    def bonus_defaults(cls, values: Flat, env: EnvInfo, is_count: bool) -> Flat:
        return {
            "bonus.root": False,
            "bonus.max_novelty": 1.0 if is_count else None,
            "bonus.scaling": "none" if is_count else "return",
            "bonus.gamma": round(values["gamma"] ** 2, 12),
        }

    @classmethod
    def unused_settings(cls, values: Flat) -> dict[str, str]:
        return {"bonus.beta": "algo is ube; use ube.optimism and ube.beta to weigh the uncertainty"}

    @classmethod
    def check(cls, experiment: UBEExperiment) -> None:
        if not experiment.bonus.is_on:
            raise ValueError("UBE needs a bonus as its local uncertainty; choose one, such as count or rnd")
        if not (experiment.ube.optimism or experiment.ube.beta):
            raise ValueError("with ube.optimism and ube.beta both 0, UBE would never explore; raise either")
        check_capacity(experiment, "ube.replay_capacity", experiment.ube.replay_capacity)

    def __init__(self, env: EnvInfo) -> None:
        super().__init__(env)
        self.settings = settings = self.experiment.ube
        self.network = UBENetwork(self.build_encoder, env)
        self.target: TargetNetwork[UBENetwork] = self.add_target_network()
        self.add_replay(
            capacity=settings.replay_capacity,
            batch_size=settings.batch_size,
            noise_shape=(env.num_actions,),
            columns={"local": Column()},
        )

    def perturbed_values(self, outputs: UBEOutputs, normal: Tensor) -> Tensor:
        """Return the values [N, actions] whose largest is played, given standard normal numbers for the actions."""
        weight = self.settings.optimism + self.settings.beta * normal
        return outputs.q + weight * (outputs.log_u / 2).exp()

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        outputs = self.network(torch.from_numpy(inputs.observations))
        if inputs.step is None:
            return self.epsilon_greedy(outputs.q, 0.0, rng, inputs.action_mask)
        normal = torch.from_numpy(rng.standard_normal(outputs.q.shape, np.float32))
        return self.epsilon_greedy(self.perturbed_values(outputs, normal), 0.0, rng, inputs.action_mask)

    def update(self, experience: Experience) -> None:
        settings = self.settings
        assert experience.bonus is not None
        # A bonus's weight is on the scale of √u, and a variance is never negative.
        local = experience.bonus.clamp(min=0) * experience.bonus_decay**2
        self.store_in_replay(experience, experience.reward, local=local)
        self.train_on_replay(
            experience,
            min_replay_steps=settings.min_replay_steps,
            steps_per_update=settings.steps_per_update,
            target_every_steps=settings.target_every_steps,
            standard_metrics=["target_value", "uncertainty"],
        )

    def loss(self, batch: ReplayBatch) -> Tensor:
        after = self.target(batch.next_state)
        q_target = batch.reward + batch.discount * self.masked(after.q, batch.next_action_mask).amax(1)
        next_action = self.masked(self.perturbed_values(after, batch.noise), batch.next_action_mask).argmax(1)
        u_target = uncertainty_target(batch.columns["local"], batch.discount, of_action(after.log_u, next_action).exp())
        self.log_standard("target_value", q_target)
        self.log_standard("uncertainty", u_target)

        q, log_u = (of_action(output, batch.action) for output in self.network(batch.state))
        return (q - q_target).square() + uncertainty_loss(log_u, u_target.clamp(min=LEAST_UNCERTAINTY))

    def policy_graph(self) -> QGraph:
        return QGraph(self.network, "Each action's expected discounted return.", lambda outputs: outputs.q)
