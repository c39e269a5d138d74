"""This section shows how long each seed took to reach the score that `--target` gives, and to keep it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from oppo_dist.report.curve_panels import score_words
from oppo_dist.report.digest import Digest, Timeline
from oppo_dist.report.drawing import LineStyle, add_legend, panels, short_ticks
from oppo_dist.report.grid_axis import value_places, value_ticks
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.waits import CENSORED, FOUND, MEDIAN_NOTE, Waits, waits_figure
from oppo_dist.report.wording import MISSING, game_title, setting, short

_ABOVE: LineStyle = CENSORED | {"marker": "^"}
ByValue = dict[str, list[Digest]]
"""These are one method's runs in one game, by the value of one key of its grid."""


def section(results: Results) -> Section:
    games = [game for game in results.timelines if game in results.targets]
    if not games:
        return Section("", [])
    score = score_words(results, (results.timelines[game] for game in games))
    rule = f"A seed has reached the target once its score {score} stays at or above it, up to the final frame."
    waits = {
        game: {method: _waits(results, runs) for method in results.methods if (runs := results.runs(method, game))}
        for game in games
    }
    caption = f"{rule} Each dot is a seed, and an open arrow one that has not. The bar is the Kaplan-Meier median."
    draw = partial(waits_figure, results, {game: own for game, own in waits.items() if own}, "the target", "Reached it")
    plots = [Plot("target", "Time to the target", caption, draw)] if any(waits.values()) else []
    return Section("Target", [*plots, *_grid_plots(results, games, rule), _table(results, games, rule)])


def settled(scores: np.ndarray, target: float) -> int:
    """Return the index from which the scores stay at or above the target, or their number if the last is not."""
    below = np.flatnonzero(~(scores >= target))  # A missing score counts as below.
    return int(below[-1]) + 1 if len(below) else 0


def _waits(results: Results, runs: Sequence[Digest], unit: str = "frames") -> Waits:
    game = runs[0].run.env
    pairs = [_wait(run, results.timelines[game], results.targets[game], unit) for run in runs]
    return Waits(*map(np.array, zip(*pairs, strict=True)))


def _wait(digest: Digest, timeline: Timeline, target: float, unit: str) -> tuple[float, bool]:
    """Return the frames or episodes until the run reached the target, or else those watched, and whether it did."""
    end = min(digest.run.reach, timeline.final)
    watched = int(timeline.points.searchsorted(end, "right"))
    if not watched:
        return end if unit == "frames" else digest.episodes, False
    index = settled(digest.curves["score"][:watched], target)
    return (timeline.points if unit == "frames" else digest.curves[unit])[min(index, watched - 1)], index < watched


def _points(results: Results, method: str, game: str) -> list[list[Digest]]:
    """Return the method's runs in the game, by the point of its grid and in the order of their seeds."""
    points = defaultdict(list)
    for digest in results.digests:
        if (digest.run.method, digest.run.env) == (method, game):
            points[digest.run.point].append(digest)
    return [sorted(runs, key=lambda digest: digest.run.seed) for runs in points.values()]


def _table(results: Results, games: list[str], rule: str) -> Table:
    rows: list[list[Cell]] = []
    has_grid = any(run.grid for run in results.sources.runs)
    for game in games:
        for runs in (runs for method in results.methods for runs in _points(results, method, game)):
            run, frames = runs[0].run, _waits(results, runs)
            episodes = None if runs[0].is_from_file else _waits(results, runs, "episodes").summary
            seeds = ", ".join(short(time) if found else MISSING for time, found in zip(*frames, strict=True))
            row: list[Cell] = [game_title(game), results.targets[game], run.method, *([run.point] if has_grid else [])]
            rows.append([*row, frames.summary, episodes, seeds])
    header = ["Game", "Target", "Method", *(["Point"] if has_grid else []), "Frames", "Episodes", "Frames by seed"]
    unit = "Frames and training episodes until the target: the median over seeds (those that reached it, of all)"
    return Table("target", "Time to the target", unit, header, rows, f"{rule} {MEDIAN_NOTE}")


def _grid_plots(results: Results, games: list[str], rule: str) -> Iterator[Plot]:
    shown: dict[tuple[str, str], dict[str, ByValue]] = defaultdict(dict)
    for game in games:
        for method, tuning in results.tunings.items():
            winner, points = tuning.winner.grid, _points(results, method, game)
            for key in winner:
                on_line = (runs for runs in points if runs[0].run.grid | {key: winner[key]} == winner)
                if by_value := {setting(runs[0].run.grid[key]): runs for runs in on_line}:
                    shown[game, key][method] = by_value
    caption = (
        f"{rule} Each dot is a seed, and an open arrow one that has not. A line joins the Kaplan-Meier medians. "
        "Any other key of the grid has its winning value."
    )
    for unit in ("frames", "episodes") if shown else ():
        title = f"{unit.capitalize()} to the target, across the grid"
        yield Plot(f"target_{unit}", title, caption, partial(_grid_figure, results, shown, unit))


def _grid_figure(results: Results, shown: dict[tuple[str, str], dict[str, ByValue]], unit: str) -> Figure:
    figure, axes = panels([game_title(game) for game, _ in shown])
    for panel, ((_, key), methods) in zip(axes, shown.items(), strict=True):
        _grid_panel(panel, results, key, methods, unit)
    figure.supylabel(f"{unit.capitalize()} to the target")
    styles = {method: style for method, style in results.styles.items() if any(method in own for own in shown.values())}
    styles["Not by then"] = _ABOVE | {"color": "0.3"}
    add_legend(figure, {name: Line2D([], [], **style) for name, style in styles.items()})
    return figure


def _grid_panel(panel: Axes, results: Results, key: str, methods: dict[str, ByValue], unit: str) -> None:
    """Space the key's values evenly, and set the methods a little apart so that equal waits do not hide each other."""
    places = value_places(runs[0].run.grid[key] for own in methods.values() for runs in own.values())
    for number, (method, own) in enumerate(methods.items()):
        style, offset = results.styles[method], (number - (len(methods) - 1) / 2) * min(0.4 / len(methods), 0.08)
        waits = {places[text] + offset: _waits(results, own[text], unit) for text in places if text in own}
        for x, (times, found) in waits.items():
            panel.plot([x] * found.sum(), times[found], color=style["color"], **FOUND)
            panel.plot([x] * (~found).sum(), times[~found], color=style["color"], **_ABOVE)
        panel.plot(list(waits), [each.summary.median for each in waits.values()], linewidth=1.6, **style)
    value_ticks(panel, key, list(places))
    panel.set_ylim(bottom=0)
    short_ticks(panel.yaxis, 6)
