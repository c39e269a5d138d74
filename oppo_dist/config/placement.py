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
NOT_STORED = ("address", "redis")
"""The keys that a run never stores, because they belong to one start of it and may hold a password."""


class Placement(Settings):
    """Where a run is computed and what it records, as the user asked."""

    runtime: Annotated[Literal["ray", "inline"], AnyCase] = "ray"
    actors: CountOrAuto = None
    balance_actors: bool = True
    learners: Annotated[Count, Field(le=1024)] = 1
    address: str | None = None
    redis: str | None = Field(default=None, repr=False)
    device: Device = "auto"
    bonus_device: Device = "auto"
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    learner_threads: CountOrAuto = None
    cpu_kernels: Annotated[Literal["auto", "on", "off"], AnyCase, BeforeValidator(_on_or_off)] = "auto"
    checkpoint_every: Count = 250_000
    keep_checkpoints: Count = 2
    keep_at: Budgets = Field(default=[])
    eval_every: Count | None = None
    eval_episodes: Annotated[Count, Field(le=100_000)] = 16
    eval_greedy: bool = False
    eval_envs: Annotated[list[Any], Field(max_length=100), BeforeValidator(listed_names)] = Field(default=[])
    log_info: Keys = Field(default=[])
    loggers: Loggers = Field(default=[])
    share: Keys = Field(default=[])
    start_from: str | None = None
    start_from_method: str | None = None
    actor_timeout_seconds: Positive = 120.0
    learner_timeout_seconds: Positive = 1800.0


class Budget(Settings):
    """Where a run stops. It belongs to neither the experiment nor the placement."""

    frames: Count
