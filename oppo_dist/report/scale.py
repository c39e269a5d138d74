"""Putting different games' scores on one scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oppo_dist.report.published import HUMAN_CREDIT, random_and_human


@dataclass(frozen=True)
class Scale:
    name: str
    definition: str
    anchors: dict[str, tuple[float, float]]
    """By game, the raw scores that become 0 and 1. A game that the scale does not cover has none."""

    def __call__(self, game: str, scores: Sequence[float] | np.ndarray) -> np.ndarray:
        zero, one = self.anchors[game]
        return (np.asarray(scores, float) - zero) / (one - zero)


def scale_of(finals: Mapping[str, Sequence[float]]) -> Scale:
    """From the final scores of all runs, by game."""
    if len(finals) == 1:
        return Scale("raw score", "With one game, scores are not normalised.", dict.fromkeys(finals, (0.0, 1.0)))
    human = {game: random_and_human()[game] for game in finals if game in random_and_human()}
    if len(human) > 1:
        definition = f"0 is the random score and 1 the human one ({HUMAN_CREDIT})."
        return Scale("human-normalised score", definition, human)
    ranges = {game: (min(scores), max(scores)) for game, scores in finals.items()}
    return Scale(
        "range-normalised score",
        "0 is the lowest final score of any of these runs in the game, and 1 the highest.",
        {game: (low, high if high > low else low + 1) for game, (low, high) in ranges.items()},
    )
