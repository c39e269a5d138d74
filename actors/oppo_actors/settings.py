"""The part of an experiment that actors need. `docs/settings.md` explains each key."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from oppo_actors.envs.tile_map import DEFAULT_MAP, TileMap
from oppo_actors.fields import AnyCase, Count, NonNegative, Positive, Real, Settings, Share, Whole

FRAME_SKIP = 4
BUILT_IN_BONUSES = {"count": "Count", "rnd": "RND", "icm": "ICM", "cts": "CTS", "pixelcnn": "PixelCNN"}
"""Each name, which is also its module in `bonuses`, and its class."""


class AtariSettings(Settings):
    protocol: Annotated[Literal["dopamine", "rnd"], AnyCase] = "dopamine"
    sticky: Annotated[Real, Field(ge=0, lt=1)] = 0.25
    max_frames: Count = 108_000
    full_action_space: bool = False

    @field_validator("max_frames")
    @classmethod
    def _whole_steps(cls, frames: int) -> int:
        if frames % FRAME_SKIP:
            raise ValueError(f"should be a multiple of {FRAME_SKIP}, such as {frames + -frames % FRAME_SKIP}")
        return frames


class TileSettings(Settings):
    map: str = DEFAULT_MAP
    high_mean: Real = 0.5
    low_mean: Real = 0.3
    variance: NonNegative = 0.5
    max_steps: Count = 100

    @field_validator("map")
    @classmethod
    def _canonical(cls, text: str) -> str:
        return TileMap(text).text


class BonusSettings(Settings):
    """What every bonus shares. A bonus class's own settings are the extra fields."""

    model_config = ConfigDict(extra="allow")

    name: str = "none"
    sha256: str = ""
    online: bool = False
    scored: Annotated[Literal["next_state", "state"], AnyCase] = "next_state"
    # From novelty to reward.
    beta: NonNegative = 1.0
    root: bool = False
    max_novelty: Positive | None = None
    scaling: Annotated[Literal["none", "return", "released"], AnyCase] = "none"
    gamma: Share = 0.99
    episodic: bool = False
    clip_total: bool = False
    # Training a learned bonus.
    warmup_steps: Whole = 0
    lr: Positive = 1e-4
    epochs: Count = 4
    minibatches: Count = 4
    train_fraction: Annotated[Real, Field(gt=0, le=1)] = 1.0

    @property
    def on_actors(self) -> bool:
        """Whether env actors score this bonus and the learner trains it."""
        return self.name != "none" and not self.online


class ActingSettings(Settings):
    env: str
    seed: Whole = 0
    num_envs: Annotated[Count, Field(le=65_536)] = 32
    group_size: Count = 8
    rollout_steps: Annotated[Count, Field(le=65_536)] = 128
    policy_lag: Annotated[Whole, Field(le=1)] = 0
    atari: AtariSettings = AtariSettings()
    tile: TileSettings = TileSettings()
    bonus: BonusSettings = BonusSettings()

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        check_divides("group_size", self.group_size, "num_envs", self.num_envs)
        return self

    @property
    def num_groups(self) -> int:
        return self.num_envs // self.group_size

    @property
    def steps_per_round(self) -> int:
        return self.num_envs * self.rollout_steps


def check_divides(part_key: str, part: int, whole_key: str, whole: int) -> None:
    if whole % part:
        nearest = min((n for n in range(1, min(whole, 65_536) + 1) if whole % n == 0), key=lambda n: abs(n - part))
        raise ValueError(f"{part_key} ({part}) must divide {whole_key} ({whole}); the nearest that does is {nearest}")
