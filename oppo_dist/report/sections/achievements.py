"""The section on tasks with achievements, as Crafter has: the official score, and each achievement's success rate."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from oppo_dist.report import drawing, published
from oppo_dist.report.achievements import SCORE_BUDGET, achievement_score
from oppo_dist.report.curves import curve_figure, curve_panels, line_words
from oppo_dist.report.page import Item, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import spread
from oppo_dist.report.tables import Cell, Rivals
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import abbreviate

_RATE = "percent of all training episodes so far that unlocked an achievement"
_SCORE = f"exp(mean ln(1 + s)) − 1 for each seed, where s is the {_RATE}"
_DECIMALS = 1  # As the published percents have.
_LOWEST_RATE = 0.01  # Where the logarithmic axis begins, in percent.


class _Rates(NamedTuple):
    """The success rates in one task, at one budget."""

    task: ReportedTask
    frames: int
    methods: Mapping[str, np.ndarray]  # [seeds, achievements]

    @property
    def title(self) -> str:
        return f"{self.task.title} at {abbreviate(self.frames)}"


def section(results: Results) -> Iterator[Item]:
    found = list(_rates(results))
    if not found:
        return
    yield _score_table(results, found)
    yield Plot(
        name="achievement_score",
        title="Achievement score",
        caption=f"The score is {_SCORE}. {line_words(results)}",
        draw=partial(curve_figure, results, curve_panels(results, "achievement_score"), "Achievement score (%)"),
    )
    yield Plot(
        name="achievements",
        title="Success rates",
        caption=f"The {_RATE}: the mean over seeds, on a logarithmic scale that begins at {_LOWEST_RATE}%.",
        draw=partial(_rate_figure, results, found),
    )
    yield _rate_table(results, found)


def _rates(results: Results) -> Iterator[_Rates]:
    """Yield each task's rates at the official budget, if a run reached that, and at the task's final frame."""
    for task, by_method in results.by_task(lambda run: run.achievement_rates).items():
        for frames in sorted({SCORE_BUDGET, results.timelines[task].final}):
            methods = {}
            for method, runs in by_method.items():
                seeds = [run.achievement_rates[frames] for run in runs if frames in run.achievement_rates]
                if seeds := [rates for rates in seeds if not np.isnan(rates).any()]:
                    methods[method] = np.array(seeds)
            if methods:
                yield _Rates(task, frames, methods)


def _score_table(results: Results, found: Sequence[_Rates]) -> Table:
    rows: list[list[Cell]] = []
    for method in results.methods_in([each.methods for each in found]):
        cells = (spread(achievement_score(each.methods[method])) if method in each.methods else None for each in found)
        rows.append([method, *cells])
    theirs = [published.published_achievement_scores(each.task, each.frames) for each in found]
    for agent in dict.fromkeys(agent for scores in theirs for agent in scores):
        rows.append([f"Published {agent}", *(scores.get(agent) for scores in theirs)])
    unit = f"Achievement score in percent: {_SCORE}"
    if any(each.frames != SCORE_BUDGET for each in found):
        unit += f". The official score is the one at {abbreviate(SCORE_BUDGET)} frames"
    note = f"The published scores come from {published.ACHIEVEMENT_CREDIT}." if any(theirs) else ""
    header = ["Method", *(each.title for each in found)]
    rivals = Rivals(1, are_rows=True)
    return Table("achievement_score", "Achievement scores", unit, header, rows, note, rivals, _DECIMALS)


def _rate_table(results: Results, found: Sequence[_Rates]) -> Table:
    methods = results.methods_in([each.methods for each in found])
    rows: list[list[Cell]] = []
    for task, frames, by_method in found:
        for number, achievement in enumerate(task.achievements.values()):
            rates = (spread(by_method[method][:, number] if method in by_method else []) for method in methods)
            rows.append([achievement.title, task.title, frames, *rates])
    header = ["Achievement", "Task", "Frames", *methods]
    return Table("achievements", "Success rates", f"The {_RATE}", header, rows, rivals=Rivals(3), decimals=_DECIMALS)


def _rate_figure(results: Results, found: Sequence[_Rates]) -> Figure:
    """Draw a panel for each task and budget, one above another, with a group of bars for each achievement."""
    methods = results.methods_in([each.methods for each in found])
    colours = {method: results.styles[method]["color"] for method in methods}
    bar_width = 0.8 / len(methods)
    most_bars = len(methods) * max(len(each.task.achievements) for each in found)
    height = (2.6 if drawing.GIVEN_SIZE.get() else 3.6) * len(found)
    figure = drawing.new_figure(min(max(0.1 * most_bars, 7), 11.6), height)
    for panel, rates in zip(figure.subplots(len(found), squeeze=False)[:, 0], found, strict=True):
        titles = [achievement.title for achievement in rates.task.achievements.values()]
        for method, seeds in rates.methods.items():
            x = np.arange(len(titles)) + (methods.index(method) - (len(methods) - 1) / 2) * bar_width
            panel.bar(x, seeds.mean(axis=0), bar_width, color=colours[method])
        panel.set_ylim(_LOWEST_RATE, 100)  # This comes first, since a logarithmic axis cannot be fitted to zeros.
        panel.set(yscale="log", xlim=(-0.6, len(titles) - 0.4))
        panel.set_title(drawing.wrap_to_inches(rates.title, 0.8 * figure.get_figwidth()))
        panel.set_xticks(range(len(titles)), titles, rotation=90)
        panel.set_yticks([_LOWEST_RATE, 0.1, 1, 10, 100])
        panel.yaxis.set_major_formatter(lambda value, _: abbreviate(value))
        panel.yaxis.set_minor_locator(NullLocator())
        panel.set_ylabel("Success rate (%)")
        panel.grid(visible=False, axis="x")
    return drawing.add_legend(figure, {method: Patch(color=colour) for method, colour in colours.items()})
