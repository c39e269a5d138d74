"""The summary of an evaluation's scores, with a confidence interval for their mean."""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev
from typing import Any

from scipy.special import stdtrit

from oppo_actors.rollout.evaluation import PlayedEpisode
from oppo_dist.config.held_out import HeldOutTask
from oppo_dist.config.keys import nest
from oppo_dist.config.task import Task, task_of
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.store.checkpoints import weights_sha256

FORMAT = 1
CONFIDENCE = 0.95
_NO_PLACES = {"rooms": None}
"""A record always has these keys. They stay null on a task that does not measure them."""


def mean_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Return Student's t interval for the mean, or None for a single episode."""
    if len(scores) < 2:
        return None
    t_quantile = float(stdtrit(len(scores) - 1, (1 + CONFIDENCE) / 2))
    half_width = t_quantile * stdev(scores) / math.sqrt(len(scores))
    return fmean(scores) - half_width, fmean(scores) + half_width


def evaluation_record(
    agent: StoredAgent, held_out: HeldOutTask | None, episodes: Sequence[PlayedEpisode], seed: int
) -> dict[str, Any]:
    """Return the results of an evaluation on `held_out`, or else on the run's own task, as `eval --json` has them."""
    scores = [episode.score for episode in episodes]
    training_task = task_of(agent.run.settings)
    task = held_out.task if held_out else training_task
    return {
        **record_head(agent, task),
        "training_task": training_task.description,
        "held_out": held_out.describe() if held_out else None,
        "frames": agent.frames,
        "search_frames": agent.run.last_summary.get("search_frames"),
        "weights_sha256": weights_sha256(agent.weights),
        "seed": seed,
        "mean": fmean(scores),
        "interval": mean_interval(scores),
        "confidence": CONFIDENCE,
        "std": stdev(scores) if len(scores) > 1 else None,
        "median": median(scores),
        "min": min(scores),
        "max": max(scores),
        **_NO_PLACES,
        **_distinct_places(episodes),
        "episodes": [_episode_record(episode) for episode in episodes],
    }


def _episode_record(episode: PlayedEpisode) -> dict[str, Any]:
    record = {name: getattr(episode, name) for name in ("env", "score", "length", "truncated", "wrapped")}
    return record | _NO_PLACES | episode.place_counts()


def _distinct_places(episodes: Sequence[PlayedEpisode]) -> dict[str, int]:
    """Count the places of each kind that any of the episodes reached."""
    return {name: len(set().union(*(episode.places[name] for episode in episodes))) for name in episodes[0].places}


def record_head(agent: StoredAgent, task: Task) -> dict[str, Any]:
    """Return the keys with which every record of `eval --json` begins: which run played which task."""
    return {
        "format": FORMAT,
        "run": str(agent.run.folder),
        "env": task.settings["env"],
        "atari": nest(task.settings).get("atari"),
        "task": task.description,
    }
