"""Resolving the `auto`s in a run's placement settings, and refusing a placement that the machine cannot hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oppo_dist.config.resolve import Resolved
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError, many
from oppo_dist.resources import machine
from oppo_dist.resources.compute_setup import ComputeSetup
from oppo_dist.resources.devices import Devices, choose_devices, gpu_count
from oppo_dist.resources.estimates import (
    bonus_need_on_gpu,
    check_fits,
    check_replay_fits,
    process_count,
    replay_size,
    working_needs,
)
from oppo_dist.resources.gpus import Gpu
from oppo_dist.resources.ray_nodes import FoundRay
from oppo_dist.user_code import exit_is_failure

MAX_AUTO_THREADS = 16


@dataclass(frozen=True)
class ResolvedPlacement(Devices):
    """Where a run is computed. Once its GPUs have been tried, nothing in it is left on `auto`."""

    cluster: bool  # Whether the workers are on a Ray whose nodes may come and go, of which this machine says nothing.
    actors: int
    learner_threads: int
    overlap: bool  # Whether actors play the next round while the learner trains. It never changes the result.
    memory_bytes: int  # An estimate for the whole run or, on a cluster, for the driver's node.
    runtime: str
    learners: int
    cpu_kernels: str
    actor_timeout_seconds: float
    learner_timeout_seconds: float

    @property
    def uses_gpu(self) -> bool:
        return "cuda" in (self.device, self.bonus_device)


def resolve_placement(
    config: Resolved, ray: FoundRay | None, last_setup: ComputeSetup | None = None, cards: Sequence[Gpu] = ()
) -> ResolvedPlacement:
    """Fit the config's placement to this machine, to the Ray that it joins, if any, and to the `cards` that were tried.

    A stored run keeps the learner set-up of its `last_setup` where that still suits, so that it rounds as before.
    """
    asked = config.placement
    last = last_setup or ComputeSetup()
    cores = machine.cores()
    is_cluster = ray is not None and ray.cluster
    devices = choose_devices(config, ray, cards, last)
    actors = _actor_count(config, cores, devices.device, ray) if asked.runtime == "ray" else 1
    _check_learner_count(config, cores, devices.device, ray, are_cards_tried=bool(cards))
    threads = _learner_threads(config, cores, devices.device, ray, last)
    memory = _check_memory(config, devices.device, min(actors, cores), threads, ray, has_begun=last_setup is not None)
    for card in cards:
        _check_card(config, devices, card)

    warnings = list(devices.warnings)
    if threads > cores and devices.device == "cpu":
        warnings.append(
            f"learner_threads is {threads} on {many(cores, 'core')}, which is slow; fewer would change the rounding"
        )
    if memory.may_be_outgrown:
        growing = "the archive" if config.algorithm.is_search else "the bonus"
        warnings.append(f"{growing} may outgrow this machine's memory; if it does, resume the run on a larger one")

    busy_cores = threads * asked.learners + actors + config.experiment.bonus.online
    learners_have_own_cores = is_cluster or threads == 1 or busy_cores <= cores
    automatic_kernels = last.cpu_kernels or "on"
    return ResolvedPlacement(
        device=devices.device,
        bonus_device=devices.bonus_device,
        precision=devices.precision,
        gpu=devices.gpu,
        warnings=tuple(warnings),
        cluster=is_cluster,
        actors=actors,
        learner_threads=threads,
        overlap=asked.runtime == "ray" and config.experiment.policy_lag > 0 and learners_have_own_cores,
        memory_bytes=memory.bytes,
        runtime=asked.runtime,
        learners=asked.learners,
        cpu_kernels=automatic_kernels if asked.cpu_kernels == "auto" else asked.cpu_kernels,
        actor_timeout_seconds=asked.actor_timeout_seconds,
        learner_timeout_seconds=asked.learner_timeout_seconds,
    )


def _actor_count(config: Resolved, cores: int, device: str, ray: FoundRay | None) -> int:
    groups = config.experiment.num_groups
    asked = config.placement.actors
    is_cluster = ray is not None and ray.cluster
    actor_cores = cores if ray is None else max(ray.cpus, 1)
    if asked is None:
        if is_cluster:
            return groups
        cores_feeding_gpus = config.placement.learners if device == "cuda" else 0
        most = min(groups, max(actor_cores - cores_feeding_gpus, 1))
        groups_each = math.ceil(groups / most)
        return math.ceil(groups / groups_each)  # More actors than this would not shorten the busiest one's round.
    if asked > actor_cores and not is_cluster:
        holder = "this machine" if ray is None else "this Ray"
        raise InputError(
            f"{asked} actors need {asked} cores, and {holder} has {actor_cores}; "
            f"use --actors {min(actor_cores, groups)}"
        )
    if asked > groups:
        raise InputError(
            f"{asked} actors are more than the {many(groups, 'group')} (num_envs / group_size), so some would sit "
            f"idle; use --actors {groups}"
        )
    return asked


def _check_learner_count(
    config: Resolved, cores: int, device: str, ray: FoundRay | None, *, are_cards_tried: bool
) -> None:
    asked = config.placement.learners
    may_gain_nodes = ray is not None and ray.cluster
    may_fall_back_to_cpu = device == "cuda" and config.placement.device == "auto" and not are_cards_tried
    if not (may_gain_nodes or may_fall_back_to_cpu):
        available = gpu_count(ray) if device == "cuda" else cores
        unit = "GPUs" if device == "cuda" else "cores"
        if asked > available:
            raise InputError(
                f"{asked} learners need {asked} {unit}, and there are {available}; use --learners {available}"
            )
    with exit_is_failure(), as_input_error():  # Finding it may take a call of a user's constructor.
        batch = config.algorithm.batch_size(config.experiment)
    if asked > batch:
        raise InputError(f"{asked} learners cannot share a batch of {batch}; use --learners {batch} or fewer")


def _learner_threads(config: Resolved, cores: int, device: str, ray: FoundRay | None, last: ComputeSetup) -> int:
    asked = config.placement.learner_threads
    stored = last.learner_threads if last.applies_to(device) else None
    if asked is None:
        return stored or _automatic_threads(config, cores, device)
    if asked > cores and asked != stored and ray is None:
        raise InputError(
            f"learner_threads is {asked}, and this machine has {many(cores, 'core')}; use {cores} or fewer"
        )
    return asked


def _automatic_threads(config: Resolved, cores: int, device: str) -> int:
    """Return each learner's threads. Their number changes the rounding, so it must not follow actors or runtime.

    Threads that wait for each other crawl when one of them loses its core. So where acting can overlap learning, the
    learners leave a core for each group and for an online bonus. If that costs over a quarter of the cores, they take
    all, and take turns with the actors.
    """
    experiment = config.experiment
    if device == "cuda" or config.algorithm.is_search or config.envs.info.modality != "images":
        return 1
    cores_for_others = experiment.num_groups + experiment.bonus.online
    if experiment.policy_lag > 0 and cores >= 4 * cores_for_others:
        cores -= cores_for_others
    return min(max(cores // config.placement.learners, 1), MAX_AUTO_THREADS)


class _MemoryEstimate(NamedTuple):
    """The main memory that a run needs."""

    bytes: int
    may_be_outgrown: bool  # Whether `bytes` leaves out the growth of the bonus, because that would not fit.


def _check_memory(
    config: Resolved, device: str, actors: int, threads: int, ray: FoundRay | None, *, has_begun: bool
) -> _MemoryEstimate:
    """Estimate the run's main memory, with the replays of learners on the CPU. Refuse a run that needs too much."""
    is_cluster = ray is not None and ray.cluster
    if ray is not None and not ray.is_joined and config.placement.device == "auto":
        device = "cuda"  # The cluster has yet to be asked, and the run must not be refused if a GPU would make it fit.
    processes = 1
    if config.placement.runtime == "ray":
        processes = process_count(config, 0 if is_cluster else actors)
    needs = working_needs(config, processes, device=device, threads=threads, hosts_envs=not is_cluster)

    available = machine.memory_bytes()
    # A run that has begun cannot change its settings, so it goes on if it may fit.
    may_be_outgrown = has_begun and sum(need.bytes for need in needs) > available
    if may_be_outgrown:
        needs = [need for need in needs if not need.is_ceiling]
    total = check_fits(needs, available)
    if device == "cpu":
        replay = replay_size(config)
        learners = config.placement.learners
        check_replay_fits(replay, (available - total) // learners)
        total += learners * replay.bytes
    return _MemoryEstimate(total, may_be_outgrown)


def _check_card(config: Resolved, devices: Devices, card: Gpu) -> None:
    """Refuse a card that cannot hold the bonus and the replay, whose sizes are exact."""
    free_bytes = card.memory_bytes
    bonus_device = devices.bonus_device if config.experiment.bonus.online else devices.device
    if bonus_device == "cuda":
        free_bytes -= check_fits([bonus_need_on_gpu(config)], free_bytes, holder=str(card))
    if devices.device == "cuda":
        check_replay_fits(replay_size(config), free_bytes)
