"""`Policy` is the agents' side of the acting boundary: it chooses the actions of a batch of environments."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from torch import nn

from oppo_actors.arrays import Arrays
from oppo_actors.envs.action_masks import random_actions, random_choices, random_log_probs
from oppo_actors.envs.actions import ActionSpace

LOG_PROBS = "log_probs"
"""The extra that holds each action's log-probability under the policy that acted, [B]. A bonus reads it too."""


class PolicyInputs(NamedTuple):
    """All that a policy is told at one step. Each array has a row for each of B environments.

    The arrays are reused at the next step. A policy may change only those in `memory`.
    """

    observations: np.ndarray
    env: np.ndarray
    """Each environment's index in the run."""
    step: int | None
    """How many steps the whole run has taken, for schedules such as ε's. None means an evaluation."""
    episode_step: np.ndarray
    """How many steps each episode has had. It is 0 at an episode's first observation."""
    last_action: np.ndarray
    last_reward: np.ndarray
    """The raw reward for `last_action`. Both are zeros at an episode's first observation."""
    action_mask: np.ndarray | None
    """Which actions are legal, as booleans [B, actions], or None if the run has no masks. A policy must keep to it."""
    memory: Arrays
    """What the policy keeps of each episode: the arrays of its `initial_memory`, with a row for each environment.

    The policy updates them in place or replaces them. They are checkpointed, and move with their group between actors.
    """


class PolicyOutput(NamedTuple):
    """A policy's answer at one step."""

    actions: np.ndarray  # [B, *action shape]
    extras: Arrays
    """What the learner needs to know of this step, such as log-probabilities: [B, ...], always under the same names."""


class Policy(ABC):
    """Chooses actions with a network, into which the actor loads the learner's weights.

    One policy serves many groups, so it keeps nothing between calls but in `inputs.memory`.
    """

    network: nn.Module
    is_greedy = False
    """Set it to have the policy take its best action, with no sampling, no ε and no noise in its weights."""
    records_log_probs = False
    """Whether the run's bonus may read the extra `LOG_PROBS`. If not, a policy need not compute it.

    The policy must take the same actions, and draw the same random numbers, either way.
    """

    def initial_memory(self) -> Arrays:
        """Return what the policy remembers of one episode at its start, such as a recurrent network's state."""
        return {}

    @property
    def is_recurrent(self) -> bool:
        """Whether an evaluation needs the memory. A policy that uses its memory only to explore in training says no."""
        return bool(self.initial_memory())

    @abstractmethod
    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        """Choose an action for each environment. All randomness must come from `rng`."""


class RandomPolicy(Policy):
    """Uniformly random play among the legal actions, as in a bonus's warm-up and in the probe."""

    def __init__(self, actions: ActionSpace) -> None:
        self.network = nn.Identity()
        self._actions = actions

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> PolicyOutput:
        masks = inputs.action_mask
        actions = random_actions(self._actions, rng, len(inputs.observations), masks)
        if not self.records_log_probs:
            return PolicyOutput(actions, {})
        log_probs = self._actions.sample_log_prob() if masks is None else random_log_probs(masks, self._actions)
        extras = {} if log_probs is None else {LOG_PROBS: np.full(len(actions), log_probs, np.float32)}
        return PolicyOutput(actions, extras)


def exploring_actions(rng: np.random.Generator, rows: int, num_actions: int, masks: np.ndarray | None) -> np.ndarray:
    """Return the actions [rows] that an ε-greedy policy takes where it explores: any legal one, drawn uniformly."""
    return rng.integers(num_actions, size=rows) if masks is None else random_choices(masks, rng)


def epsilon_greedy_log_probs(
    actions: np.ndarray,
    best_actions: np.ndarray,
    epsilon: float | np.ndarray,
    num_actions: int,
    masks: np.ndarray | None = None,
) -> np.ndarray:
    """Return the log-probabilities [B] of actions that are any legal one with probability ε, and else the best."""
    num_legal = num_actions if masks is None else masks.sum(1)
    probabilities = epsilon / num_legal + (1 - epsilon) * (actions == best_actions)
    return np.log(probabilities).astype(np.float32)
