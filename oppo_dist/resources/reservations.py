"""What a run of a study reserves."""

import math
from dataclasses import dataclass

from oppo_dist.config.resolve import Resolved
from oppo_dist.resources.estimates import USABLE_SHARE, gpu_bytes, process_count, replay_size, working_bytes


@dataclass(frozen=True)
class GpuNodes:
    """This is what the poorest node with a usable GPU offers. The defaults are for nodes that were not asked."""

    card_bytes: int = 16_000_000_000
    is_exclusive: bool = False
    cores: int = 4  # Beside each GPU.
    are_cores_listed: bool = True
    """The nodes of `cluster/` declare no cores to Ray, to keep env actors off."""
    most_runs: float = math.inf  # The study has so many runs at a time for each GPU.


@dataclass(frozen=True)
class RunNeeds:
    cpus: int
    gpus: float
    memory_bytes: int
    own_actors: bool  # Whether the run starts Ray actors, which reserve for themselves. Otherwise it is one task.
    inner_actors: int = 0  # Such a task may start so many env actors, within what it has reserved.

    def __str__(self) -> str:
        gpus = "" if not self.gpus else f", {self.gpus:g} GPU" if self.gpus >= 1 else f", 1/{int(1 / self.gpus)} GPU"
        return f"{self.cpus} core{'s' * (self.cpus != 1)}{gpus}, {self.memory_bytes / 1e9:.1f} GB"


def needs_of(
    run: Resolved,
    has_gpus: bool,
    runs_per_gpu: int | None = None,
    nodes: GpuNodes | None = None,
    *,
    may_add_actors: bool = False,
) -> RunNeeds:
    """As many runs share a GPU as its memory and its cores hold. With `may_add_actors`, spare cores become actors."""
    nodes = nodes or GpuNodes()
    experiment, placement, env = run.experiment, run.placement, run.envs.info
    # A small network is quicker on a CPU. The device changes the rounding, so it must not follow actors or runtime.
    gains = env.modality == "images" or placement.bonus_device == "cuda"
    learns_on_gpu = placement.device == "cuda" or (placement.device == "auto" and has_gpus and gains)
    replay = replay_size(run)
    filled = 0 if learns_on_gpu else min(replay.bytes, run.frames // env.frames_per_step * replay.bytes_each)
    threads = placement.learner_threads or 1

    def memory(processes: int) -> int:
        return working_bytes(run, processes, "cuda" if learns_on_gpu else "cpu", threads) + filled

    if placement.runtime == "ray":
        actors, online = placement.actors or 1, experiment.bonus.online
        stages = 0 if learns_on_gpu and not nodes.are_cores_listed else online + placement.learners * threads
        return RunNeeds(actors + stages, placement.learners * learns_on_gpu, memory(process_count(run, actors)), True)
    if not (learns_on_gpu or placement.bonus_device == "cuda"):
        return RunNeeds(threads, 0, memory(1), False)

    by_memory = int(USABLE_SHARE * nodes.card_bytes) // gpu_bytes(run, has_learner=learns_on_gpu)
    fitting = 1 if nodes.is_exclusive else int(min(by_memory, nodes.cores // threads, nodes.most_runs))
    sharing = runs_per_gpu or max(fitting, 1)
    spare = nodes.cores // sharing if may_add_actors and learns_on_gpu and not nodes.is_exclusive else 0
    overlaps, online = experiment.policy_lag > 0, experiment.bonus.online
    actors = min(experiment.num_groups, spare - overlaps * (threads + online))
    share = 10_000 // sharing / 10_000  # Ray counts in ten-thousandths, and a whole number of shares must fit.
    if actors < 2 - overlaps:
        return RunNeeds(threads * nodes.are_cores_listed, share, memory(1), False)
    return RunNeeds(spare * nodes.are_cores_listed, share, memory(process_count(run, actors)), False, actors)
