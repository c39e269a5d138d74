"""What a run of a study reserves."""

from dataclasses import dataclass

from oppo_dist.config.resolve import Resolved
from oppo_dist.resources.estimates import GPU_BYTES_BESIDE_REPLAY, USABLE_SHARE, replay_size, working_bytes

MAX_RUNS_PER_GPU = 4


@dataclass(frozen=True)
class GpuNodes:
    """This is what the poorest node with a usable GPU offers. The defaults are for nodes that were not asked."""

    card_bytes: int = 16_000_000_000
    is_exclusive: bool = False
    unlisted_cores: int | None = None
    """The cores beside each GPU, if the nodes declare none to Ray, as those of `cluster/` do to keep env actors off."""


@dataclass(frozen=True)
class RunNeeds:
    cpus: int
    gpus: float
    memory_bytes: int
    own_actors: bool  # Whether the run starts Ray actors, which reserve for themselves. Otherwise it is one process.

    def __str__(self) -> str:
        gpus = "" if not self.gpus else f", {self.gpus:g} GPU" if self.gpus >= 1 else f", 1/{int(1 / self.gpus)} GPU"
        return f"{self.cpus} core{'s' * (self.cpus != 1)}{gpus}, {self.memory_bytes / 1e9:.1f} GB"


def needs_of(run: Resolved, has_gpus: bool, runs_per_gpu: int | None = None, nodes: GpuNodes | None = None) -> RunNeeds:
    nodes = nodes or GpuNodes()
    experiment, placement, env = run.experiment, run.placement, run.envs.info
    # A small network is quicker on the core that steps its environments. A run with actors resolves `auto` itself.
    gains = env.modality == "images" or placement.runtime == "ray"
    learns_on_gpu = placement.device == "cuda" or (placement.device == "auto" and has_gpus and gains)
    replay = replay_size(run)
    filled = 0 if learns_on_gpu else min(replay.bytes, run.frames // env.frames_per_step * replay.bytes_each)
    threads = placement.learner_threads or 1

    if placement.runtime == "ray":
        actors, online = placement.actors or 1, experiment.bonus.online
        memory = working_bytes(run, actors + online + placement.learners + 1) + filled
        stages = 0 if learns_on_gpu and nodes.unlisted_cores else online + placement.learners * threads
        return RunNeeds(actors + stages, placement.learners * learns_on_gpu, memory, True)
    if not (learns_on_gpu or placement.bonus_device == "cuda"):
        return RunNeeds(threads, 0, working_bytes(run, 1) + filled, False)
    # Ray counts in ten-thousandths, so a share is rounded down for a whole number of them to fit.
    share = 10_000 // (runs_per_gpu or _runs_per_gpu(nodes, replay.bytes if learns_on_gpu else 0, threads)) / 10_000
    return RunNeeds(0 if nodes.unlisted_cores else threads, share, working_bytes(run, 1) + filled, False)


def _runs_per_gpu(nodes: GpuNodes, replay_bytes: int, threads: int) -> int:
    by_memory = int(USABLE_SHARE * nodes.card_bytes) // (replay_bytes + GPU_BYTES_BESIDE_REPLAY)
    by_cores = nodes.unlisted_cores // threads if nodes.unlisted_cores else MAX_RUNS_PER_GPU
    return 1 if nodes.is_exclusive else max(1, min(by_memory, by_cores, MAX_RUNS_PER_GPU))
