"""A whole learner with a network that can be recurrent: one-step Q-learning on each round.

oppo-dist train --algo examples/recurrent_q.py:RecurrentQ --env CartPole-v1 --set rnn=gru
"""

from torch import nn

from oppo_dist import AgentNetwork, Learner


class QNetwork(AgentNetwork):
    def __init__(self, learner):
        super().__init__()
        self.encoder, features = learner.build_encoder()
        self.output = nn.Linear(self.add_core(learner.experiment, features), learner.env.num_actions)

    def encode(self, observations):  # Before the core.
        return self.encoder(observations)

    def heads(self, features):  # After it.
        return self.output(features)

    def masked(self, outputs, action_mask):  # Acting, round_values and batch.outputs get this in a run with masks.
        return Learner.masked(outputs, action_mask)


class RecurrentQ(Learner):
    is_value_based = True
    uses = (*Learner.uses, "rnn", "rnn_width")

    def __init__(self, env):
        super().__init__(env)
        self.network = QNetwork(self)

    def initial_memory(self):
        return self.network.initial_memory()

    def act(self, inputs, rng):
        return self.epsilon_greedy(self.network.outputs_for(inputs), 0.1, rng, inputs.action_mask)

    def update(self, experience):
        values = self.round_values(experience, lambda q_values: q_values.amax(1, keepdim=True))
        target = experience.total_reward + self.experiment.gamma * values.next_value[..., 0]
        self.train_on_round(experience, {"q": target}, minibatches=4)

    def loss(self, batch):
        return (batch.outputs.gather(1, batch.transitions.action[:, None])[:, 0] - batch.targets.q).square()
