"""Every estimate of the memory and the disk that a run needs. The learner and the environment give their own parts."""

from torch import nn

from oppo_actors.bonuses.building import build_bonus
from oppo_actors.devices import PLAIN_CPU
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import InputError
from oppo_learners.algorithm import ReplaySize
from oppo_learners.building import build_policy

PROCESS_BYTES = 500_000_000  # About what a process holds once it has loaded torch and a network.
ROUND_COPIES = 5  # Copies of a round's frames that the actors, the service and the learner may hold at once.
USABLE_SHARE = 0.9  # Of a card's or a machine's memory.
GPU_BYTES_BESIDE_REPLAY = 2_500_000_000  # A process's CUDA context, its networks and a minibatch's activations.
BONUS_GPU_SHARE = 0.25  # Reserved by a bonus actor whose learners are on CPUs. Otherwise it shares a learner's GPU.
STORED_BYTES_PER_IMAGE = 400  # A compressed frame takes 40 to 250 bytes in most games, and more in those that scroll.
GROUP_BYTES_PER_ENV = 20_000
TABLE_BYTES_PER_ROUND = 1_500  # With TensorBoard's copy.


def working_bytes(config: Resolved, processes: int) -> int:
    """Return the main memory that a run of so many processes needs, apart from its replay."""
    experiment, envs = config.experiment, config.envs
    rounds = ROUND_COPIES * experiment.steps_per_round * envs.info.frame_bytes
    return processes * PROCESS_BYTES + rounds + experiment.num_envs * envs.bytes_per_env


def replay_size(config: Resolved) -> ReplaySize:
    return config.algorithm.replay_size(config.experiment, config.envs.info)


def check_replay_fits(replay: ReplaySize, memory_bytes: int) -> None:
    if replay.bytes > (room := int(USABLE_SHARE * memory_bytes)):
        fits = room // replay.bytes_each
        raise InputError(
            f"a replay of {replay.capacity:,} transitions needs {replay.bytes / 1e9:.1f} GB, and the learner has "
            f"{room / 1e9:.1f} GB for it; {replay.setting}={fits - fits % 1000 or fits} would fit"
        )


def disk_bytes(config: Resolved, rounds: int) -> int:
    """Return a run folder's largest size. A bonus's own growth, such as CTS's nodes or CFN's replay, is left out."""
    experiment, placement, env = config.experiment, config.placement, config.envs.info
    capacity = replay_size(config).capacity
    network = _fp32_bytes(build_policy(experiment, env, PLAIN_CPU, config.sources).network)
    bonus = _fp32_bytes(build_bonus(experiment, config.bonus_source, env, PLAIN_CPU)) if experiment.bonus.is_on else 0
    copies = experiment.policy_lag + 3  # The versions, and Adam's two moments.
    checkpoint = copies * (network + bonus) + GROUP_BYTES_PER_ENV * experiment.num_envs
    checkpoint += config.algorithm.extra_networks * network + 4 * capacity  # A priority for each transition.
    between = placement.keep_checkpoints * placement.checkpoint_every // env.frames_per_step
    held = min(capacity + between, rounds * experiment.steps_per_round) if capacity else 0
    replay = held * (STORED_BYTES_PER_IMAGE if env.modality == "images" else min(env.frame_bytes, 100))
    tables = rounds * (TABLE_BYTES_PER_ROUND + experiment.steps_per_round * config.envs.table_bytes_per_step)
    kept = len(placement.keep_at) * (network + bonus)
    return int((placement.keep_checkpoints + 1) * checkpoint + replay + tables + kept)


def _fp32_bytes(module: nn.Module) -> int:
    return sum(4 * each.numel() for each in module.parameters())
