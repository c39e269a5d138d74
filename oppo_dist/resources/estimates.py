"""Every estimate of the memory and the disk that a run needs. The learner and the environment give their own parts."""

import math
from typing import NamedTuple

import torch

from oppo_actors.bonuses.building import bonus_class, own_settings
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError
from oppo_dist.resources import machine
from oppo_dist.resources.archives import archive_bytes, search_memory_bytes
from oppo_dist.resources.model_sizes import ModelSize, bonus_size, network_size
from oppo_dist.user_code import exit_is_failure
from oppo_learners.go_explore.archive import REWRITE_FACTOR
from oppo_learners.optim.batching import chunk_size
from oppo_learners.replay.sizes import ReplaySize

PROCESS_BYTES = 500_000_000  # About what a process holds once it has loaded torch.
ROUND_COPIES = 5  # Copies of a round's frames that the actors, the service and the learner may hold at once.
TRAINED_COPIES = 4  # A trained weight, its gradient and Adam's two moments.
SAVED_COPIES = 3  # Copies of a learner's state that a checkpoint makes on its way to the folder.
USED_MEMORY_COPIES = 5  # Copies of the used part of an episodic memory, in groups' end states and in checkpoints.
USUALLY_USED = 0.1  # The share in use of an episodic memory that starts as zeros, such as a ring for long episodes.
BONUS_BYTES_PER_NUMBER = 24  # A bonus that whitens a batch of frames makes a few copies of it in float64.
USABLE_SHARE = 0.9  # The share of a card's or a machine's memory that runs may fill.
GPU_PROCESS_BYTES = 2_200_000_000  # A CUDA context, the libraries' workspaces and the allocator's spare blocks.
BONUS_GPU_SHARE = 0.25  # Reserved by a bonus actor whose learners are on CPUs. Otherwise it shares a learner's GPU.
STORED_BYTES_PER_IMAGE = 400  # A compressed frame takes 40 to 250 bytes in most games, and more in those that scroll.
MAX_STORED_BYTES_PER_VECTOR = 100  # The same for an observation that is no image.
GROUP_BYTES_PER_ENV = 20_000  # An environment's state in a checkpoint.
TABLE_BYTES_PER_ROUND = 1_500  # A row of the metrics table, and TensorBoard's copy of it.
PRIORITY_BYTES = 4  # A checkpoint holds a priority for each of the replay's transitions.


class Need(NamedTuple):
    """One part of a run's memory."""

    bytes: int
    what: str  # Its name in a message.
    settings: tuple[str, ...]  # What the user can lower to make it smaller.
    is_ceiling: bool = False  # Whether `bytes` is an upper limit, which the run may well stay far below.


def process_count(config: Resolved, actors: int) -> int:
    """Count a run's processes on Ray: the driver, the learners, the env actors, a bonus actor and an evaluator."""
    bonus_actors = 1 if config.experiment.bonus.online else 0
    evaluators = 0 if config.placement.eval_every is None else 1
    return 1 + config.placement.learners + actors + bonus_actors + evaluators


def working_needs(
    config: Resolved, processes: int, *, device: str = "cpu", threads: int = 1, hosts_envs: bool = True
) -> list[Need]:
    """Return the parts of the main memory that a run with this many processes needs, apart from the learner's replay.

    `device` and `threads` are a learner's. Without `hosts_envs`, the env actors are on other machines.
    """
    experiment = config.experiment
    network = network_size(config)
    bonus = bonus_size(config)
    bonus_keys = _bonus_sizing_keys(config)
    cpu_learners = config.placement.learners if device == "cpu" else 0

    def all_copies(model: ModelSize) -> int:
        in_training = TRAINED_COPIES * model.trained + model.fixed
        in_checkpoint = in_training - model.trained  # All but the gradients.
        return processes * model.weights + cpu_learners * in_training + SAVED_COPIES * in_checkpoint

    round_bytes = ROUND_COPIES * _round_bytes(config)
    batch_bytes = cpu_learners * _activation_bytes(config, "cpu", threads)
    growth_bytes = (cpu_learners + SAVED_COPIES) * bonus.growth
    episodic_per_env = USED_MEMORY_COPIES * max(bonus.used_per_env, int(USUALLY_USED * bonus.per_env))
    if hosts_envs:
        episodic_per_env += bonus.per_env
    return [
        Need(processes * PROCESS_BYTES, "the processes", ("actors",)),
        Need(experiment.num_envs * config.envs.bytes_per_env, "the environments", ("num_envs",)),
        Need(round_bytes + batch_bytes, "a round and its batches", ("num_envs", "rollout_steps")),
        Need(all_copies(network), "the network", ("the network's size",)),
        Need(search_memory_bytes(config), "the archive", ("frames",), is_ceiling=True),
        Need(all_copies(bonus), "the bonus", bonus_keys),
        Need(growth_bytes, "what the bonus grows to", bonus_keys, is_ceiling=True),
        Need(experiment.num_envs * episodic_per_env, "the bonus's memory of each episode", ("num_envs", *bonus_keys)),
    ]


def working_bytes(config: Resolved, processes: int, device: str = "cpu", threads: int = 1) -> int:
    return sum(need.bytes for need in working_needs(config, processes, device=device, threads=threads))


def gpu_bytes(config: Resolved, *, has_learner: bool = True) -> int:
    """Return what a run takes of a card, with its replay. Without `has_learner`, only its bonus is there."""
    total = GPU_PROCESS_BYTES + _learner_bytes(bonus_size(config))
    if has_learner:
        total += _learner_bytes(network_size(config)) + _activation_bytes(config, "cuda") + _round_bytes(config)
        total += replay_size(config).bytes
    return total


def bonus_need_on_gpu(config: Resolved) -> Need:
    return Need(_learner_bytes(bonus_size(config)), "the bonus", _bonus_sizing_keys(config))


