"""`eval_every` has the driver play whole episodes between two rounds. Training shares nothing with them."""

from statistics import fmean
from typing import Any

from oppo_actors.arrays import Arrays, under
from oppo_actors.determinism import load_module
from oppo_actors.devices import CPU, PLAIN_CPU
from oppo_actors.rollout.evaluation import play_episodes
from oppo_dist.config.resolve import Resolved
from oppo_dist.user_code import exit_is_failure
from oppo_learners.building import build_policy

SEED = 0
"""Every evaluation of every run starts from the same states, which are those of `oppo-dist eval` by default."""


def evaluate(config: Resolved, weights: Arrays) -> list[dict[str, Any]]:
    """Return a row of the evaluation table for each episode, without its `frames`."""
    placement, envs = config.placement, config.envs
    with exit_is_failure():
        hardware = PLAIN_CPU if placement.cpu_kernels == "off" else CPU
        policy = build_policy(config.experiment, envs.info, hardware, config.sources)
        load_module(policy.network, under("network", weights))
        policy.is_greedy = placement.eval_greedy
        played = play_episodes(policy, envs, config.experiment.num_envs, placement.eval_episodes, SEED)
    return [
        {"episode": number, "score": each.score, "length": each.length, "truncated": each.truncated}
        | {"rooms": len(each.room_ids) if envs.info.has_rooms else None, "greedy": placement.eval_greedy}
        for number, each in enumerate(played)
    ]


def evaluation_metrics(rows: list[dict[str, Any]]) -> dict[str, float]:
    return {f"eval_{name}": fmean(row[name] for row in rows) for name in ("score", "length") if rows}
