"""The part of an experiment that actors need."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from oppo_actors.fields import AnyCase, Count, NonNegative, Positive, Real, Settings, Share, Whole, listed_names
from oppo_actors.levels import Levels

Pictures = Literal["grey", "stacked", "native", "unscaled", "symbols", "flat"]
"""The values of the setting `pictures`, which says how a Gymnasium environment's pictures are read."""
BACKWARD_KEYS = ("restart_window", "restart_patience")
RESTART_KEYS = ("restart_share", "restart_order", *BACKWARD_KEYS, "search_sha256")
"""The keys of the experiment that only a run with `restart_from` has."""


class BonusSettings(Settings):
    """The settings that every bonus has. The arguments of a bonus's constructor are pydantic's extra fields."""

    model_config = ConfigDict(extra="allow")

    name: str = "none"
    """`none`, a built-in bonus, or `FILE.py:Class`."""
    sha256: str = ""
    """The checksum of your own bonus's file. If given, the file must match."""
    online: bool = False
    """Keep one model, which learns after each step. Always on for `count`, `cts` and `pixelcnn`. Not for an episodic
    bonus or `re3`."""
    scored: Annotated[Literal["next_state", "state"], AnyCase] = "next_state"
    """Which state is scored: `next_state` or `state`. Not for bonuses that score whole transitions."""
    # How the novelty becomes a reward.
    beta: NonNegative = 1.0
    """The bonus's weight. OPPO has `oppo.beta`, and UBE `ube.optimism`. With Rainbow and `return` scaling, all bonuses
    have one default."""
    root: bool = False
    """Take the novelty's square root. Not for OPPO or UBE."""
    max_novelty: Positive | None = None
    """The cap on the novelty. On Atari, Rainbow caps counts only if `clip_rewards` is off."""
    scaling: Annotated[Literal["none", "return", "released"], AnyCase] = "none"
    """`none`; `return`, which divides by the deviation of the discounted sum; or `released`, Taïga et al.'s code for
    Rainbow with `rnd`: online, with its own weight and no warm-up."""
    gamma: Share = 0.99
    """The bonus's discount per step; for OPPO, `gamma` squared by default. Q-learners use it only for `return`
    scaling."""
    episodic: bool = False
    """Stop the bonus's return at an episode's end. Only for PPO and OPPO."""
    clip_total: bool = False
    """Clamp reward plus bonus to [−1, 1], in Rainbow, Bootstrapped DQN and PQN. Off by default where `clip_rewards`
    is."""
    # How a learned bonus is trained.
    warmup_steps: Whole = 0
    """Steps of random play in each environment for input statistics, outside the budget."""
    lr: Positive = 1e-4
    """The learning rate of the bonus's model."""
    epochs: Count = 4
    """Passes over each round, unless online. With PPO and OPPO the default is `ppo.epochs`, except on grids, on vectors
    with other than `Discrete` actions, and where the bonus has its own."""
    minibatches: Count = 4
    """Updates in a pass, unless online. It must divide `num_envs`: the default is its greatest common divisor with
    `ppo.minibatches`, or with 4."""
    train_fraction: Annotated[Real, Field(gt=0, le=1)] = 1.0
    """The share of each minibatch that is trained on, unless online."""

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
    """An Atari game, `bandit_tile`, `deep_sea`, a Gymnasium id or `FILE.py:Name`."""
    env_kwargs: dict[str, Any] = Field(default={})
    """The environment's arguments. Their names keep their letter case."""
    env_wrappers: Annotated[list[Any], BeforeValidator(listed_names), AfterValidator(_check_wrappers)] = Field(
        default=[]
    )
    """Gymnasium wrappers, the innermost first. Not for the tile."""
    levels: Levels = None
    """Fixed seeds for a Gymnasium environment's episodes: a count, or a list."""
    pictures: Annotated[Pictures | None, AnyCase] = None
    """How a Gymnasium environment's pictures are read: `grey`, `stacked`, `native`, `unscaled`, `symbols` or `flat`."""
    missions: bool = False
    """Give the agent a MiniGrid task's mission. On where it names the target."""
    action_masks: bool = False
    """Keep to the environment's action masks. On if it gives any."""
    sha256: dict[str, str] = Field(default={})
    """The checksums of your own files."""
    seed: Whole = 0
    """The source of every random number."""
    num_envs: Annotated[Count, Field(le=65_536)] = 32
    """Environments played side by side, up to 65,536."""
    group_size: Count = 8
    """Environments in a group, an actor's unit of work. It must divide `num_envs`; the default shrinks until it
    does."""
    rollout_steps: Annotated[Count, Field(le=65_536)] = 128
    """Steps that each environment plays in a round."""
    policy_lag: Annotated[Whole, Field(le=1)] = 0
    """The acting weights' age in rounds, 0 or 1. At 1, acting overlaps learning."""
    bonus: BonusSettings = BonusSettings()
    # Kept outside `bonus`, where they could clash with an argument of a user's constructor.
    bonus_anneal_frames: Count | None = None
    """The frame at which the bonus's weight reaches 0, falling linearly."""
    bonus_half_life_frames: Count | None = None
    """The frames in which the bonus's weight halves."""
    restart_share: Share = 0.5
    """The probability that a training episode begins in a state of the search `restart_from`."""
    restart_order: Annotated[Literal["backward", "archive"], AnyCase] = "backward"
    """Where those episodes begin: `backward` along the search's best path, or across its `archive`."""
    restart_window: Count = 32
    """Steps of the path, before each of its rewards, over which backward restarts are spread at any one time."""
    restart_patience: Count = 50
    """Steps by which a backward restart may be later than the path at a reward, before it is cut."""
    search_sha256: str | None = None
    """The hash of that search's archive. The run fills it in."""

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
