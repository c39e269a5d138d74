"""Improvement in area under the curve over the baseline: figure 3 of Taïga et al."""

import math

from oppo_dist.report.improvement_figure import improvement_figure
from oppo_dist.report.parts import Cell, Plot, Section, Table
from oppo_dist.report.results import Results
from oppo_dist.report.statistics import improvement, spread
from oppo_dist.report.wording import game_title
from oppo_dist.study.game_sets import taxonomy_class

_DEFINITION = (
    "100 × (A − B) / |B|, where A and B are the areas under the mean learning curves of the method and the baseline. "
    "Better is positive for a negative baseline too. Against B = 0 it is 0 if A is 0, and otherwise infinite"
)


def areas(results: Results) -> Section:
    baseline = results.baseline
    heights = {
        method: {game: spread([run.area for run in runs]).mean for game, runs in games.items()}
        for method, games in results.methods.items()
    }
    base = {game: height for game, height in heights.pop(baseline, {}).items() if not math.isnan(height)}
    percents = {
        method: found
        for method, own in heights.items()
        if (
            found := {
                game: improvement(own[game], base[game]) for game in base if not math.isnan(own.get(game, math.nan))
            }
        )
    }
    if not percents:
        return Section("", [], [f"The baseline, {baseline}, shares no score with another method."] if heights else [])

    rows: list[list[Cell]] = [
        [
            game_title(game),
            taxonomy_class(game) or "",
            results.timelines[game].final,
            height,
            *(own.get(game) for own in percents.values()),
        ]
        for game, height in base.items()
    ]
    title = f"Improvement in area under the curve over {baseline}"
    unit = (
        f"Percent improvement over {baseline} in the area under the curve of raw training score. "
        "The baseline's area is given as its curve's mean height"
    )
    caption = f"{_DEFINITION}, which a hatched bar shows. Colours follow the taxonomy of Bellemare et al. 2016."
    starred = {game for study in results.sources.studies for game in study.index.tuned_on if game in base}
    caption += " A star marks a game that the methods were tuned on." if starred else ""
    header = ["Game", "Class", "Frames", "Baseline's area", *percents]
    plot = Plot("improvement", title, caption, lambda: improvement_figure(percents, baseline, starred))
    return Section("Area under the curve", [plot, Table("improvement", title, unit, header, rows, f"{_DEFINITION}.")])
