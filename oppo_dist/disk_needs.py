"""An estimate of a run folder's largest size."""

import torch

from oppo_actors.bonuses.catalogue import build_bonus
from oppo_dist.plan import Plan
from oppo_learners.agents import build_policy

STORED_BYTES_PER_IMAGE = 400
"""A compressed frame takes 40 to 250 bytes in most games, and more in those that scroll."""
GROUP_BYTES_PER_ENV = 20_000
TABLE_BYTES_PER_ROUND = 1_500  # With TensorBoard's copy.
TABLE_BYTES_PER_STEP = {"atari": 0.05, "tile": 1.0, "gymnasium": 0.5}


def disk_needs(plan: Plan) -> int:
    """In bytes. An online bonus's own growth, such as CTS's few MB of nodes, is left out."""
    config, experiment, env = plan.config, plan.config.experiment, plan.config.envs.info
    network = sum(4 * each.numel() for each in build_policy(experiment, env).network.parameters())
    bonus = 0
    if experiment.bonus.name not in ("none", "count", "cts"):
        built = build_bonus(experiment, config.bonus_source, env, torch.device("cpu"))
        bonus = sum(4 * each.numel() for each in built.parameters())
    copies = experiment.policy_lag + 3  # The versions, and Adam's two moments.
    checkpoint = copies * (network + bonus) + GROUP_BYTES_PER_ENV * experiment.num_envs
    replay = 0
    if experiment.algo == "rainbow":
        checkpoint += network + 4 * experiment.rainbow.replay_capacity
        between = config.placement.keep_checkpoints * config.placement.checkpoint_every // env.frames_per_step
        held = min(experiment.rainbow.replay_capacity + between, plan.rounds * experiment.steps_per_round)
        replay = held * (STORED_BYTES_PER_IMAGE if env.has_images else min(env.frame_bytes, 100))
    tables = plan.rounds * (TABLE_BYTES_PER_ROUND + experiment.steps_per_round * TABLE_BYTES_PER_STEP[env.kind])
    kept = len(config.placement.keep_at) * (network + bonus)
    return int((config.placement.keep_checkpoints + 1) * checkpoint + replay + tables + kept)
