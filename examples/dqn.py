"""A whole learner: double DQN, with a replay and a target network.

oppo-dist train --algo examples/dqn.py:DQN --env CartPole-v1 --frames 50k
"""

import torch
from torch import nn

from oppo_dist import Learner


class DQN(Learner):
    is_value_based = True  # So it is refused where the actions are not Discrete.
    defaults = {  # noqa: RUF012
        "num_envs": 8,
        "group_size": 4,
        "rollout_steps": 32,
        "max_grad_norm": 10,
        "vectors": {"lr": 1e-3, "mlp_width": 128},
        "grids": {"lr": 2.5e-4},
    }

    def __init__(
        self,
        env,
        capacity: int = 100_000,
        batch: int = 64,
        n_step: int = 3,
        min_replay_steps: int = 1_000,
        target_every_steps: int = 500,
        epsilon_steps: int = 10_000,
    ):
        super().__init__(env)
        self.min_replay_steps = min_replay_steps
        self.target_every_steps = target_every_steps
        self.epsilon_steps = epsilon_steps

        encoder, features = self.build_encoder()
        self.network = nn.Sequential(encoder, nn.Linear(features, env.num_actions))
        self.target = self.add_target_network()
        self.add_replay(capacity=capacity, batch_size=batch, n_step=n_step)

    def epsilon(self, step):
        return max(0.02, 1 - step / self.epsilon_steps)

    def act(self, inputs, rng):  # On the actors, for a batch of environments.
        q_values = self.network(torch.from_numpy(inputs.observations))
        epsilon = 0.001 if inputs.step is None else self.epsilon(inputs.step)  # None in an evaluation.
        return self.epsilon_greedy(q_values, epsilon, rng, inputs.action_mask)

    def update(self, experience):  # On the learner, once a round.
        self.store_in_replay(experience)  # With the run's bonus, if it has one.
        self.train_on_replay(
            experience,
            min_replay_steps=self.min_replay_steps,
            steps_per_update=4,
            target_every_steps=self.target_every_steps,
        )
        self.log("epsilon", self.epsilon(experience.steps.start))

    def loss(self, batch):  # One number for each row.
        with torch.no_grad():
            best = self.masked(self.network(batch.next_state), batch.next_action_mask).argmax(1, keepdim=True)
            target = batch.reward + batch.discount * self.target(batch.next_state).gather(1, best)[:, 0]
        value = self.network(batch.state).gather(1, batch.action[:, None])[:, 0]
        self.log("q", value)
        return nn.functional.huber_loss(value, target, reduction="none")
