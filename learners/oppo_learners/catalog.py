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
    steps_per_update: Count = 16
    target_every_steps: Count = 64
    min_replay_steps: Whole = 256
    replay_capacity: Count = 100_000


class BootstrappedDQNSettings(ReplaySettings):
    """The keys `bootstrapped_dqn.*`."""

    members: Annotated[Count, Field(le=1024)] = 20
    prior_scale: NonNegative = 5.0
    mask_probability: Annotated[Share, Field(gt=0)] = 1.0
    epsilon: Share = 0.0


class BootstrappedDQNExperiment(Experiment):
    """An experiment with Bootstrapped DQN's section."""

    bootstrapped_dqn: BootstrappedDQNSettings = BootstrappedDQNSettings()


class UBESettings(ReplaySettings):
    """The keys `ube.*`."""

    optimism: NonNegative = 0.3
    beta: NonNegative = 0.01


class UBEExperiment(Experiment):
    """An experiment with UBE's section."""

    ube: UBESettings = UBESettings()


class PQNSettings(Settings):
    """The keys `pqn.*`."""

    trace_lambda: Share = 0.65
    epochs: Count = 2
    minibatches: Count = 32
    epsilon: Share = 0.001
    epsilon_decay_steps: Count = 250_000
    scale_rewards: bool = False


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
