"""Settling a placement on this machine, and refusing one that the machine cannot hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oppo_dist import gpus, machine
from oppo_dist.config.resolve import Resolved
from oppo_dist.devices import choose_devices, gpu_count, is_same_device
from oppo_dist.errors import InputError
from oppo_dist.gpus import Gpu
from oppo_dist.runtimes.found_ray import FoundRay, find_ray
from oppo_learners.rainbow.replay_size import bytes_per_transition

MAX_AUTO_THREADS = 16
PROCESS_BYTES = 500_000_000
"""About what a process holds once it has loaded torch and a network."""
EMULATOR_BYTES = 1_000_000
ROUND_COPIES = 5
"""How many copies of a round's frames the actors, the service and the learner may hold at once."""


@dataclass(frozen=True)
class Setup:
    """A placement with nothing left on `auto`, once its GPUs have been tried."""

    runtime: str
    cluster: bool
    """Whether the workers are on a Ray whose nodes may come and go, of which this machine says nothing."""
    actors: int
    learners: int
    device: str
    bonus_device: str
    precision: str
    learner_threads: int
    overlap: bool
    """Whether actors play the next round while the learner trains. It changes the time taken, never the result."""
    replay_bytes: int
    memory_bytes: int
    actor_timeout_seconds: float
    learner_timeout_seconds: float
    gpu: str | None = None
    """The names of the cards in use."""
    warnings: tuple[str, ...] = ()

    @property
    def uses_gpu(self) -> bool:
        return "cuda" in (self.device, self.bonus_device)

    @property
    def actors_use_bf16(self) -> bool:
        """Actors are on CPUs, and a GPU's bf16 says nothing of those."""
        return self.precision == "bf16" and self.device == "cpu"


def ray_of(config: Resolved) -> FoundRay | None:
    return find_ray(config.placement.address) if config.placement.runtime == "ray" else None


def settle_here(config: Resolved, last_start: Mapping[str, Any] | None = None) -> Setup:
    """For a command that starts no workers: if they would use this machine's GPU, this process tries it."""
    setup = settle(config, last_start)
    return settle(config, last_start, [gpus.try_gpu()]) if setup.uses_gpu and ray_of(config) is None else setup


def settle(config: Resolved, last_start: Mapping[str, Any] | None = None, cards: Sequence[Gpu] = ()) -> Setup:
    """A stored run's `last_start` gives the precision and the threads that stand in for `auto`.

    `cards` are those that the run's workers tried.
    """
    placement, experiment, cores, last_start = config.placement, config.experiment, machine.cores(), last_start or {}
    on_ray, learners, ray = placement.runtime == "ray", placement.learners, ray_of(config)
    devices = choose_devices(config, ray, cards, last_start)
    device, cluster = devices.learner, ray is not None and ray.cluster
    actors = _actors(config, cores, device, ray) if on_ray else 1
    may_fall_back = device == "cuda" and placement.device == "auto" and not cards
    _check_learners(config, device, None if cluster or may_fall_back else gpu_count(ray) if device == "cuda" else cores)
    is_light = experiment.network == "mlp"
    learner_threads = last_start.get("learner_threads") if is_same_device(device, last_start) else None

    # Threads that wait for each other crawl when one of them loses its core. So a CPU learner either has cores
    # of its own or, where it would be left with too few, takes turns with the actors on all of them.
    can_overlap = experiment.policy_lag > 0 and on_ray
    others = cores // 2 if cluster else actors + experiment.bonus.online
    own_cores = cores - others if cluster or (can_overlap and cores >= 4 * others) else cores
    automatic = 1 if is_light or device == "cuda" else min(max(own_cores // learners, 1), MAX_AUTO_THREADS)
    threads = placement.learner_threads or learner_threads or automatic
    if threads > cores and placement.learner_threads and threads != learner_threads and ray is None:
        raise InputError(f"learner_threads is {threads}, and this machine has {cores} cores; use {cores} or fewer")
    overlap = can_overlap and (cluster or threads == 1 or threads * learners + others <= cores)
    warnings = devices.warnings
    if threads > cores and device == "cpu":
        warnings += (f"learner_threads is {threads} on {cores} cores, which is slow; fewer would change the rounding",)

    processes = experiment.bonus.online + learners + 1 + (0 if cluster else min(actors, cores)) if on_ray else 1
    may_find_gpu = ray is not None and not ray.is_joined and placement.device == "auto"
    replay, memory = _check_memory(config, "cuda" if may_find_gpu else device, processes, cards)
    return Setup(
        placement.runtime,
        cluster,
        actors,
        learners,
        device,
        devices.bonus,
        devices.precision,
        threads,
        overlap,
        replay,
        memory,
        placement.actor_timeout_seconds,
        placement.learner_timeout_seconds,
        devices.gpu,
        warnings,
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
        holder = "this Ray" if ray else "this machine"
        raise InputError(
            f"{asked} actors need {asked} cores, and {holder} has {room}; use --actors {min(room, groups)}"
        )
    if asked > groups:
        raise InputError(
            f"{asked} actors are more than the {groups} groups (num_envs / group_size), so some would sit idle; "
            f"use --actors {groups}"
        )
    return asked


def _check_learners(config: Resolved, device: str, room: int | None) -> None:
    experiment, asked = config.experiment, config.placement.learners
    if room is not None and asked > room:
        unit = "GPUs" if device == "cuda" else "cores"
        raise InputError(f"{asked} learners need {asked} {unit}, and there are {room}; use --learners {room}")
    is_rainbow = experiment.algo == "rainbow"
    batch = experiment.rainbow.batch_size if is_rainbow else experiment.steps_per_round // experiment.ppo.minibatches
    if asked > batch:
        raise InputError(f"{asked} learners cannot share a batch of {batch}; use --learners {batch} or fewer")


def _check_memory(config: Resolved, device: str, processes: int, cards: Sequence[Gpu]) -> tuple[int, int]:
    """Return the bytes of the replay, and those of the whole run in main memory."""
    experiment, env, have = config.experiment, config.envs.info, machine.memory_bytes()
    rest = processes * PROCESS_BYTES + ROUND_COPIES * experiment.steps_per_round * env.frame_bytes
    rest += experiment.num_envs * EMULATOR_BYTES if env.kind == "atari" else 0
    if rest > have:
        raise InputError(
            f"the run needs about {rest / 1e9:.1f} GB, and this machine has {have / 1e9:.1f} GB; "
            "lower num_envs, rollout_steps or actors"
        )
    if experiment.algo != "rainbow":
        return 0, rest
    capacity, each = experiment.rainbow.replay_capacity, bytes_per_transition(env)
    if device == "cuda":
        for card in cards:
            check_replay_fits(capacity, each, card.memory_bytes)
        return capacity * each, rest
    copies = config.placement.learners
    check_replay_fits(capacity, each, (have - rest) // copies)
    return capacity * each, rest + copies * capacity * each


def check_replay_fits(capacity: int, bytes_each: int, memory_bytes: int) -> None:
    if capacity * bytes_each > (room := int(0.9 * memory_bytes)):
        fits = room // bytes_each
        raise InputError(
            f"a replay of {capacity:,} transitions needs {capacity * bytes_each / 1e9:.1f} GB, and the learner has "
            f"{room / 1e9:.1f} GB for it; rainbow.replay_capacity={fits - fits % 1000 or fits} would fit"
        )
