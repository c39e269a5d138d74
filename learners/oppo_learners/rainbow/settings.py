"""The settings of Rainbow. `docs/reference/settings.md` explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from oppo_actors.fields import AnyCase, Count, Positive, Real, Settings, Share, Whole
from oppo_learners.settings import Experiment

RealOrAuto = Annotated[Real | Literal["auto"], AnyCase]


class RainbowSettings(Settings):
    """The keys `rainbow.*`."""

    atoms: Annotated[Count, Field(ge=2, le=1024)] = 51
    v_min: RealOrAuto = -10.0
    v_max: RealOrAuto = 10.0
    n_step: Annotated[Count, Field(le=128)] = 3
    batch_size: Annotated[Count, Field(le=65_536)] = 32
    steps_per_update: Count = 4
    target_every_steps: Count = 8_000
    min_replay_steps: Whole = 20_000
    replay_capacity: Count = 1_000_000
    epsilon: Share = 0.01
    epsilon_decay_steps: Count = 250_000
    ez_greedy: bool = False
    noisy: bool = False
    noisy_sigma: Positive = 0.5

    @property
    def fits_support(self) -> bool:
        """Whether the atoms follow the rewards, as `support.py` describes."""
        return self.v_max == "auto"


class RainbowExperiment(Experiment):
    """An experiment with Rainbow's section."""

    rainbow: RainbowSettings = RainbowSettings()
