"""Curves are drawn against frames, with each seed thin and their mean bold in a band of one standard deviation."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from oppo_dist.report.digest import Digest, Timeline
from oppo_dist.report.drawing import LineStyle, label_figure, panels, short_ticks
from oppo_dist.report.results import Results
from oppo_dist.report.wording import game_title, short_range
from oppo_dist.store.tables import FOUND

BANDS = "Bold lines are means over seeds, bands are ± one standard deviation, and thin lines are single seeds."
LOG_BANDS = f"{BANDS} Means and deviations are those of the logarithms."


def curve_figure(
    results: Results, shown: Mapping[str, tuple[str, str]], unit: str, logarithmic: bool = False
) -> Figure:
    """Draw every method's curves. `shown` maps each panel's title to its game and the name of its curve.

    If `logarithmic`, so are the axis, the mean and the deviation, since an ordinary band can reach below zero.
    """
    figure, axes = panels(list(shown))
    styles, drawn = results.styles, set()
    for panel, (game, name) in zip(axes, shown.values(), strict=True):
        points = results.timelines[game].points
        for method, style in styles.items():
            if runs := [run for run in results.runs(method, game) if name in run.curves]:
                _draw(panel, points, runs, name, style, logarithmic)
                drawn.add(method)
        if not panel.dataLim.y0 <= panel.dataLim.y1:
            panel.text(0.5, 0.5, "no score yet", ha="center", transform=panel.transAxes)
        elif logarithmic:
            panel.set_yscale("log")
        elif name in FOUND:
            panel.set_ylim(0, 1.05 * panel.dataLim.y1 + 1)
        elif panel.dataLim.height == 0:
            panel.set_ylim(panel.dataLim.y0 - 1, panel.dataLim.y0 + 1)
        panel.set_xlim(0, points[-1])
        short_ticks(panel.xaxis, 5 if len(axes) > 2 else 8, whole=True)
        short_ticks(panel.yaxis, 6, whole=name in FOUND)
    x_label = frames_label(results.timelines[game] for game, _ in shown.values())
    return label_figure(figure, x_label, unit, {method: style for method, style in styles.items() if method in drawn})


def game_panels(results: Results, name: str) -> dict[str, tuple[str, str]]:
    """Return the panels for `curve_figure`: one for each game in which a run has the curve of this name."""
    having = {game for games in results.methods.values() for game, runs in games.items() if name in runs[0].curves}
    return {game_title(game): (game, name) for game in results.timelines if game in having}


def frames_label(timelines: Iterable[Timeline]) -> str:
    per_step = {timeline.frames_per_step for timeline in timelines}
    if len(per_step) > 1:
        return f"Frames ({max(per_step)} to a step on Atari, and 1 elsewhere)"
    return "Steps (1 frame each)" if per_step == {1} else f"Frames ({max(per_step)} to a step)"


def window_words(timelines: Iterable[Timeline]) -> str:
    """Describe the averaging window for a caption, as in `the last 1M frames`."""
    windows = {timeline.window for timeline in timelines}
    return f"the last {short_range(windows)} frames" + ("" if len(windows) == 1 else " (by game)")


def _draw(panel: Axes, points: np.ndarray, runs: list[Digest], name: str, style: LineStyle, logarithmic: bool) -> None:
    seeds = [run.curves[name] for run in runs]
    averaged = [run.curves[name] for run in runs if run.counts] or seeds
    values, back = np.array(averaged), np.exp if logarithmic else np.positive
    if logarithmic:
        values = np.log(np.where(values > 0, values, np.nan))
    centre = values.mean(axis=0)  # NaN unless every seed has a value, so the mean never jumps as one drops out.
    mean = back(centre)
    if len(averaged) > 1:
        sd = values.std(axis=0, ddof=1)
        panel.fill_between(points, back(centre - sd), back(centre + sd), color=style["color"], alpha=0.12, linewidth=0)
    if len(seeds) > 1:
        lines = [np.column_stack([points, curve]) for curve in seeds]
        panel.add_collection(LineCollection(lines, colors=style["color"], linewidths=0.45, alpha=0.45))
    is_dot = np.count_nonzero(~np.isnan(mean)) == 1
    panel.plot(points, mean, linewidth=1.6, zorder=3, marker="o" if is_dot else "", clip_on=not is_dot, **style)
