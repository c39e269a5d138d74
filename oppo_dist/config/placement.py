"""The placement: where a run is computed. It never identifies a run."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from oppo_actors.fields import AnyCase, Count, Settings


def _auto_is_none(value: Any) -> Any:
    return None if str(value).strip().lower() == "auto" else value


CountOrAuto = Annotated[Annotated[Count, Field(le=65_536)] | None, BeforeValidator(_auto_is_none)]
Device = Annotated[Literal["auto", "cpu", "cuda"], AnyCase]


class Placement(Settings):
    runtime: Annotated[Literal["ray", "inline"], AnyCase] = "ray"
    actors: CountOrAuto = None
    device: Device = "auto"
    bonus_device: Device = "auto"
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    learner_threads: CountOrAuto = None
    checkpoint_every: Count = 250_000
    keep_checkpoints: Count = 2


class Budget(Settings):
    frames: Count
