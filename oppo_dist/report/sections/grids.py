"""The section on grids: how the final score depends on each key, which point wins, and a study that reruns it."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from matplotlib.figure import Figure

from oppo_dist.config.privacy import WITHHELD
from oppo_dist.report import drawing
from oppo_dist.report.drawing import LineStyle
from oppo_dist.report.page import DataFile, Item, PageWarning, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.runs import shareable_entry, shareable_grid
from oppo_dist.report.tables import Cell
from oppo_dist.report.tuning import Tuning
from oppo_dist.report.wording import setting_text
from oppo_dist.store.study_index import Method, StudyIndex, study_yaml

_RULE = (
    "The rule is that of Taïga et al., appendix A. Points whose mean final score is within one standard error of the "
    "best are comparable, and of these the one whose mean curve first gets that high wins."
)
_CURVE_STYLES: dict[str, LineStyle] = {  # By `Tuning.verdict`.
    "winner": {"color": "#d55e00", "linewidth": 2, "zorder": 4},
    "comparable": {"color": "#0072b2", "linewidth": 1.1, "zorder": 3},
    "": {"color": "0.7", "linewidth": 0.8, "zorder": 2},
}
_STAR: LineStyle = {"color": "#d55e00", "marker": "*", "markersize": 13, "linestyle": "", "zorder": 4}
_BEST: LineStyle = {"color": "#0072b2", "marker": "o", "markersize": 4, "zorder": 3}
_DOT: LineStyle = {"color": "0.7", "marker": "o", "markersize": 3, "linestyle": ""}


def section(results: Results) -> Iterator[Item]:
    tunings = results.tunings
    if not tunings:
        return
    yield from map(PageWarning, _warnings(tunings))
    normalisations = (tuning.comparison.normalisation for tuning in tunings.values())
    definitions = {normalisation.name: normalisation.definition for normalisation in normalisations}
    score = " or ".join(definitions)
    definition = " ".join(definitions.values())
    unit = f"Final {score} {results.scored}: the mean over seeds, and then over tasks"
    yield Plot("sensitivity", "Sensitivity", f"{unit}. {definition}", lambda: _sensitivity_figure(tunings, score))
    yield Plot(
        "grid_curves", "Curves of the grid", f"Each point's mean {score}.", lambda: _curve_figure(results, score)
    )
    records: list[dict[str, Cell]] = [
        {
            "Method": method,
            "Point": point.name,
            "Verdict": tuning.verdict(point),
            "Runs": point.runs,
            "Final score": point.final_score,
            "Standard error": point.standard_error,
            "Frames to get there": int(point.frames_to_reach) if math.isfinite(point.frames_to_reach) else None,
        }
        for method, tuning in tunings.items()
        for point in tuning.ranking
    ]
    note = f"{_RULE} {definition} winners.yaml, beside this page, runs the winners on fresh seeds."
    yield Table.from_records("grid", "Points of the grid, ranked", unit, records, note)


def winner_files(results: Results) -> Iterator[Item]:
    """Yield the studies that rerun the winners, of policies and of searches alike."""
    texts = list(_winner_studies(results))
    if texts:
        yield PageWarning(
            "Outside the section on grids, a method with a grid is its winning point. That point was chosen on these "
            "same runs, so its scores are optimistic: for a fair comparison run winners.yaml, which has fresh seeds."
        )
    for number, text in enumerate(texts, 1):
        yield DataFile("winners.yaml" if number == 1 else f"winners-{number}.yaml", text.encode())


def _warnings(tunings: Mapping[str, Tuning]) -> list[str]:
    return [
        *(f"The grid of {method}: {text}" for method, tuning in tunings.items() for text in tuning.comparison.left_out),
        *(
            f"Every point in the grid of {method} has the same final score, so its winner says little."
            for method, tuning in tunings.items()
            if len(tuning.ranking) > 1 and len({point.final_score for point in tuning.ranking}) == 1
        ),
    ]


def _winner_studies(results: Results) -> Iterator[str]:
    """Yield, for each study with a grid, a study file that reruns its winners on all of its tasks."""
    by_label = {label: tuning for part in results.parts for label, tuning in part.tunings.items()}
    all_runs = [run for part in results.parts for run in part.sources.runs]
    for study, labels in results.sources.studies:
        tunings = {name: by_label[label] for name, label in labels.items() if label in by_label}
        if not tunings:
            continue
        text = study_yaml(_with_winners(study, tunings, results.sources.share))
        if WITHHELD in text:
            text = f"# Before running this, put its value in place of each {WITHHELD} ...>.\n{text}"
        runs = [run for run in all_runs if run.method in labels.values() and run.grid]
        if not_done := sum(run.state != "done" for run in runs):
            text = f"# Provisional: {not_done:,} of the grid's {len(runs):,} runs were not done.\n{text}"
        yield text


def _with_winners(study: StudyIndex, tunings: Mapping[str, Tuning], share: Collection[str]) -> StudyIndex:
    """Return the study with each tuned method fixed at its winning point, with fresh seeds and without secrets."""
    methods = {}
    for name, method in study.methods.items():
        winner = tunings[name].winner.grid if name in tunings else {}
        over_tasks = {key: values for key, values in method.grid.items() if key not in winner}
        methods[name] = Method(shareable_entry(method.settings | winner, share), shareable_grid(over_tasks, share))
    first_seed = max(study.seeds) + 1  # On the seeds that chose them, the winners would look too good.
    return replace(
        study,
        name=f"{study.name}-winners",
        methods=methods,
        seeds=list(range(first_seed, first_seed + len(study.seeds))),
        envs=[shareable_entry(task, share) if isinstance(task, dict) else task for task in study.envs],
        tuned_on=[shareable_entry(task, share) if isinstance(task, dict) else task for task in study.tuned_on],
        base=shareable_entry(study.base, share),
        grid=shareable_grid(study.grid, share),
    )


def _sensitivity_figure(tunings: Mapping[str, Tuning], score: str) -> Figure:
    """Draw a panel for each key of each grid, with a line through the best point that has each of its values."""
    shown = [(method, key) for method, tuning in tunings.items() for key in tuning.winner.grid]
    figure, axes = drawing.panels([method for method, _ in shown], extra_height=0.8)
    for panel, (method, key) in zip(axes, shown, strict=True):
        points = tunings[method].ranking
        places = drawing.setting_axis(panel, key, (point.grid.get(key) for point in points))
        x = {point.name: places[setting_text(point.grid.get(key))] for point in points}
        best_at = {x[point.name]: point for point in sorted(points, key=lambda point: point.final_score)}
        best = [best_at[place] for place in places.values()]
        panel.plot(list(x.values()), [point.final_score for point in points], **_DOT)
        errors = [point.standard_error for point in best]
        panel.errorbar(range(len(best)), [point.final_score for point in best], errors, capsize=2, **_BEST)
        panel.plot(x[points[0].name], points[0].final_score, **_STAR)
        drawing.short_ticks(panel.yaxis, 6)
    figure.supylabel(f"Final {score}")
    keys = {"Winner": _STAR, "Best point with this value, ± standard error": _BEST}
    return drawing.add_legend(figure, keys | {"Other points": _DOT} if len(shown) > len(tunings) else keys)


def _curve_figure(results: Results, score: str) -> Figure:
    """Draw a panel for each grid, with the mean curve of each of its points."""
    tunings = results.tunings
    tasks = [task for tuning in tunings.values() for task in tuning.comparison.tasks]
    time_axis = results.time_axis.shared_by(tasks)
    figure, axes = drawing.panels([f"{method}: {tuning.winner.name}" for method, tuning in tunings.items()])
    for panel, tuning in zip(axes, tunings.values(), strict=True):
        x = tuning.comparison.points / time_axis.frames_per_unit(tasks[0])
        seen = time_axis.visible(x)
        for point in tuning.ranking:
            panel.plot(x[seen], point.curve[seen], **_CURVE_STYLES[tuning.verdict(point)])
        time_axis.apply(panel, x[-1])
        drawing.short_ticks(panel.yaxis, 6)
    keys = dict(zip(["Winner, as in the title", "Comparable", "Others"], _CURVE_STYLES.values(), strict=True))
    return drawing.label_figure(figure, time_axis.label(tasks), score.capitalize(), keys)
