"""The evaluations of a run's fixed weights, on its own task and on held-out ones, each reduced to its mean."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from oppo_dist.config.task import Task
from oppo_dist.store.held_out import HeldOutEvaluation

ACTION_WORDS = {True: "greedy actions", False: "sampled actions"}
"""How a caption says whether an evaluation was greedy."""


class MeanEvaluation(NamedTuple):
    """One evaluation."""

    greedy: bool
    frames: int
    episodes: int
    score: float  # The mean over the episodes.
    training_episodes: int  # How many episodes the run had ended by then.


class HeldOutScore(NamedTuple):
    """One evaluation on another task than the run's own, or on other levels."""

    task: Task
    name: str | None  # The title that the user gave the task.
    evaluation: MeanEvaluation


def mean_evaluations(table: pa.Table, training_ends: np.ndarray) -> list[MeanEvaluation]:
    """Average the episodes of each evaluation, given the sorted frames at which the training episodes ended."""
    frames, first_rows, which, episodes = np.unique_all(table["frames"].to_numpy())
    greedy = table["greedy"].to_numpy()[first_rows]
    scores = np.bincount(which, table["score"].to_numpy()) / episodes
    columns = greedy, frames, episodes, scores, training_ends.searchsorted(frames, "right")
    return list(map(MeanEvaluation, *(column.tolist() for column in columns)))


def held_out_score(stored: HeldOutEvaluation, training_ends: np.ndarray, search_frames: int) -> HeldOutScore:
    frames = search_frames + stored.frames
    training_episodes = int(training_ends.searchsorted(frames, "right"))
    mean = MeanEvaluation(stored.greedy, frames, len(stored.episodes), stored.score, training_episodes)
    return HeldOutScore(stored.task, stored.name, mean)
