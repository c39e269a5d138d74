"""The settings that do not identify a run: the placement, which says where it is computed, and the budget."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from oppo_actors.fields import AnyCase, Count, Positive, Settings, listed_names


def _auto_is_none(value: Any) -> Any:
    return None if str(value).strip().lower() == "auto" else value


def _on_or_off(value: Any) -> Any:
    """Undo PyYAML's reading of `on` and `off` as booleans."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return value


def _listed_budgets(value: Any) -> Any:
    """Accept one budget, or several with commas between them, in place of a list."""
    if isinstance(value, list | tuple):
        return value
    if str(value).strip().lower() in ("", "none"):
        return []
    if re.search(r"\d,\d{3}(\D|$)", str(value)):
        raise ValueError("should be a list, such as [10M, 50M]: its commas could also separate thousands")
    return str(value).split(",")


def _without_repeats(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


CountOrAuto = Annotated[Annotated[Count, Field(le=65_536)] | None, BeforeValidator(_auto_is_none)]
Device = Annotated[Literal["auto", "cpu", "cuda"], AnyCase]
Budgets = Annotated[list[Count], BeforeValidator(_listed_budgets), AfterValidator(lambda each: sorted(set(each)))]
Key = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
Keys = Annotated[list[Key], Field(max_length=100), BeforeValidator(listed_names), AfterValidator(_without_repeats)]
Logger = Annotated[Literal["wandb", "mlflow"], AnyCase]
Loggers = Annotated[list[Logger], BeforeValidator(listed_names), AfterValidator(_without_repeats)]

URI = re.compile(r"\s*(\w[\w+.-]*://|(s3|gs):/)", re.IGNORECASE)
"""The start of a location that is no local path. It allows one slash, because pathlib turns s3:// into s3:/."""
TIMEOUTS = ("actor_timeout_seconds", "learner_timeout_seconds")
RAY_ONLY = ("actors", "balance_actors", "learners", "address", *TIMEOUTS)
RUN_LOCATIONS = ("start_from", "restart_from")
"""The keys that name the folder of another run."""
NOT_STORED = ("address", "redis")
"""The keys that a run never stores, because they belong to one start of it and may hold a password."""


class Placement(Settings):
    """Where a run is computed and what it records, as the user asked."""

    runtime: Annotated[Literal["ray", "inline"], AnyCase] = "ray"
    """`ray`, or `inline` for one process."""
    actors: CountOrAuto = None
    """Env actors, at most one for each group. Ray only."""
    balance_actors: bool = True
    """Give slow actors fewer groups, and redo their late ones. Ray only."""
    learners: Annotated[Count, Field(le=1024)] = 1
    """Data-parallel learners, which share one global batch. Ray only."""
    address: str | None = None
    """A Ray cluster to run on. Never stored."""
    redis: str | None = Field(default=None, repr=False)
    """The URL of a Redis server to carry the segments. Never stored."""
    device: Device = "auto"
    """The learner's device: `auto`, `cpu` or `cuda`."""
    bonus_device: Device = "auto"
    """An online bonus's device. `auto` is the learner's, or the CPU for `count` and `cts`."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    """`fp32`, `bf16`, or `auto`: bf16 where the hardware has it, except for `mlp`."""
    learner_threads: CountOrAuto = None
    """A learner's CPU threads."""
    cpu_kernels: Annotated[Literal["auto", "on", "off"], AnyCase, BeforeValidator(_on_or_off)] = "auto"
    """`on` for the hand-written CPU kernels, `off` for plain PyTorch. `auto` is what the run last used, or `on`."""
    checkpoint_every: Count = 250_000
    """Frames between checkpoints."""
    keep_checkpoints: Count = 2
    """How many of the newest checkpoints are kept."""
    keep_at: Budgets = Field(default=[])
    """Frame counts whose weights are kept permanently. One beyond `frames` applies if the run is extended."""
    eval_every: Count | None = None
    """Frames between evaluations."""
    eval_episodes: Annotated[Count, Field(le=100_000)] = 16
    """Episodes in each evaluation."""
    eval_greedy: bool = False
    """Evaluate the best action, in place of the policy's own rule."""
    eval_envs: Annotated[list[Any], Field(max_length=100), BeforeValidator(listed_names)] = Field(default=[])
    """Held-out tasks that each evaluation plays too."""
    log_info: Keys = Field(default=[])
    """Keys of a Gymnasium environment's `info`, for the episode table."""
    loggers: Loggers = Field(default=[])
    """Trackers to log to: `wandb`, `mlflow`."""
    share: Keys = Field(default=[])
    """Withheld arguments of your own code to show in trackers, reports, probes and exports, as `env_kwargs.prompt` or
    `prompt`."""
    start_from: str | None = None
    """The run or study to start from, as `--from` gives it."""
    start_from_method: str | None = None
    """Which method of that study to start from."""
    restart_from: str | None = None
    """The search in whose states some episodes begin: a run, or a study or folder with one for each seed."""
    actor_timeout_seconds: Positive = 120.0
    """Seconds that a segment may take before its actor is replaced. Only on Ray, or in a study."""
    learner_timeout_seconds: Positive = 1800.0
    """Seconds that a call of a learner or the bonus actor may take, or Redis stay away. Only on Ray, or in a study."""


class Budget(Settings):
    """Where a run stops. It belongs to neither the experiment nor the placement."""

    frames: Count
    """The frames after which the run stops, rounded up to a whole round."""
