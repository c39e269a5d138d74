"""Choosing a run's devices and precision, from what its nodes said of their GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from oppo_actors.bonuses.registry import spec_of
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import InputError
from oppo_dist.resources import gpus, machine
from oppo_dist.resources.gpus import Gpu
from oppo_dist.resources.ray_nodes import FoundRay


@dataclass(frozen=True)
class Devices:
    device: str  # The learners'.
    bonus_device: str
    precision: str  # It is still `auto` if it depends on a card that has yet to be tried.
    gpu: str | None  # The names of the cards in use, once they have been tried.
    warnings: tuple[str, ...]


def gpu_count(ray: FoundRay | None) -> int:
    return gpus.count() if ray is None else ray.gpus


def choose_devices(
    config: Resolved, ray: FoundRay | None, cards: Sequence[Gpu], last_start: Mapping[str, Any]
) -> Devices:
    """Choose the devices. `cards` are those that the workers tried; until they have, any card is taken to work."""
    placement, bonus, warnings = config.placement, config.experiment.bonus, []
    has_gpu, broken = gpu_count(ray) > 0, next((card for card in cards if card.problem), None)
    for key in ("device", "bonus_device"):
        if getattr(placement, key) == "cuda" and broken:
            raise InputError(f"{key} is cuda, but {broken.complaint}. {gpus.ADVICE}. Install one, or use cpu")
        if getattr(placement, key) == "cuda" and not has_gpu and not (ray and ray.cluster):
            finder = f"torch {torch.__version__}" if ray is None else "this Ray"
            raise InputError(f"{key} is cuda, but {finder} finds no GPU; use cpu or auto")
    if broken:
        warnings.append(f"the run uses the CPU, since {broken.complaint}. {gpus.ADVICE}")

    learner = _unless_auto(placement.device, "cuda" if has_gpu and not broken else "cpu")
    is_neural = bonus.online and spec_of(bonus.name).is_neural
    beside = learner if is_neural else "cpu"
    if beside == "cuda" and placement.runtime == "ray" and cards and cards[0].is_exclusive:
        beside = "cpu"
        if placement.bonus_device == "auto":
            warnings.append(f"the bonus uses the CPU, since {cards[0]} admits one process; --runtime inline shares it")
    bonus_device = _unless_auto(placement.bonus_device, beside)
    names = ", ".join(sorted({card.name for card in cards if not broken})) or None

    is_fast = all(card.has_bf16 for card in cards) if learner == "cuda" else machine.has_fast_bf16()
    stored = last_start.get("precision") if is_same_device(learner, last_start) else None
    what, now = ("gpu", names) if learner == "cuda" else ("processor", machine.processor())
    if stored == "bf16" and not is_fast and last_start.get(what) not in (None, now):
        stored = None
    automatic = "bf16" if is_fast and config.envs.info.modality == "images" else "fp32"
    if automatic == "bf16" and learner == "cuda" and not cards:
        automatic = "auto"
    precision = _unless_auto(placement.precision, stored or automatic)
    if precision == "bf16" and not is_fast:
        warnings.append(f"precision is bf16, which this {what} ({now}) only emulates; precision=fp32 is likely faster")
    return Devices(learner, bonus_device, precision, names, tuple(warnings))


def is_same_device(device: str, last_start: Mapping[str, Any]) -> bool:
    """Return whether the last start's set-up still applies. A GPU's, such as one thread, does not suit a CPU."""
    return last_start.get("device") in (None, device)


def _unless_auto(asked: str, automatic: str) -> str:
    return automatic if asked == "auto" else asked