def replay_size(config: Resolved) -> ReplaySize:
    with exit_is_failure(), as_input_error():  # Finding it may take a call of a user's constructor.
        return config.algorithm.replay_size(config.experiment, config.envs.info)


def check_fits(needs: list[Need], memory_bytes: int, user: str = "the run", holder: str = "this machine") -> int:
    """Return the sum of the needs. If that is more than `memory_bytes`, refuse it and name the largest."""
    total = sum(need.bytes for need in needs)
    if total > memory_bytes:
        largest = max(needs)
        raise InputError(
            f"{user} needs about {total / 1e9:,.1f} GB, of which {largest.bytes / 1e9:,.1f} for {largest.what}, and "
            f"{holder} has {memory_bytes / 1e9:,.1f} GB; lower {' or '.join(largest.settings)}"
        )
    return total


def check_can_build(config: Resolved) -> None:
    """Refuse a network or a bonus of which this machine cannot hold even one copy."""
    bonus = bonus_size(config)
    needs = [
        Need(network_size(config).weights, "the network", ("the network's size",)),
        Need(bonus.weights + bonus.per_env, "the bonus", _bonus_sizing_keys(config)),
    ]
    check_fits(needs, machine.memory_bytes())


def check_replay_fits(replay: ReplaySize, memory_bytes: int) -> None:
    """Refuse a replay that is too large for `memory_bytes`, and suggest a capacity that fits."""
    usable = int(USABLE_SHARE * memory_bytes)
    if replay.bytes > usable:
        capacity = usable // replay.bytes_each
        if capacity >= 1000:
            capacity -= capacity % 1000
        raise InputError(
            f"a replay of {replay.capacity:,} transitions needs {replay.bytes / 1e9:.1f} GB, and the learner has "
            f"{usable / 1e9:.1f} GB for it; {replay.setting}={capacity} would fit"
        )


def disk_bytes(config: Resolved, rounds: int) -> int:
    """Return a run folder's largest size. Growth that a bonus does not declare, such as CTS's nodes, is left out."""
    placement = config.placement
    checkpoints = placement.keep_checkpoints + 1  # The oldest is deleted only after a new one has been written.
    table_bytes_per_round = TABLE_BYTES_PER_ROUND + config.experiment.steps_per_round * config.envs.table_bytes_per_step
    kept_weights = len(placement.keep_at) * (network_size(config).weights + bonus_size(config).weights)
    replay = _stored_replay_bytes(config, rounds) + (REWRITE_FACTOR + 1) * archive_bytes(config)
    return int(checkpoints * _checkpoint_bytes(config) + replay + rounds * table_bytes_per_round + kept_weights)


def _checkpoint_bytes(config: Resolved) -> int:
    """Return the size of one checkpoint, without the replay's rounds, which checkpoints share."""
    experiment = config.experiment
    network = network_size(config)
    bonus = bonus_size(config)
    copies = experiment.policy_lag + 3  # The `policy_lag` + 1 versions of the weights, and Adam's two moments.
    models = copies * (network.weights + bonus.weights) + config.algorithm.extra_networks * network.weights
    envs = GROUP_BYTES_PER_ENV * experiment.num_envs
    return models + bonus.growth + envs + PRIORITY_BYTES * replay_size(config).capacity


def _stored_replay_bytes(config: Resolved, rounds: int) -> int:
    """Return the size of the replay's compressed rounds, those that only the older checkpoints need included."""
    capacity = replay_size(config).capacity
    if not capacity:
        return 0
    env = config.envs.info
    older_steps = config.placement.keep_checkpoints * config.placement.checkpoint_every // env.frames_per_step
    steps = min(capacity + older_steps, rounds * config.experiment.steps_per_round)
    if env.modality == "images":
        return steps * STORED_BYTES_PER_IMAGE
    return steps * min(env.frame_bytes, MAX_STORED_BYTES_PER_VECTOR)


def _learner_bytes(model: ModelSize) -> int:
    """Return what a model takes in the learner that trains it."""
    return TRAINED_COPIES * model.trained + model.fixed + model.growth


def _activation_bytes(config: Resolved, device: str, threads: int = 1) -> int:
    """Return what one learner's largest forward and backward pass holds. The network and the bonus train in turn."""
    experiment = config.experiment
    env = config.envs.info
    chunk = chunk_size(torch.device(device), images=env.modality == "images")
    network_rows = min(config.algorithm.batch_size(experiment) // config.placement.learners, threads * chunk)
    bonus_rows = min(experiment.steps_per_round, chunk) if experiment.bonus.on_actors else 0
    bonus_bytes_per_row = BONUS_BYTES_PER_NUMBER * math.prod(env.frame_shape)
    return max(network_rows * network_size(config).per_row, bonus_rows * bonus_bytes_per_row)


def _bonus_sizing_keys(config: Resolved) -> tuple[str, ...]:
    """Name the setting that makes the bonus smaller: its largest whole number, which is likely its capacity."""
    bonus = config.experiment.bonus
    if not bonus.is_on:
        return ()
    keys = [f"bonus.{name}" for name in own_settings(bonus_class(bonus.name, config.bonus_source)).model_fields]
    whole_numbers = [(config.settings[key], key) for key in keys if type(config.settings.get(key)) is int]
    if not whole_numbers:
        return ("the bonus's size",)
    _, largest_key = max(whole_numbers)
    return (largest_key,)


def _round_bytes(config: Resolved) -> int:
    """Return the size of a round's frames, and of the action masks at both ends of each step."""
    if config.algorithm.is_search:  # Its actors send only what they find.
        return 0
    env = config.envs.info
    return config.experiment.steps_per_round * (env.frame_bytes + 2 * env.mask_size)
