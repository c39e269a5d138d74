"""What a run of a study reserves."""

from dataclasses import dataclass

import torch

from oppo_dist import machine
from oppo_dist.config.resolve import Resolved
from oppo_dist.setup import EMULATOR_BYTES, PROCESS_BYTES, ROUND_COPIES
from oppo_learners.rainbow.replay_size import bytes_per_transition

MAX_RUNS_PER_GPU = 4
GPU_BYTES_BESIDE_REPLAY = 2_500_000_000
"""An allowance for a process's CUDA context, its networks and a minibatch's activations."""
SMALL_GPU_BYTES = 16_000_000_000
"""Assumed of a cluster's cards when this machine has none to look at."""


@dataclass(frozen=True)
class RunNeeds:
    cpus: int
    gpus: float
    memory_bytes: int
    own_actors: bool
    """The run starts Ray actors, which reserve for themselves. Otherwise it is one process."""

    def __str__(self) -> str:
        gpus = "" if not self.gpus else f", {self.gpus:g} GPU" if self.gpus >= 1 else f", 1/{int(1 / self.gpus)} GPU"
        return f"{self.cpus} core{'s' * (self.cpus != 1)}{gpus}, {self.memory_bytes / 1e9:.1f} GB"


def needs_of(run: Resolved, has_gpus: bool, runs_per_gpu: int | None = None) -> RunNeeds:
    experiment, placement, env = run.experiment, run.placement, run.envs.info
    # A small network is quicker on the core that steps its environments. A run with actors settles `auto` itself.
    gains = experiment.network != "mlp" or placement.runtime == "ray"
    learns_on_gpu = placement.device == "cuda" or (placement.device == "auto" and has_gpus and gains)
    replay = experiment.rainbow.replay_capacity * bytes_per_transition(env) if experiment.algo == "rainbow" else 0
    filled = min(replay, run.frames // env.frames_per_step * bytes_per_transition(env))
    memory = ROUND_COPIES * experiment.steps_per_round * env.frame_bytes + (0 if learns_on_gpu else filled)
    memory += experiment.num_envs * EMULATOR_BYTES if env.kind == "atari" else 0
    threads = placement.learner_threads or 1

    if placement.runtime == "ray":
        workers = (placement.actors or 1) + experiment.bonus.online
        memory += (workers + placement.learners + 1) * PROCESS_BYTES
        return RunNeeds(workers + placement.learners * threads, placement.learners * learns_on_gpu, memory, True)
    share = 0.0
    if learns_on_gpu or placement.bonus_device == "cuda":
        # Ray counts in ten-thousandths, so a share is rounded down for a whole number of them to fit.
        share = 10_000 // (runs_per_gpu or _runs_per_gpu(replay if learns_on_gpu else 0)) / 10_000
    return RunNeeds(threads, share, memory + PROCESS_BYTES, False)


def _runs_per_gpu(replay_bytes: int) -> int:
    card = machine.memory_bytes("cuda") if torch.cuda.is_available() else SMALL_GPU_BYTES
    return max(1, min(int(0.9 * card) // (replay_bytes + GPU_BYTES_BESIDE_REPLAY), MAX_RUNS_PER_GPU))
