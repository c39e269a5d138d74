"""The settings of Rainbow."""

from typing import Annotated, Literal

from pydantic import Field

from oppo_actors.fields import AnyCase, Count, Positive, Real, Settings, Share, Whole
from oppo_learners.settings import Experiment

RealOrAuto = Annotated[Real | Literal["auto"], AnyCase]


class RainbowSettings(Settings):
    """The keys `rainbow.*`."""

    atoms: Annotated[Count, Field(ge=2, le=1024)] = 51
    """Atoms of the return's distribution."""
    v_min: RealOrAuto = -10.0
    """The lowest atom, or `auto` to follow the rewards, which is the default wherever `clip_rewards` is off."""
    v_max: RealOrAuto = 10.0
    """The highest atom. Both ends are `auto`, or neither."""
    n_step: Annotated[Count, Field(le=128)] = 3
    """Rewards summed before bootstrapping."""
    batch_size: Annotated[Count, Field(le=65_536)] = 32
    """Transitions in an update, over all learners."""
    steps_per_update: Count = 4
    """Steps played for each update."""
    target_every_steps: Count = 8_000
    """Steps between copies to the target network."""
    min_replay_steps: Whole = 20_000
    """Steps played before the first update."""
    replay_capacity: Count = 1_000_000
    """Transitions in the replay."""
    epsilon: Share = 0.01
    """The final probability of a random action."""
    epsilon_decay_steps: Count = 250_000
    """Steps in which ε falls from 1, once learning has started."""
    ez_greedy: bool = False
    """Hold each random action for a random time (εz-greedy)."""
    noisy: bool = False
    """Explore with NoisyNets, in place of ε."""
    noisy_sigma: Positive = 0.5
    """NoisyNets' initial noise, σ₀."""

    @property
    def fits_support(self) -> bool:
        """Whether the atoms follow the rewards, as `support.py` describes."""
        return self.v_max == "auto"


class RainbowExperiment(Experiment):
    """An experiment with Rainbow's section."""

    rainbow: RainbowSettings = RainbowSettings()
