"""The settings of PPO and OPPO. `docs/reference/settings.md` explains each key."""

from typing import Annotated, Literal

from oppo_actors.fields import AnyCase, Count, NonNegative, Positive, Settings, Share
from oppo_learners.settings import RecurrentExperiment


class PPOSettings(Settings):
    """The keys `ppo.*`, which OPPO has too."""

    epochs: Count = 4
    minibatches: Count = 4
    shuffle: bool = False
    gae_lambda: Share = 0.95
    clip: Positive = 0.1
    entropy: NonNegative = 0.001
    value_weight: NonNegative = 0.5
    value_clip: Positive | None = None
    reward_weight: NonNegative = 1.0
    scale_rewards: bool = False
    reward_unit: Annotated[Literal["reward", "return"], AnyCase] = "reward"
    reward_clip: Positive | None = None
    popart: bool = False
    normalize_advantages: bool = False


class OPPOSettings(Settings):
    """The keys `oppo.*`."""

    beta: NonNegative = 1.0
    c: Positive = 1.0
    eta2: Annotated[Literal["mean", "sum"], AnyCase] = "mean"


class PPOExperiment(RecurrentExperiment):
    """An experiment with the settings of PPO and OPPO."""

    ppo: PPOSettings = PPOSettings()
    oppo: OPPOSettings = OPPOSettings()
