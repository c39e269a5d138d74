"""Resolving a placement on this machine, and refusing one that the machine cannot hold."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from oppo_dist.config.placement import TIMEOUTS
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import InputError, many
from oppo_dist.resources import machine
from oppo_dist.resources.devices import Devices, choose_devices, gpu_count, is_same_device
from oppo_dist.resources.estimates import check_replay_fits, replay_size, working_bytes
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
    """Fit the placement to the `cards` that were tried. A stored run's `last_start` gives its precision and threads."""
    placement, experiment, cores = config.placement, config.experiment, machine.cores()
    on_ray, learners = placement.runtime == "ray", placement.learners
    devices = choose_devices(config, ray, cards, last_start)
    device, cluster = devices.device, ray is not None and ray.cluster
    actors = _actors(config, cores, device, ray) if on_ray else 1
    may_fall_back = device == "cuda" and placement.device == "auto" and not cards
    _check_learners(config, device, None if cluster or may_fall_back else gpu_count(ray) if device == "cuda" else cores)
    is_light = config.envs.info.modality != "images"
    learner_threads = last_start.get("learner_threads") if is_same_device(device, last_start) else None

    # Threads that wait for each other crawl when one of them loses its core. So a CPU learner either has cores
    # of its own or, where it would be left with too few, takes turns with the actors on all of them.
    can_overlap = experiment.policy_lag > 0 and on_ray
    others = cores // 2 if cluster else actors + experiment.bonus.online
    own_cores = cores - others if cluster or (can_overlap and cores >= 4 * others) else cores
    automatic = 1 if is_light or device == "cuda" else min(max(own_cores // learners, 1), MAX_AUTO_THREADS)
    threads = placement.learner_threads or learner_threads or automatic
    has = many(cores, "core")
    if threads > cores and placement.learner_threads and threads != learner_threads and ray is None:
        raise InputError(f"learner_threads is {threads}, and this machine has {has}; use {cores} or fewer")
    overlap = can_overlap and (cluster or threads == 1 or threads * learners + others <= cores)
    warnings = devices.warnings
    if threads > cores and device == "cpu":
        warnings += (f"learner_threads is {threads} on {has}, which is slow; fewer would change the rounding",)

    processes = experiment.bonus.online + learners + 1 + (0 if cluster else min(actors, cores)) if on_ray else 1
    may_find_gpu = ray is not None and not ray.is_joined and placement.device == "auto"
    memory = _check_memory(config, "cuda" if may_find_gpu else device, processes, cards)
    keeps_layers = (placement.cpu_kernels, last_start.get("cpu_kernels")) == ("auto", "layers")
    return ResolvedPlacement(
        **asdict(replace(devices, warnings=warnings)),
        **placement.model_dump(include={"runtime", "learners", *TIMEOUTS}),
        cpu_kernels="layers" if keeps_layers else placement.cpu_kernels,
        cluster=cluster,
        actors=actors,
        learner_threads=threads,
        overlap=overlap,
        memory_bytes=memory,
    )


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


def _check_memory(config: Resolved, device: str, processes: int, cards: Sequence[Gpu]) -> int:
    """Return the bytes that the whole run needs in main memory."""
    have, need, replay = machine.memory_bytes(), working_bytes(config, processes), replay_size(config)
    if need > have:
        raise InputError(
            f"the run needs about {need / 1e9:.1f} GB, and this machine has {have / 1e9:.1f} GB; "
            "lower num_envs, rollout_steps or actors"
        )
    copies = config.placement.learners
    for room in [card.memory_bytes for card in cards] if device == "cuda" else [(have - need) // copies]:
        check_replay_fits(replay, room)
    return need if device == "cuda" else need + copies * replay.bytes
