"""Scales that put the scores of different tasks on one axis, so that they can be averaged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from oppo_dist.report.published import HUMAN_CREDIT, random_and_human_scores
from oppo_dist.report.tasks import ReportedTask

GIVEN, HUMAN, OWN = "--score-range", "random and human", "the task's own"
_DEFINITIONS = {
    HUMAN: f"the random and the human score ({HUMAN_CREDIT})",
    OWN: "the ends of the task's own range of scores",
    GIVEN: "the scores that --score-range gave",
}


class ScoreRange(NamedTuple):
    """The raw scores that become 0 and 1 on a task. They never depend on the runs in the report."""

    low: float
    high: float
    source: str  # `GIVEN`, `HUMAN` or `OWN`.


Ranges = Mapping[ReportedTask, ScoreRange]


def score_ranges(tasks: Sequence[ReportedTask], given: Mapping[ReportedTask, tuple[float, float]]) -> Ranges:
    """Return the range of each task that has one. A range that the user gave comes before the others."""
    ranges = {}
    for task in tasks:
        if task in given:
            ranges[task] = ScoreRange(*given[task], GIVEN)
        elif ends := random_and_human_scores(task):
            ranges[task] = ScoreRange(*ends, HUMAN)
        elif ends := task.family.score_range(task.env, task.definition.settings):
            ranges[task] = ScoreRange(*ends, OWN)
    return ranges


class Scale(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def definition(self) -> str: ...

    def __call__(self, task: ReportedTask, scores: np.ndarray) -> np.ndarray:
        """Return the task's raw scores on this scale."""


class RawScale:
    name = "raw score"
    definition = "With one task, scores are not normalised."

    def __call__(self, task: ReportedTask, scores: np.ndarray) -> np.ndarray:
        return scores


@dataclass(frozen=True)
class RangeScale:
    """Maps the ends of each task's range to 0 and 1."""

    ranges: Ranges

    @property
    def is_human(self) -> bool:
        return all(each.source == HUMAN for each in self.ranges.values())

    @property
    def name(self) -> str:
        return "human-normalised score" if self.is_human else "normalised score"

    @property
    def definition(self) -> str:
        sources = dict.fromkeys(each.source for each in self.ranges.values())
        return f"0 and 1 are {', or '.join(_DEFINITIONS[source] for source in sources)}. The table of tasks has them."

    def __call__(self, task: ReportedTask, scores: np.ndarray) -> np.ndarray:
        low, high, _ = self.ranges[task]
        return (scores - low) / (high - low)


@dataclass(frozen=True)
class RankScale:
    """Maps a score to the share of a grid's runs that it beats on the same task.

    It chooses a grid's winner across tasks that have no range. It says nothing of the size of a difference, so methods
    are never compared on it.
    """

    finals: Mapping[ReportedTask, np.ndarray]  # The final scores of all the grid's runs, sorted.
    name = "rank"
    definition = (
        "Some of these tasks have no known range, so a score counts as its rank: the share of the grid's final scores "
        "on its task that it beats, ties counting a half. Give --score-range to average the scores themselves."
    )

    def __call__(self, task: ReportedTask, scores: np.ndarray) -> np.ndarray:
        finals = self.finals[task]
        beaten = (finals.searchsorted(scores, "left") + finals.searchsorted(scores, "right")) / 2
        return np.where(np.isnan(scores), np.nan, beaten / len(finals))
