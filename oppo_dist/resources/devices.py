"""Choosing a run's devices and precision, from what its nodes said of their GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from oppo_actors.bonuses.registry import spec_of
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import InputError
from oppo_dist.resources import gpus, machine
from oppo_dist.resources.compute_setup import ComputeSetup
from oppo_dist.resources.gpus import Gpu
from oppo_dist.resources.ray_nodes import FoundRay


@dataclass(frozen=True)
class Devices:
    """Where the learners and an online bonus compute, and in what precision. Env actors always use the CPU."""

    device: str  # Where the learners compute.
    bonus_device: str
    precision: str  # Still `auto` if it depends on a card that has yet to be tried.
    gpu: str | None  # The names of the cards in use, once they have been tried.
    warnings: tuple[str, ...]


def gpu_count(ray: FoundRay | None) -> int:
    """Count the GPUs of the Ray that the run joins, or else those of this machine."""
    return gpus.count() if ray is None else ray.gpus


def choose_devices(config: Resolved, ray: FoundRay | None, cards: Sequence[Gpu], last_setup: ComputeSetup) -> Devices:
    """Choose the devices. `cards` are those that the workers tried; until they have, any card is taken to work."""
    if config.algorithm.is_search:
        return Devices("cpu", "cpu", "fp32", gpu=None, warnings=())
    asked = config.placement
    warnings = []
    has_gpu = gpu_count(ray) > 0
    broken = next((card for card in cards if card.problem), None)
    _check_cuda_is_possible(config, ray, broken, has_gpu=has_gpu)
    if broken:
        warnings.append(f"the run uses the CPU, since {broken.complaint}. {gpus.ADVICE}")
    device = _unless_auto(asked.device, "cuda" if has_gpu and not broken else "cpu")
    gpu_names = None if broken or not cards else ", ".join(sorted({card.name for card in cards}))

    bonus = config.experiment.bonus
    automatic_bonus_device = device if bonus.online and spec_of(bonus.name).is_neural else "cpu"
    if automatic_bonus_device == "cuda" and asked.runtime == "ray" and cards and cards[0].is_exclusive:
        automatic_bonus_device = "cpu"
        if asked.bonus_device == "auto":
            warnings.append(f"the bonus uses the CPU, since {cards[0]} admits one process; --runtime inline shares it")
    bonus_device = _unless_auto(asked.bonus_device, automatic_bonus_device)

    if device == "cuda":
        chip = _Chip("gpu", gpu_names, last_setup.gpu, has_fast_bf16=all(card.has_bf16 for card in cards))
    else:
        chip = _Chip("processor", machine.processor(), last_setup.processor, has_fast_bf16=machine.has_fast_bf16())
    stored_precision = last_setup.precision if last_setup.applies_to(device) else None
    is_card_untried = device == "cuda" and not cards
    precision = _unless_auto(asked.precision, _automatic_precision(config, chip, stored_precision, is_card_untried))
    if precision == "bf16" and not chip.has_fast_bf16:
        warnings.append(
            f"precision is bf16, which this {chip.kind} ({chip.name}) only emulates; precision=fp32 is likely faster"
        )
    return Devices(device, bonus_device, precision, gpu_names, tuple(warnings))


@dataclass(frozen=True)
class _Chip:
    """The GPU or the processor on which the learners compute."""

    kind: str
    name: str | None
    last_name: str | None  # That of the same kind of chip at the run's last start.
    has_fast_bf16: bool


def _check_cuda_is_possible(config: Resolved, ray: FoundRay | None, broken: Gpu | None, *, has_gpu: bool) -> None:
    """Refuse an explicit `cuda` if a card is broken, or if there is none and no node can bring one."""
    may_gain_nodes = ray is not None and ray.cluster
    for key in ("device", "bonus_device"):
        if getattr(config.placement, key) != "cuda":
            continue
        if broken:
            raise InputError(f"{key} is cuda, but {broken.complaint}. {gpus.ADVICE}. Install one, or use cpu")
        if not (has_gpu or may_gain_nodes):
            finder = f"torch {torch.__version__}" if ray is None else "this Ray"
            raise InputError(f"{key} is cuda, but {finder} finds no GPU; use cpu or auto")


def _automatic_precision(config: Resolved, chip: _Chip, stored: str | None, is_card_untried: bool) -> str:
    """Keep the last start's precision, unless it is bf16 and the run has moved to a chip that only emulates that."""
    has_moved = chip.last_name not in (None, chip.name)
    has_lost_bf16 = stored == "bf16" and has_moved and not chip.has_fast_bf16
    if stored and not has_lost_bf16:
        return stored
    if not chip.has_fast_bf16 or config.envs.info.modality != "images":
        return "fp32"
    return "auto" if is_card_untried else "bf16"


def _unless_auto(asked: str, automatic: str) -> str:
    return automatic if asked == "auto" else asked
