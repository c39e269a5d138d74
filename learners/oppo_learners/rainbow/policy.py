"""Rainbow's ε-greedy or εz-greedy policy, and the form in which it is exported."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from oppo_actors.arrays import Arrays
from oppo_actors.nn.policy_graph import ActionRule, PolicyGraph, Port, describe_rewards
from oppo_actors.rollout.policy import (
    LOG_PROBS,
    Policy,
    PolicyInputs,
    PolicyOutput,
    epsilon_greedy_log_probs,
    exploring_actions,
)
from oppo_learners.q_values import masked
from oppo_learners.rainbow.loss import expected_values
from oppo_learners.rainbow.network import QNetwork
from oppo_learners.rainbow.settings import RainbowExperiment, RainbowSettings

EVALUATION_EPSILON = 0.001

LONGEST_HOLD = 10_000
HOLD_EXPONENT = 2.0
STEPS_LEFT = "steps_left"
"""The name, in an εz-greedy policy's memory, of the number of further steps for which it holds its last action."""


@cache
def hold_probabilities() -> np.ndarray:
    """Return the probability that εz-greedy holds a random action for 1, 2, ... steps (Dabney et al. 2021)."""
    weights = np.arange(1, LONGEST_HOLD + 1) ** -HOLD_EXPONENT
    return weights / weights.sum()


@cache
def _hold_thresholds() -> np.ndarray:
    return hold_probabilities().cumsum()[:-1]


def draw_holds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` numbers of steps, drawn with `hold_probabilities`."""
    return 1 + _hold_thresholds().searchsorted(rng.random(count), side="right")


def _advance_holds(steps_left: np.ndarray, explores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return which rows hold their last action, and count that step off. Any other that `explores` begins a hold."""
    holds = steps_left > 0
    begins_hold = explores & ~holds
    steps_left[holds] -= 1
    steps_left[begins_hold] = draw_holds(rng, begins_hold.sum()) - 1
    return holds


def epsilon(step: int, settings: RainbowSettings) -> float:
    """Return ε at a step of the whole run: 1 until learning starts, then a linear fall. With noisy nets it is 0."""
    if settings.noisy:
        return 0.0
    steps_left = settings.min_replay_steps + settings.epsilon_decay_steps - step
    share_left = min(max(steps_left / settings.epsilon_decay_steps, 0.0), 1.0)
    return settings.epsilon + (1 - settings.epsilon) * share_left


class GreedyPolicy(Policy):
    """Takes the legal action of the highest expected value or, with probability ε, a random legal one.

    Under `ez_greedy` it holds that random action for a random time, but only in training. A hold ends early with its
    episode, or where its action is illegal.
    """

    network: QNetwork

    def __init__(self, network: QNetwork, settings: RainbowSettings) -> None:
        self.network = network
        self._settings = settings
        self.evaluation_epsilon = 0.0 if settings.noisy else EVALUATION_EPSILON

    @property
    def is_recurrent(self) -> bool:
        return False

    def initial_memory(self) -> Arrays:
        return {STEPS_LEFT: np.zeros((), np.int64)} if self._settings.ez_greedy else {}

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        observations = torch.from_numpy(inputs.observations)
        masks = inputs.action_mask
        if self.is_greedy:
            return PolicyOutput(self._best_actions(self.network.without_noise(observations), masks), extras={})
        num_actions = self.network.num_actions
        rate = self.evaluation_epsilon if inputs.step is None else epsilon(inputs.step, self._settings)
        actions = exploring_actions(rng, len(observations), num_actions, masks)
        exploits = rng.random(len(observations)) >= rate
        holds = np.zeros(len(observations), bool)
        if self._settings.ez_greedy and inputs.step is not None:
            steps_left = inputs.memory[STEPS_LEFT]
            if masks is not None:
                steps_left *= masks[np.arange(len(masks)), inputs.last_action]
            holds = _advance_holds(steps_left, ~exploits, rng)
            actions[holds] = inputs.last_action[holds]
            exploits &= ~holds
        # With noisy layers every row exploits, so recording never adds a pass that draws from `rng`.
        if not exploits.any() and not self.records_log_probs:
            return PolicyOutput(actions, extras={})

        best_actions = self._best_actions(self.network(observations, rng), masks)
        actions[exploits] = best_actions[exploits]
        if not self.records_log_probs:
            return PolicyOutput(actions, extras={})
        log_probs = epsilon_greedy_log_probs(actions, best_actions, rate, num_actions, masks)
        log_probs[holds] = 0
        return PolicyOutput(actions, {LOG_PROBS: log_probs})

    def _best_actions(self, logits: Tensor, masks: np.ndarray | None) -> np.ndarray:
        q_values = expected_values(logits.softmax(2), self.network.support)
        return masked(q_values, masks).argmax(1).numpy()


class GreedyGraph(PolicyGraph):
    """`GreedyPolicy` as evaluation plays it, for `export`. The caller draws the noise, and the random actions."""

    def __init__(self, policy: GreedyPolicy, experiment: RainbowExperiment) -> None:
        super().__init__()
        self.network = policy.network
        self.noise_size = policy.network.noise_size
        rate = policy.evaluation_epsilon
        support = self.network.support.tolist()
        rewards = _describe_summed_rewards(experiment)
        atoms = f"{len(support)} evenly spaced returns from {support[0]:g} to {support[-1]:g}"
        self.outputs = [
            Port(
                "q_values",
                f"Each action's expected return of the {rewards}, discounted by {experiment.gamma:g}.",
                scale=max(-support[0], support[-1]),
            ),
            Port("distribution", f"For each action, the probabilities of the `support`: {atoms}."),
        ]
        self.constants = {"support": support}
        otherwise = f", or with probability {rate:g} any action, chosen uniformly" if rate else ""
        text = f"Take the action with the largest of `q_values`{otherwise}."
        self.action_rule = ActionRule("epsilon_greedy", "q_values", text, rate)
        if self.noise_size:
            self.noise = Port(
                "noise",
                "Standard normal numbers for the noisy layers, drawn afresh at every step. One draw serves the whole "
                "batch. Zeros turn the noise off, which is another policy than the one that was trained.",
            )

    def forward(
        self,
        observations: Tensor,
        state: Tensor | None = None,
        noise: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        logits = self.network.with_noise(observations, torch.empty(0) if noise is None else noise)
        probabilities = logits.softmax(2)
        return masked(expected_values(probabilities, self.network.support), action_mask), probabilities


def _describe_summed_rewards(experiment: RainbowExperiment) -> str:
    """Return in words what the network's values are returns of."""
    if experiment.reward_free:
        return "exploration bonus"
    rewards = describe_rewards(experiment.clip_rewards)
    return f"{rewards} and the exploration bonus" if experiment.bonus.is_on else rewards
