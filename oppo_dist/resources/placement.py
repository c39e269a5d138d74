"""Resolving a placement on this machine, and refusing one that the machine cannot hold."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from oppo_dist.config.placement import TIMEOUTS
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import InputError, many
from oppo_dist.resources import machine
from oppo_dist.resources.devices import Devices, choose_devices, gpu_count, is_same_device
from oppo_dist.resources.estimates import (
    Need,
    bonus_need_on_gpu,
    check_fits,
    check_replay_fits,
    process_count,
    replay_size,
    working_needs,
)
from oppo_dist.resources.gpus import Gpu
from oppo_dist.resources.ray_nodes import FoundRay

MAX_AUTO_THREADS = 16


@dataclass(frozen=True)
class ResolvedPlacement(Devices):
    """This placement has nothing left on `auto`, once its GPUs have been tried."""

    cluster: bool  # Whether the workers are on a Ray whose nodes may come and go, of which this machine says nothing.
    actors: int
    learner_threads: int
    overlap: bool  # Whether actors play the next round while the learner trains. It never changes the result.
    memory_bytes: int
    runtime: str
    learners: int
    cpu_kernels: str
    actor_timeout_seconds: float
    learner_timeout_seconds: float

    @property
    def uses_gpu(self) -> bool:
        return "cuda" in (self.device, self.bonus_device)


def fit_placement(
    config: Resolved, ray: FoundRay | None, last_start: Mapping[str, Any], cards: Sequence[Gpu]
) -> ResolvedPlacement:
    """Fit the placement to the `cards` that were tried. A stored run keeps the rounding of its `last_start`."""
    placement, experiment, cores = config.placement, config.experiment, machine.cores()
    on_ray, learners = placement.runtime == "ray", placement.learners
    devices = choose_devices(config, ray, cards, last_start)
    device, cluster = devices.device, ray is not None and ray.cluster
    actors = _actors(config, cores, device, ray) if on_ray else 1
    may_fall_back = device == "cuda" and placement.device == "auto" and not cards
    _check_learners(config, device, None if cluster or may_fall_back else gpu_count(ray) if device == "cuda" else cores)
    stored_threads = last_start.get("learner_threads") if is_same_device(device, last_start) else None
    threads = placement.learner_threads or stored_threads or _automatic_threads(config, device, cores)
    has = many(cores, "core")
    if threads > cores and placement.learner_threads and threads != stored_threads and ray is None:
        raise InputError(f"learner_threads is {threads}, and this machine has {has}; use {cores} or fewer")
    has_own_cores = cluster or threads == 1 or threads * learners + actors + experiment.bonus.online <= cores
    overlap = on_ray and experiment.policy_lag > 0 and has_own_cores
    warnings = devices.warnings
    if threads > cores and device == "cpu":
        warnings += (f"learner_threads is {threads} on {has}, which is slow; fewer would change the rounding",)

    processes = process_count(config, 0 if cluster else min(actors, cores)) if on_ray else 1
    may_find_gpu = ray is not None and not ray.is_joined and placement.device == "auto"
    likely_device = "cuda" if may_find_gpu else device
    needs = working_needs(config, processes, device=likely_device, threads=threads, hosts_envs=not cluster)
    if last_start and sum(need.bytes for need in needs) > machine.memory_bytes():
        # A run that has begun cannot change its settings, so it goes on if it may fit.
        needs = [need for need in needs if not need.is_ceiling]
        warnings += ("the bonus may outgrow this machine's memory; if it does, resume the run on a larger one",)
    memory = _check_memory(config, needs, has_replay=likely_device == "cpu")
    for card in cards:
        _check_card(config, devices, card)
    last_kernels = last_start.get("cpu_kernels") or "on"
    return ResolvedPlacement(
        **asdict(replace(devices, warnings=warnings)),
        **placement.model_dump(include={"runtime", "learners", *TIMEOUTS}),
        cpu_kernels=last_kernels if placement.cpu_kernels == "auto" else placement.cpu_kernels,
        cluster=cluster,
        actors=actors,
        learner_threads=threads,
        overlap=overlap,
        memory_bytes=memory,
    )


def _automatic_threads(config: Resolved, device: str, cores: int) -> int:
    """Return each learner's threads. Their number changes the rounding, so it must not follow actors or runtime.

    Threads that wait for each other crawl when one of them loses its core. So where acting can overlap learning, the
    learners leave a core for each group and for an online bonus. If that costs over a quarter of the cores, they take
    all, and take turns with the actors.
    """
    experiment = config.experiment
    if device == "cuda" or config.envs.info.modality != "images":
        return 1
    others = experiment.num_groups + experiment.bonus.online
    if experiment.policy_lag > 0 and cores >= 4 * others:
        cores -= others
    return min(max(cores // config.placement.learners, 1), MAX_AUTO_THREADS)


def _actors(config: Resolved, cores: int, device: str, ray: FoundRay | None) -> int:
    groups, asked = config.experiment.num_groups, config.placement.actors
    room = groups if ray and ray.cluster else max(ray.cpus, 1) if ray else cores
    if asked is None:
        feeding_gpus = config.placement.learners if device == "cuda" and not (ray and ray.cluster) else 0
        most = min(groups, max(room - feeding_gpus, 1))
        groups_each = -(-groups // most)
        return -(-groups // groups_each)  # More actors than this would not shorten the busiest one's round.
    if asked > room and not (ray and ray.cluster):
        holder, most = "this Ray" if ray else "this machine", min(room, groups)
        raise InputError(f"{asked} actors need {asked} cores, and {holder} has {room}; use --actors {most}")
    if asked > groups:
        raise InputError(
            f"{asked} actors are more than the {many(groups, 'group')} (num_envs / group_size), so some would sit "
            f"idle; use --actors {groups}"
        )
    return asked


def _check_learners(config: Resolved, device: str, room: int | None) -> None:
    asked = config.placement.learners
    if room is not None and asked > room:
        unit = "GPUs" if device == "cuda" else "cores"
        raise InputError(f"{asked} learners need {asked} {unit}, and there are {room}; use --learners {room}")
    batch = config.algorithm.batch_size(config.experiment)
    if asked > batch:
        raise InputError(f"{asked} learners cannot share a batch of {batch}; use --learners {batch} or fewer")


def _check_memory(config: Resolved, needs: list[Need], has_replay: bool) -> int:
    """Return the bytes that the whole run needs in main memory: the `needs`, and each learner's replay if there."""
    have = machine.memory_bytes()
    need = check_fits(needs, have)
    if not has_replay:
        return need
    replay, copies = replay_size(config), config.placement.learners
    check_replay_fits(replay, (have - need) // copies)
    return need + copies * replay.bytes


def _check_card(config: Resolved, devices: Devices, card: Gpu) -> None:
    """Refuse a card that cannot hold the bonus and the replay, whose sizes are exact."""
    room = card.memory_bytes
    if (devices.bonus_device if config.experiment.bonus.online else devices.device) == "cuda":
        room -= check_fits([bonus_need_on_gpu(config)], room, holder=str(card))
    if devices.device == "cuda":
        check_replay_fits(replay_size(config), room)
