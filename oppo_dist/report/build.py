"""Making a report from start to end: find the runs, load them, make the sections, render the page and write it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from oppo_actors.fields import Flat
from oppo_dist.config.keys import FILE_TEXTS
from oppo_dist.errors import many
from oppo_dist.report.estimators import ESTIMATOR_DEFINITIONS
from oppo_dist.report.options import ReportOptions
from oppo_dist.report.output import earlier_files, write_files
from oppo_dist.report.page import DataFile, Item, Page, Plot, Section, Table, render_page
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
    searches,
    time_to_event,
)
from oppo_dist.report.sources import find_runs
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.warnings import duplicate_experiment_warning, general_warnings
from oppo_dist.report.wording import assignments, listing
from oppo_dist.store.folder import Folder

_Maker = Callable[[Results], Iterable[Item]]


def _of_policies(make: _Maker) -> _Maker:
    """Return a maker that is given the policies. If some were trained with restarts, each plot and table says so."""

    def items(results: Results) -> Iterator[Item]:
        restarted = results.restarted_methods
        note = f"Trained with restarts, and counted with their searches' frames: {listing(restarted)}."
        for item in make(results) if results.loaded else ():
            yield _with_note(item, note) if restarted else item

    return items


def _of_searches(make: _Maker) -> _Maker:
    """Return a maker that is given the searches. Its titles and its files' names say that they are of searches."""

    def items(results: Results) -> Iterator[Item]:
        for item in make(results.searches) if results.searches and results.searches.loaded else ():
            if isinstance(item, Plot | Table):
                yield replace(item, name=f"search_{item.name}", title=f"Search: {item.title}")
            elif isinstance(item, DataFile):
                yield item._replace(path=item.path.replace("tables/", "tables/search_"))
            else:
                yield item

    return items


SECTIONS: dict[str, Sequence[_Maker]] = {
    "Searches": [_of_searches(searches.section)],
    "Learning curves": [_of_policies(scores.learning_curves)],
    "Scores": [_of_policies(scores.score_tables)],
    "Achievements": [_of_policies(achievements.section)],
    "Metrics": [_of_policies(metrics.section), _of_searches(metrics.section)],
    "Target": [_of_policies(time_to_event.target), _of_searches(time_to_event.target)],
    "Evaluations": [_of_policies(scores.evaluations)],
    "Generalisation": [_of_policies(generalisation.section)],
    "Area under the curve": [_of_policies(areas.section)],
    "Across tasks and seeds": [_of_policies(aggregates.section)],
    "Exploration": [_of_policies(exploration.section)],
    "Grids": [grids.winner_files, _of_policies(grids.section), _of_searches(grids.section)],
    "Tasks, methods and runs": [
        inventory.tasks_table,
        _of_policies(inventory.methods_table),
        _of_policies(inventory.policy_tables),
        _of_searches(inventory.methods_table),
        _of_searches(inventory.search_table),
    ],
}
"""The page's sections in order: each title, with the functions that yield what stands under it."""


def write_report(locations: Sequence[str], out: Folder, options: ReportOptions) -> Page:
    """Write a report on the runs, studies and CSV files at `locations`. Nothing is written until all is made."""
    earlier_files(out)  # An unsuitable folder is refused before any work is done.
    results = load_results(find_runs(locations, options.share, options.csv), options)
    sections = make_sections(results)
    page = render_page(
        page_title(results), _facts(results), general_warnings(results), sections, options.sizes, options.table_style
    )
    with out.locked():
        write_files(out, page.files)
    return page


def make_sections(results: Results) -> list[Section]:
    """Return the sections. If two labels are one experiment, each plot and table says so, as it may be used alone."""
    metrics.check_names(results)
    by_method = (by_task for part in results.parts for by_task in part.methods.values())
    warning = duplicate_experiment_warning(run for by_task in by_method for runs in by_task.values() for run in runs)
    sections = []
    for title, makers in SECTIONS.items():
        if items := [item for make in makers for item in make(results)]:
            sections.append(Section(title, [_with_note(item, warning) for item in items] if warning else items))
    return sections


def _with_note(item: Item, note: str) -> Item:
    if isinstance(item, Plot):
        return replace(item, caption=f"{item.caption} {note}")
    if isinstance(item, Table):  # The unit is the one text that the CSV and the LaTeX both show.
        return replace(item, unit=f"{item.unit}. {note.removesuffix('.')}")
    return item


def page_title(results: Results) -> str:
    """Return the names of the studies or, if there are none, of the environments."""
    if studies := dict.fromkeys(study.definition.name for study in results.sources.studies):
        return ", ".join(studies)
    tasks = dict.fromkeys(task for part in results.parts for task in part.timelines)
    envs = dict.fromkeys(task.env_title for task in tasks)
    return ", ".join(envs) if len(envs) < 4 else many(len(tasks), "task")


def _facts(results: Results) -> dict[str, str]:
    """Return the list at the top of the page, which says what the report covers and how it scores."""
    runs = [run for part in results.parts for run in part.sources.runs]
    methods = len({run.method for run in runs})
    tasks = len({run.task for run in runs})
    done = sum(run.state == "done" for run in runs)
    facts = {"Runs": f"{many(len(runs), 'run')} of {many(methods, 'method')} in {many(tasks, 'task')}; {done:,} done"}
    if len(results.given_methods) < len(results.methods):
        estimator = results.options.estimator
        definition = ESTIMATOR_DEFINITIONS[estimator].format(window=results.window_words(results.timelines))
        facts |= {
            "Score": "The raw score of whole training episodes, without clipping or bonus; not of evaluation episodes.",
            "Estimator": f"{estimator}: {definition}.",
        }
    if results.restarted_methods:
        facts["Restarts"] = (
            f"{listing(results.restarted_methods)}. Only episodes from a true reset are scored, and the frames of a "
            "run's search count as its first."
        )
    if results.searches and results.searches.methods:
        facts["Searches"] = (
            f"{listing(results.searches.methods)}. A search's score is that of one path, so it is compared with no "
            "policy's."
        )
    if results.csv_methods:
        origins = "; ".join(
            f"{method} from {listing(dict.fromkeys(run.location for run in runs if run.method == method), 3)}"
            for method in results.csv_methods
        )
        given = " Scores that are not of single episodes are as given, with straight lines between the rows."
        facts["From files"] = f"{origins}.{given if results.given_methods else ''}"
    tunings = {method: tuning for part in results.parts for method, tuning in part.tunings.items()}
    optional = {
        "Budgets": TimeAxis().label(task for part in results.parts for task in part.timelines),
        "Protocol": assignments(_common_protocol(runs).items()),
        "Baseline": results.baseline if len({run.method for run in results.sources.runs}) > 1 else "",
        "Winners": "; ".join(f"{method}: {tuning.winner.name}" for method, tuning in tunings.items()),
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
