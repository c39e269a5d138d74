"""The cores, the share of a GPU and the memory that a study reserves for each of its runs."""

import math
from dataclasses import dataclass

from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import many
from oppo_dist.resources.estimates import USABLE_SHARE, gpu_bytes, process_count, replay_size, working_bytes

_SHARES_PER_GPU = 10_000  # Ray counts resources in ten-thousandths.


@dataclass(frozen=True)
class GpuNodes:
    """What the smallest of the nodes with a usable GPU offers. The defaults stand for nodes that were not asked."""

    card_bytes: int = 16_000_000_000
    is_exclusive: bool = False
    """Whether a card admits only one process at a time."""
    cores: int = 4
    """The node's cores, divided by its GPUs."""
    are_cores_listed: bool = True
    """Whether the node declares its cores to Ray. Those of `cluster/` do not, to keep env actors off them."""
    most_runs: float = math.inf
    """The most runs that the study can have going on each GPU."""


@dataclass(frozen=True)
class RunNeeds:
    """What one run takes of a Ray while it trains."""

    cpus: int
    gpus: float
    memory_bytes: int
    own_actors: bool  # Whether the run starts Ray actors, which reserve for themselves. Otherwise it is one task.
    inner_actors: int = 0  # How many env actors such a task may start, within what it has reserved.

    def __str__(self) -> str:
        parts = [many(self.cpus, "core")]
        if self.gpus >= 1:
            parts.append(f"{self.gpus:g} GPU")
        elif self.gpus:
            parts.append(f"1/{int(1 / self.gpus)} GPU")
        parts.append(f"{self.memory_bytes / 1e9:.1f} GB")
        return ", ".join(parts)


def needs_of(
    run: Resolved,
    has_gpus: bool,
    runs_per_gpu: int | None = None,
    nodes: GpuNodes | None = None,
    *,
    may_add_actors: bool = False,
) -> RunNeeds:
    """Return what to reserve for a run.

    Unless `runs_per_gpu` is given, as many runs share a GPU as its memory and its cores hold. With `may_add_actors`,
    an inline run on a GPU gets env actors on the cores that its share of the node has to spare.
    """
    nodes = nodes or GpuNodes()
    placement = run.placement
    # A small network is quicker on a CPU. The device changes the rounding, so it must not follow actors or runtime.
    gains_from_gpu = run.envs.info.modality == "images" or placement.bonus_device == "cuda"
    takes_a_gpu = has_gpus and gains_from_gpu and not run.algorithm.is_search
    learns_on_gpu = placement.device == "cuda" or (placement.device == "auto" and takes_a_gpu)
    if placement.runtime == "ray":
        return _needs_with_own_actors(run, nodes, learns_on_gpu)
    if learns_on_gpu or placement.bonus_device == "cuda":
        sharing = runs_per_gpu or _runs_that_fit_a_gpu(run, nodes, learns_on_gpu)
        return _needs_on_shared_gpu(run, nodes, learns_on_gpu, sharing, may_add_actors=may_add_actors)
    return RunNeeds(_threads(run), 0, _memory_bytes(run, 1, learns_on_gpu), own_actors=False)


def _needs_with_own_actors(run: Resolved, nodes: GpuNodes, learns_on_gpu: bool) -> RunNeeds:
    actors = run.placement.actors or 1
    learners = run.placement.learners
    cpus = actors
    if nodes.are_cores_listed or not learns_on_gpu:
        cpus += learners * _threads(run) + run.experiment.bonus.online
    memory = _memory_bytes(run, process_count(run, actors), learns_on_gpu)
    return RunNeeds(cpus, learners if learns_on_gpu else 0, memory, own_actors=True)


def _runs_that_fit_a_gpu(run: Resolved, nodes: GpuNodes, learns_on_gpu: bool) -> int:
    if nodes.is_exclusive:
        return 1
    by_memory = int(USABLE_SHARE * nodes.card_bytes) // gpu_bytes(run, has_learner=learns_on_gpu)
    by_cores = nodes.cores // _threads(run)
    return max(int(min(by_memory, by_cores, nodes.most_runs)), 1)


def _needs_on_shared_gpu(
    run: Resolved, nodes: GpuNodes, learns_on_gpu: bool, sharing: int, *, may_add_actors: bool
) -> RunNeeds:
    """Return the needs of a run that is one task, and one of `sharing` runs on its GPU."""
    gpu_share = _SHARES_PER_GPU // sharing / _SHARES_PER_GPU  # Rounded down, so that all the shares fit.
    cores_each = nodes.cores // sharing
    actors = 0
    if may_add_actors and learns_on_gpu and not nodes.is_exclusive:
        actors = _worthwhile_actors(run, cores_each)
    cores = cores_each if actors else _threads(run)
    processes = process_count(run, actors) if actors else 1
    memory = _memory_bytes(run, processes, learns_on_gpu)
    return RunNeeds(cores if nodes.are_cores_listed else 0, gpu_share, memory, own_actors=False, inner_actors=actors)


def _worthwhile_actors(run: Resolved, cores: int) -> int:
    """Return how many env actors to start on these cores, or 0 if the run would be no faster than in one process."""
    experiment = run.experiment
    if experiment.policy_lag > 0:  # Acting overlaps learning, so even one actor helps, but it needs a core of its own.
        free_cores = cores - _threads(run) - experiment.bonus.online
        return max(min(experiment.num_groups, free_cores), 0)
    actors = min(experiment.num_groups, cores)
    return actors if actors >= 2 else 0


def _threads(run: Resolved) -> int:
    return run.placement.learner_threads or 1


def _memory_bytes(run: Resolved, processes: int, learns_on_gpu: bool) -> int:
    """Return the run's main memory. On a CPU that includes as much of the replay as the run's budget can fill."""
    if learns_on_gpu:
        return working_bytes(run, processes, "cuda", _threads(run))
    replay = replay_size(run)
    steps = run.frames // run.envs.info.frames_per_step
    return working_bytes(run, processes, "cpu", _threads(run)) + min(replay.bytes, steps * replay.bytes_each)
