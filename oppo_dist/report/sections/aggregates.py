"""Methods across games, with stratified bootstrap intervals."""

import itertools
from collections.abc import Iterator

import numpy as np

from oppo_dist.errors import many
from oppo_dist.report import aggregate_figures, statistics
from oppo_dist.report.aggregate_figures import Band
from oppo_dist.report.curve_panels import frames_label
from oppo_dist.report.drawing import pens
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.pool import Pool, pool_of
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import Interval, Scores, bootstrap
from oppo_dist.report.wording import game_title, listing, short

_STATISTICS = {
    "Interquartile mean": statistics.interquartile_mean,
    "Median": statistics.median,
    "Mean": statistics.mean,
}
_INTERVALS = f"{statistics.CONFIDENCE:.0%} stratified bootstrap intervals"
_BAND_RESAMPLES, _BAND_POINTS = 1000, 40
_MOST_PAIRED = 12
"""With more methods than this, each is compared with the baseline only."""


def aggregates(results: Results) -> Section:
    pool = pool_of(results.methods, results.timelines)
    if pool is None or len(pool.runs) == len(pool.games) == 1:
        return Section("", [])
    parts = [*_summaries(results, pool), *_probabilities(results, pool)]
    return Section("Across games and seeds", parts, [f"Aggregates: {sentence}" for sentence in pool.left_out])


def _summaries(results: Results, pool: Pool) -> Iterator[Plot | Table]:
    scale, own_pens = pool.scale, pens(results.methods, results.baseline)
    finals = {method: pool.finals(method) for method in pool.runs}
    name, games = scale.name.capitalize(), list(scale.anchors)
    unit = f"{name} of training episodes, {_scope(pool, games)}, with {_INTERVALS}"
    note = scale.definition
    if without := [game_title(game) for game in pool.games if game not in games]:
        note += f" Left out, for want of these scores: {listing(without)}."

    estimates = {method: list(map(Interval._make, bootstrap(_all, own).T.tolist())) for method, own in finals.items()}
    titled = {title: {method: own[at] for method, own in estimates.items()} for at, title in enumerate(_STATISTICS)}
    title = "Aggregates of the final score"
    yield Plot("aggregates", title, f"{unit}. {note}", lambda: aggregate_figures.intervals(titled, own_pens, name))
    rows: list[list[Cell]] = [[method, sum(map(len, finals[method])), *own] for method, own in estimates.items()]
    yield Table("aggregates", title, unit, ["Method", "Runs", *_STATISTICS], rows, note)

    thresholds = _thresholds([game for own in finals.values() for game in own], scale.name.startswith("human"))
    profiles = {
        method: Band(
            thresholds, *bootstrap(lambda s: statistics.profile(s, thresholds), own, resamples=_BAND_RESAMPLES)
        )
        for method, own in finals.items()
    }
    labels = f"{name}, τ", "Share of runs above τ"
    caption = f"The share of runs whose final score is above each threshold. {unit}."
    yield Plot(
        "profiles", "Performance profiles", caption, lambda: aggregate_figures.bands({"": profiles}, own_pens, *labels)
    )

    if len(games) > 1:
        curves = {method: _curve_bands(pool, method) for method in pool.runs}
        shown = {title: {method: own[at] for method, own in curves.items()} for at, title in enumerate(_STATISTICS)}
        axes = frames_label(pool.timelines[game] for game in games), name
        caption = f"{name} of training episodes, over {many(len(games), 'game')}, with {_INTERVALS}. {note}"
        yield Plot("normalised", "Normalised curves", caption, lambda: aggregate_figures.bands(shown, own_pens, *axes))


def _probabilities(results: Results, pool: Pool) -> Iterator[Plot | Table]:
    """They need no scale, so every game of the pool counts."""
    baseline = results.baseline if results.baseline in pool.runs else next(iter(pool.runs))
    others = [method for method in pool.runs if method != baseline]
    pairs = [(method, baseline) for method in others]
    pairs += itertools.combinations(others, 2) if len(pool.runs) <= _MOST_PAIRED else []
    if not pairs:
        return
    raw = {
        method: [np.array([run.final for run in runs]) for runs in games.values()]
        for method, games in pool.runs.items()
    }
    chances = {
        (first, second): Interval(*bootstrap(statistics.probability_of_improvement, raw[first], raw[second]).tolist())
        for first, second in pairs
    }
    title, own_pens = "Probability of improvement", pens(results.methods, results.baseline)
    unit = (
        "The probability that a run's raw training score beats that of a run of the other method in the same game, "
        f"ties counting a half, {_scope(pool, pool.games)}, with {_INTERVALS}"
    )
    shown = {f"Against {baseline}": {method: chances[method, baseline] for method in others}}
    yield Plot("probability", title, f"{unit}.", lambda: aggregate_figures.intervals(shown, own_pens, title, even=0.5))
    rows: list[list[Cell]] = [[*pair, chance] for pair, chance in chances.items()]
    yield Table("probability", title, unit, ["Method", "Against", "Probability"], rows)


def _all(scores: Scores) -> np.ndarray:
    return np.stack([statistic(scores) for statistic in _STATISTICS.values()], axis=-1)


def _scope(pool: Pool, games: list[str]) -> str:
    ends = sorted({pool.timelines[game].final for game in games})
    at = short(ends[0]) if len(ends) == 1 else f"{short(ends[0])} to {short(ends[-1])}"
    return f"at {at} frames, " + (f"over {len(games)} games" if len(games) > 1 else f"in {game_title(games[0])}")


def _thresholds(scores: Scores, is_human: bool) -> np.ndarray:
    """A few games are played at tens of times the human score, and would squeeze the rest into a corner."""
    pooled = np.concatenate(scores)
    low, high = pooled.min(), pooled.max()
    if is_human and low < 8 and high > 0:
        low, high = max(low, -0.5), min(high, 8)
    margin = 0.02 * (high - low) or 1
    return np.linspace(low - margin, high + margin, 161)


def _curve_bands(pool: Pool, method: str) -> list[Band]:
    curves = pool.curves(method)
    known = np.flatnonzero(~np.isnan(statistics.mean(curves)))
    chosen = known[np.unique(np.linspace(0, len(known) - 1, min(len(known), _BAND_POINTS)).round().astype(int))]
    estimates = [bootstrap(_all, [game[at] for game in curves], resamples=_BAND_RESAMPLES) for at in chosen]
    return [Band(pool.points[chosen], *own) for own in np.reshape(estimates, (-1, 3, len(_STATISTICS))).T]
