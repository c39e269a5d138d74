"""The scores of an evaluation's episodes are summarised here, with a confidence interval for their mean."""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev
from typing import Any

from scipy.special import stdtrit

from oppo_actors.rollout.evaluation import PlayedEpisode
from oppo_dist.config.keys import nest
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.store.checkpoints import weights_sha256

FORMAT = 1
CONFIDENCE = 0.95


def mean_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Return Student's t interval for the mean, or None for a single episode."""
    if len(scores) < 2:
        return None
    half = float(stdtrit(len(scores) - 1, (1 + CONFIDENCE) / 2)) * stdev(scores) / math.sqrt(len(scores))
    return fmean(scores) - half, fmean(scores) + half


def evaluation_record(agent: StoredAgent, episodes: Sequence[PlayedEpisode], seed: int) -> dict[str, Any]:
    """Return the evaluation's results, as `eval --json` prints them."""
    scores, info = [episode.score for episode in episodes], agent.envs.info
    return {
        "format": FORMAT,
        "run": str(agent.run.folder),
        "env": agent.experiment.env,
        "atari": nest(agent.run.settings).get("atari"),
        "frames": agent.frames,
        "weights_sha256": weights_sha256(agent.weights),
        "seed": seed,
        "mean": fmean(scores),
        "interval": mean_interval(scores),
        "confidence": CONFIDENCE,
        "std": stdev(scores) if len(scores) > 1 else None,
        "median": median(scores),
        "min": min(scores),
        "max": max(scores),
        "rooms": len(set().union(*(episode.room_ids for episode in episodes))) if info.has_rooms else None,
        "episodes": [
            {name: getattr(episode, name) for name in ("env", "score", "length", "truncated", "wrapped")}
            | {"rooms": len(episode.room_ids) if info.has_rooms else None}
            for episode in episodes
        ],
    }
