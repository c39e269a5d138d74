"""A pool holds the runs of several candidates, which are methods or grid points, on the same games and one scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oppo_dist.report.digest import Digest, Timeline
from oppo_dist.report.published import HUMAN_CREDIT, random_and_human
from oppo_dist.report.wording import game_title, listing

ByGame = dict[str, list[Digest]]


@dataclass(frozen=True)
class Scale:
    """Calling a scale normalises a game's raw scores, so that different games can be averaged."""

    name: str
    definition: str
    anchors: dict[str, tuple[float, float]]
    """These are the raw scores that become 0 and 1 in each game. A game that the scale does not cover is absent."""

    def __call__(self, game: str, scores: Sequence[float] | np.ndarray) -> np.ndarray:
        zero, one = self.anchors[game]
        return (np.asarray(scores, float) - zero) / (one - zero)


def _scale_of(finals: Mapping[str, Sequence[float]]) -> Scale:
    """Choose the scale for these final scores by game: raw, human-normalised, or else normalised by their range."""
    if len(finals) == 1:
        return Scale("raw score", "With one game, scores are not normalised.", dict.fromkeys(finals, (0.0, 1.0)))
    human = {game: random_and_human()[game] for game in finals if game in random_and_human()}
    if len(human) > 1:
        definition = f"0 is the random score and 1 the human one ({HUMAN_CREDIT})."
        return Scale("human-normalised score", definition, human)
    ranges = {game: (min(scores), max(scores)) for game, scores in finals.items()}
    anchors = {game: (low, high if high > low else low + 1) for game, (low, high) in ranges.items()}
    definition = "0 is the lowest final score of any of these runs in the game, and 1 the highest."
    return Scale("range-normalised score", definition, anchors)


@dataclass(frozen=True)
class Pool:
    runs: dict[str, ByGame]
    """Each candidate has runs in all of `games`, and in no other."""
    games: list[str]
    scale: Scale
    timelines: Mapping[str, Timeline]
    left_out: list[str]
    """These sentences say what was not pooled, and why."""

    @cached_property
    def points(self) -> np.ndarray:
        """These are the frame counts that the curves of every game cover."""
        shortest = min((self.timelines[game] for game in self.games), key=lambda timeline: timeline.final)
        return shortest.points[shortest.points <= shortest.final]

    def finals(self, candidate: str) -> list[np.ndarray]:
        """Return the scaled final scores, as one `[seeds]` array for each game on the scale."""
        return [self.scale(game, [run.final for run in self.runs[candidate][game]]) for game in self.scale.anchors]

    def curves(self, candidate: str) -> list[np.ndarray]:
        """Return the scaled learning curves, as one `[points, seeds]` array for each game on the scale."""
        curves = []
        for game in self.scale.anchors:
            own, runs = self.timelines[game].points, self.runs[candidate][game]
            seeds = [np.interp(self.points, own, run.curves["score"], left=np.nan) for run in runs]
            curves.append(self.scale(game, np.column_stack(seeds)))
        return curves


def pool_of(runs: Mapping[str, ByGame], timelines: Mapping[str, Timeline]) -> Pool | None:
    """Pool the most candidates × games in which each candidate has a final score in each game, or None if none has."""
    counted = {
        name: {game: kept for game, seeds in games.items() if (kept := [run for run in seeds if run.counts])}
        for name, games in runs.items()
    }
    scored = [game for game in timelines if any(game in games for games in counted.values())]
    if not scored:
        return None
    complete = [game for game in scored if timelines[game].final == timelines[game].budget]
    ready = set(complete if 2 * len(complete) >= len(scored) else scored)

    covered = {name: ready & games.keys() for name, games in counted.items()}
    choices = [set.intersection(*filter(None, covered.values())), *covered.values()]
    ours = {name for name, games in counted.items() if any(not seeds[0].is_from_file for seeds in games.values())}
    best = max(choices, key=lambda games: _worth({name for name in runs if games <= covered[name]}, ours, len(games)))
    games, names = [game for game in scored if game in best], [name for name in runs if best <= covered[name]]
    kept_runs = {name: {game: counted[name][game] for game in games} for name in names}
    scale = _scale_of({game: [run.final for name in names for run in kept_runs[name][game]] for game in games})

    reasons = {
        "as its runs are unfinished": [game_title(game) for game in scored if game not in ready],
        "for want of runs": [name for name in runs if name not in names]
        + [game_title(game) for game in scored if game in ready - best],
    }
    left_out = [f"Left out, {reason}: {listing(what)}." for reason, what in reasons.items() if what]
    return Pool(kept_runs, games, scale, timelines, left_out)


def _worth(candidates: set[str], ours: set[str], games: int) -> tuple[bool, bool, int]:
    """Rank a pool by whether it has two candidates, then by whether one is not from a file, and then by its size."""
    return len(candidates) > 1 and games > 0, bool(candidates & ours) and games > 0, len(candidates) * games
