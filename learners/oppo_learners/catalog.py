"""The built-in learners that are one class each, with their sections of the settings.

The sections are here, and not with the classes, so that stored runs are read without loading torch.
"""

from typing import Annotated

from pydantic import Field

from oppo_actors.fields import Count, NonNegative, Settings, Share, Whole
from oppo_learners.class_algorithm import ClassAlgorithm
from oppo_learners.settings import Experiment, RecurrentExperiment


class ReplaySettings(Settings):
    """The keys that the learners with a uniform replay share. Periods are in steps, counted over all environments."""

    batch_size: Annotated[Count, Field(le=65_536)] = 128
    """Transitions in an update, over all learners."""
    steps_per_update: Count = 16
    """Steps played for each update."""
    target_every_steps: Count = 64
    """Steps between copies to the target network."""
    min_replay_steps: Whole = 256
    """Steps played before the first update."""
    replay_capacity: Count = 100_000
    """Transitions in the replay."""


class BootstrappedDQNSettings(ReplaySettings):
    """The keys `bootstrapped_dqn.*`."""

    members: Annotated[Count, Field(le=1024)] = 20
    """Q-networks in the ensemble."""
    prior_scale: NonNegative = 5.0
    """The factor on each member's fixed random network."""
    mask_probability: Annotated[Share, Field(gt=0)] = 1.0
    """The probability that a member learns from a transition."""
    epsilon: Share = 0.0
    """The probability of a random action in training."""


class BootstrappedDQNExperiment(Experiment):
    """An experiment with Bootstrapped DQN's section."""

    bootstrapped_dqn: BootstrappedDQNSettings = BootstrappedDQNSettings()


class UBESettings(ReplaySettings):
    """The keys `ube.*`."""

    optimism: NonNegative = 0.3
    """The fixed weight of √u in choosing an action. The paper has none."""
    beta: NonNegative = 0.01
    """The deviation of the random weight of √u."""


class UBEExperiment(Experiment):
    """An experiment with UBE's section."""

    ube: UBESettings = UBESettings()


class PQNSettings(Settings):
    """The keys `pqn.*`."""

    trace_lambda: Share = 0.65
    """λ of the returns. 0 gives one-step targets."""
    epochs: Count = 2
    """Passes over each round."""
    minibatches: Count = 32
    """Updates in a pass."""
    epsilon: Share = 0.001
    """The final probability of a random action."""
    epsilon_decay_steps: Count = 250_000
    """Steps in which ε falls from 1."""
    scale_rewards: bool = False
    """Divide the rewards by their typical size."""


class PQNExperiment(RecurrentExperiment):
    """An experiment with PQN's section."""

    pqn: PQNSettings = PQNSettings()


DESCRIPTIONS = (
    ClassAlgorithm(
        "bootstrapped_dqn",
        "Bootstrapped DQN",
        "oppo_learners.bootstrapped_dqn:BootstrappedDQN",
        BootstrappedDQNExperiment,
        summary="An ensemble of Q-networks with random priors, of which one plays each episode (Osband et al. 2018).",
    ),
    ClassAlgorithm(
        "ube",
        "UBE",
        "oppo_learners.ube:UBE",
        UBEExperiment,
        summary="DQN that explores by the uncertainty Bellman equation (O'Donoghue et al. 2018).",
    ),
    ClassAlgorithm(
        "pqn",
        "PQN",
        "oppo_learners.pqn:PQN",
        PQNExperiment,
        summary="Q-learning on parallel environments, with no replay and no target network (Gallici et al. 2025).",
    ),
)
