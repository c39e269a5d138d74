"""The settings of PPO and OPPO."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from oppo_actors.fields import AnyCase, Count, NonNegative, Positive, Settings, Share, Whole
from oppo_learners.settings import RecurrentExperiment


def _switch_as_weight(value: Any) -> Any:
    """Take true for the weight 1, and false for 0."""
    switches = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}
    return switches.get(str(value).strip().lower(), value)


class PPOSettings(Settings):
    """The keys `ppo.*`, which OPPO has too."""

    epochs: Count = 4
    """Passes over each round."""
    minibatches: Count = 4
    """Updates in a pass. It must divide `num_envs` or, if shuffled and not recurrent, the round's steps."""
    shuffle: bool = False
    """Draw minibatches from shuffled steps, in place of whole environments."""
    gae_lambda: Share = 0.95
    """λ of the advantage estimate."""
    clip: Positive = 0.1
    """How far the probability ratio may move from 1."""
    entropy: NonNegative = 0.001
    """The entropy's weight."""
    value_weight: NonNegative = 0.5
    """The weight of each value head's squared error."""
    value_clip: Positive | None = None
    """How far a value may move in a round before its loss stops falling, in the units of `value_loss`."""
    reward_weight: NonNegative = 1.0
    """The reward advantage's weight beside the bonus's advantage."""
    scale_rewards: bool = False
    """Learn in units of the rewards' size."""
    reward_unit: Annotated[Literal["reward", "return"], AnyCase] = "reward"
    """Whose size `ppo.scale_rewards` takes: that of a `reward` or of the `return`."""
    reward_clip: Positive | None = None
    """Clip each reward to ± this, after any scaling."""
    popart: bool = False
    """Learn standardised values, with PopArt."""
    normalize_advantages: bool = False
    """Standardise the combined advantage in each minibatch, which needs two steps or more."""
    self_imitation: Annotated[NonNegative, BeforeValidator(_switch_as_weight)] = 0.0
    """The weight of self-imitation's loss. `true` is 1, and 0 turns it off."""
    imitation_updates: Count = 10
    """Self-imitation's updates in each round."""
    imitation_batch_size: Count = 512
    """Steps in each of those updates."""
    imitation_capacity: Count = 100_000
    """Steps of rewarded episodes that self-imitation keeps."""
    cloning_updates: Whole = 500
    """With self-imitation and backward restarts, the updates that clone the search's path after the first round."""


class OPPOSettings(Settings):
    """The keys `oppo.*`."""

    beta: NonNegative = 1.0
    """β in the uncertainty advantage's weight, β / √(η₂ + c)."""
    c: Positive = 1.0
    """c, above 0, in the uncertainty advantage's weight."""
    eta2: Annotated[Literal["mean", "sum"], AnyCase] = "mean"
    """Whether η₂ is the `mean` or the `sum` over environments."""


class PPOExperiment(RecurrentExperiment):
    """An experiment with the settings of PPO and OPPO."""

    ppo: PPOSettings = PPOSettings()
    oppo: OPPOSettings = OPPOSettings()
