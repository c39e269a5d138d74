"""PPO's policy samples each action from its network's logits."""

import numpy as np
import torch
from torch import Tensor

from oppo_actors.nn.policy_graph import NEXT_STATE, STATE, ActionRule, PolicyGraph, Port
from oppo_actors.rollout.actor import Policy
from oppo_actors.rollout.group import PolicyOutput
from oppo_learners.ppo.networks import ActorCritic
from oppo_learners.ppo.settings import PPOExperiment


class SampledPolicy(Policy):
    network: ActorCritic

    def __init__(self, network: ActorCritic) -> None:
        self.network, self.hidden_size = network, network.core.hidden_size if network.core else 0

    def act(
        self, observations: np.ndarray, step: int | None, rng: np.random.Generator, hidden: np.ndarray | None = None
    ) -> PolicyOutput:
        before = None if hidden is None else torch.from_numpy(hidden)
        logits, values, after = self.network.step(torch.from_numpy(observations), before)
        if before is not None and after is not None:
            before.copy_(after)
        log_probs = logits.log_softmax(1).numpy()
        actions = (log_probs if self.is_greedy else log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)
        return PolicyOutput(actions, log_probs[np.arange(len(actions)), actions], values.numpy())


class SampledGraph(PolicyGraph):
    """This is `SampledPolicy` for export. The caller draws the action."""

    action_rule = ActionRule(
        "sample",
        "probabilities",
        "Draw the action from `probabilities`. Always taking the likeliest is another policy.",
    )

    def __init__(self, network: ActorCritic, experiment: PPOExperiment) -> None:
        super().__init__()
        self.network = network
        rewards = "rewards clamped to [-1, 1]" if experiment.clip_rewards else "rewards"
        values = f"Column 0 estimates the return of the {rewards}, discounted by {experiment.gamma:g}."
        if experiment.bonus.is_on:
            values += f" Column 1 estimates that of the exploration bonus, discounted by {experiment.bonus.gamma:g}."
        self.outputs = [
            Port("probabilities", "The probability of each action."),
            Port("logits", "Their softmax is `probabilities`."),
            Port("values", f"{values} Acting does not need them."),
        ]
        if network.core is not None:
            memory = "The LSTM's h and then its c" if experiment.rnn == "lstm" else "The GRU's state"
            self.state = Port(STATE, f"{memory}: zeros at an episode's start, and then the last step's `{NEXT_STATE}`.")
            self.outputs.append(Port(NEXT_STATE, f"The next step's `{STATE}`, unless the episode ends."))

    def forward(
        self, observations: Tensor, state: Tensor | None = None, noise: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        logits, values, after = self.network.step(observations, state)
        return logits.softmax(1), logits, values, *([] if after is None else [after])
