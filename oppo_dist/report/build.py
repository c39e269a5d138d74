"""Making a report from start to end: find the runs, load them, make the sections, render the page and write it."""

from collections.abc import Sequence
from dataclasses import replace

from oppo_actors.fields import Flat
from oppo_dist.config.keys import FILE_TEXTS
from oppo_dist.errors import many
from oppo_dist.report.estimators import ESTIMATOR_DEFINITIONS
from oppo_dist.report.options import ReportOptions
from oppo_dist.report.output import earlier_files, write_files
from oppo_dist.report.page import Item, Page, Plot, Section, Table, render_page
from oppo_dist.report.results import Results, load_results
from oppo_dist.report.runs import FoundRun
from oppo_dist.report.sections import (
    achievements,
    aggregates,
    areas,
    exploration,
    generalisation,
    grids,
    inventory,
    metrics,
    scores,
    time_to_event,
)
from oppo_dist.report.sources import find_runs
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.warnings import duplicate_experiment_warning, general_warnings
from oppo_dist.report.wording import assignments, listing
from oppo_dist.store.folder import Folder

SECTIONS = {
    "Learning curves": scores.learning_curves,
    "Scores": scores.score_tables,
    "Achievements": achievements.section,
    "Metrics": metrics.section,
    "Target": time_to_event.target,
    "Evaluations": scores.evaluations,
    "Generalisation": generalisation.section,
    "Area under the curve": areas.section,
    "Across tasks and seeds": aggregates.section,
    "Exploration": exploration.section,
    "Grids": grids.section,
    "Tasks, methods and runs": inventory.section,
}
"""The page's sections in order: each title, with the function that yields what stands under it."""


def write_report(locations: Sequence[str], out: Folder, options: ReportOptions) -> Page:
    """Write a report on the runs, studies and CSV files at `locations`. Nothing is written until all is made."""
    earlier_files(out)  # An unsuitable folder is refused before any work is done.
    results = load_results(find_runs(locations, options.share, options.csv), options)
    sections = make_sections(results)
    page = render_page(
        _title(results), _facts(results), general_warnings(results), sections, options.sizes, options.table_style
    )
    with out.locked():
        write_files(out, page.files)
    return page


def make_sections(results: Results) -> list[Section]:
    """Return the sections. If two labels are one experiment, each plot and table says so, as it may be used alone."""
    warning = duplicate_experiment_warning(
        run for by_task in results.methods.values() for runs in by_task.values() for run in runs
    )

    def with_warning(item: Item) -> Item:
        if warning and isinstance(item, Plot):
            return replace(item, caption=f"{item.caption} {warning}")
        if warning and isinstance(item, Table):  # The unit is the one text that the CSV and the LaTeX both show.
            return replace(item, unit=f"{item.unit}. {warning.removesuffix('.')}")
        return item

    return [Section(title, list(map(with_warning, make(results)))) for title, make in SECTIONS.items()]


def _title(results: Results) -> str:
    if studies := dict.fromkeys(study.definition.name for study in results.sources.studies):
        return ", ".join(studies)
    tasks = [task.title for task in results.timelines]
    return ", ".join(tasks) if len(tasks) < 4 else many(len(tasks), "task")


def _facts(results: Results) -> dict[str, str]:
    """Return the list at the top of the page, which says what the report covers and how it scores."""
    runs = results.sources.runs
    methods = len({run.method for run in runs})
    tasks = len(results.sources.tasks)
    done = sum(run.state == "done" for run in runs)
    facts = {"Runs": f"{many(len(runs), 'run')} of {many(methods, 'method')} in {many(tasks, 'task')}; {done:,} done"}
    if len(results.given_methods) < len(results.methods):
        estimator = results.options.estimator
        definition = ESTIMATOR_DEFINITIONS[estimator].format(window=results.window_words(results.timelines))
        facts |= {
            "Score": "The raw score of whole training episodes, without clipping or bonus; not of evaluation episodes.",
            "Estimator": f"{estimator}: {definition}.",
        }
    if results.csv_methods:
        origins = "; ".join(
            f"{method} from {listing(dict.fromkeys(run.location for run in runs if run.method == method), 3)}"
            for method in results.csv_methods
        )
        given = " Scores that are not of single episodes are as given, with straight lines between the rows."
        facts["From files"] = f"{origins}.{given if results.given_methods else ''}"
    optional = {
        "Budgets": TimeAxis().label(results.timelines),
        "Protocol": assignments(_common_protocol(runs).items()),
        "Baseline": results.baseline if methods > 1 else "",
        "Winners": "; ".join(f"{method}: {tuning.winner.name}" for method, tuning in results.tunings.items()),
    }
    return facts | {name: text for name, text in optional.items() if text}


def _common_protocol(runs: Sequence[FoundRun]) -> Flat:
    """Return the families' settings, such as `atari.*`, on which all their runs agree. Tasks' titles show the rest."""
    values: dict[str, set] = {}
    for run in runs:
        for key, value in run.settings.items():
            if key.startswith(f"{run.task.family.kind}.") and key not in FILE_TEXTS:
                values.setdefault(key, set()).add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}
