"""Several contenders' runs, side by side over the same games and on one scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oppo_dist.report.digest import Digest
from oppo_dist.report.scale import Scale, scale_of
from oppo_dist.report.timeline import Timeline
from oppo_dist.report.wording import game_title, listing

ByGame = dict[str, list[Digest]]


@dataclass(frozen=True)
class Pool:
    runs: dict[str, ByGame]
    """By contender, which is a method or a point of a grid. Each has runs in all of `games`, and in no other."""
    games: list[str]
    scale: Scale
    timelines: Mapping[str, Timeline]
    left_out: list[str]
    """Sentences that say what was not pooled, and why."""

    @cached_property
    def points(self) -> np.ndarray:
        """The frame counts that every game covers."""
        shortest = min((self.timelines[game] for game in self.games), key=lambda timeline: timeline.final)
        return shortest.points[shortest.points <= shortest.final]

    def finals(self, contender: str) -> list[np.ndarray]:
        """`[seeds]` for each game on the scale."""
        return [self.scale(game, [run.final for run in self.runs[contender][game]]) for game in self.scale.anchors]

    def curves(self, contender: str) -> list[np.ndarray]:
        """`[points, seeds]` for each game on the scale."""
        return [
            self.scale(game, np.column_stack([self._curve(run) for run in self.runs[contender][game]]))
            for game in self.scale.anchors
        ]

    def _curve(self, run: Digest) -> np.ndarray:
        return np.interp(self.points, self.timelines[run.run.env].points, run.curves["score"], left=np.nan)


def pool_of(runs: Mapping[str, ByGame], timelines: Mapping[str, Timeline]) -> Pool | None:
    """The most contenders × games in which each has a final score in each. None if there is no such score."""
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
    best = max(choices, key=lambda games: _worth(sum(games <= own for own in covered.values()), len(games)))
    games, names = [game for game in scored if game in best], [name for name in runs if best <= covered[name]]
    kept_runs = {name: {game: counted[name][game] for game in games} for name in names}
    scale = scale_of({game: [run.final for name in names for run in kept_runs[name][game]] for game in games})

    reasons = {
        "as its runs are unfinished": [game_title(game) for game in scored if game not in ready],
        "for want of runs": [name for name in runs if name not in names]
        + [game_title(game) for game in scored if game in ready - best],
    }
    left_out = [f"Left out, {reason}: {listing(what)}." for reason, what in reasons.items() if what]
    return Pool(kept_runs, games, scale, timelines, left_out)


def _worth(contenders: int, games: int) -> tuple[bool, int]:
    """A comparison comes before any number of games without one."""
    return contenders > 1 and games > 0, contenders * games
