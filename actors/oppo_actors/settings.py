"""The part of an experiment that actors need. `docs/reference/settings.md` explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from oppo_actors.fields import AnyCase, Count, NonNegative, Positive, Real, Settings, Share, Whole, listed_names
from oppo_actors.levels import Levels

Pictures = Literal["grey", "stacked", "native", "unscaled", "symbols", "flat"]
"""The values of the setting `pictures`, which says how a Gymnasium environment's pictures are read."""


class BonusSettings(Settings):
    """The settings that every bonus has. The arguments of a bonus's constructor are pydantic's extra fields."""

    model_config = ConfigDict(extra="allow")

    name: str = "none"
    sha256: str = ""
    online: bool = False
    scored: Annotated[Literal["next_state", "state"], AnyCase] = "next_state"
    # How the novelty becomes a reward.
    beta: NonNegative = 1.0
    root: bool = False
    max_novelty: Positive | None = None
    scaling: Annotated[Literal["none", "return", "released"], AnyCase] = "none"
    gamma: Share = 0.99
    episodic: bool = False
    clip_total: bool = False
    # How a learned bonus is trained.
    warmup_steps: Whole = 0
    lr: Positive = 1e-4
    epochs: Count = 4
    minibatches: Count = 4
    train_fraction: Annotated[Real, Field(gt=0, le=1)] = 1.0

    @property
    def is_on(self) -> bool:
        return self.name != "none"

    @property
    def on_actors(self) -> bool:
        """Whether the env actors score this bonus, with the learner's weights."""
        return self.is_on and not self.online


def _check_wrappers(wrappers: list[Any]) -> list[Any]:
    for each in wrappers:
        is_pair = isinstance(each, dict) and len(each) == 1 and isinstance(next(iter(each.values())), dict)
        if not (is_pair or isinstance(each, str)):
            raise ValueError("each wrapper should be a name, or a name with its arguments, as {NAME: {size: 4}}")
    return wrappers


class ActingSettings(Settings):
    """What is played, how a round is divided into groups, and which bonus scores it."""

    env: str
    env_kwargs: dict[str, Any] = Field(default={})
    env_wrappers: Annotated[list[Any], BeforeValidator(listed_names), AfterValidator(_check_wrappers)] = Field(
        default=[]
    )
    levels: Levels = None
    pictures: Annotated[Pictures | None, AnyCase] = None
    missions: bool = False
    action_masks: bool = False
    sha256: dict[str, str] = Field(default={})
    seed: Whole = 0
    num_envs: Annotated[Count, Field(le=65_536)] = 32
    group_size: Count = 8
    rollout_steps: Annotated[Count, Field(le=65_536)] = 128
    policy_lag: Annotated[Whole, Field(le=1)] = 0
    bonus: BonusSettings = BonusSettings()
    # Kept outside `bonus`, where they could clash with an argument of a user's constructor.
    bonus_anneal_frames: Count | None = None
    bonus_half_life_frames: Count | None = None

    @model_validator(mode="after")
    def _check_group_size(self) -> Self:
        check_divides("group_size", self.group_size, "num_envs", self.num_envs)
        return self

    @property
    def num_groups(self) -> int:
        return self.num_envs // self.group_size

    @property
    def steps_per_round(self) -> int:
        return self.num_envs * self.rollout_steps


def check_divides(part_key: str, part: int, whole_key: str, whole: int) -> None:
    """Raise `ValueError` unless `part` divides `whole`. The message calls them by the two keys."""
    if whole % part:
        nearest = min(_divisors(whole, at_most=65_536), key=lambda divisor: abs(divisor - part))
        raise ValueError(f"{part_key} ({part}) must divide {whole_key} ({whole}); the nearest that does is {nearest}")


def largest_divisor(whole: int, at_most: int) -> int:
    return max(_divisors(whole, at_most))


def _divisors(whole: int, at_most: int) -> list[int]:
    return [n for n in range(1, min(whole, at_most) + 1) if whole % n == 0]
