"""A report is made here: the runs are found and read, the sections are built, and the files are written."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from oppo_actors.fields import Flat
from oppo_dist.config.keys import FILE_TEXTS
from oppo_dist.errors import many
from oppo_dist.report.cautions import cautions
from oppo_dist.report.choices import NO_CHOICES, Choices, Size
from oppo_dist.report.curve_panels import window_words
from oppo_dist.report.drawing import rendered
from oppo_dist.report.estimators import DEFAULT, ESTIMATORS
from oppo_dist.report.fitting import SMALLEST_POINTS, fitted
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.output import PAGE, earlier_files, write_files
from oppo_dist.report.page import page
from oppo_dist.report.parts import Files, Plot, Section, Table
from oppo_dist.report.results import Results, read_results
from oppo_dist.report.sections import (
    aggregates,
    areas,
    evaluations,
    exploration,
    heat_maps,
    inventory,
    learning,
    sweeps,
    target,
)
from oppo_dist.report.sources import find_runs
from oppo_dist.report.table_formats import as_csv, as_latex
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.twins import twins_note
from oppo_dist.report.wording import assignments, listing
from oppo_dist.store.folder import Folder


@dataclass(frozen=True)
class WrittenReport:
    contents: str  # How many runs, methods and tasks the report covers, in words.
    files: list[str]
    warnings: list[str]


def write_report(
    locations: Sequence[str],
    out: Folder,
    baseline: str | None = None,
    window: int | None = None,
    estimator: str = DEFAULT,
    skip_damaged: bool = False,
    choices: Choices = NO_CHOICES,
) -> WrittenReport:
    """Write a report on the runs, studies and CSV files at `locations`. Nothing is written until all is made."""
    earlier_files(out)  # An unsuitable folder is refused before any work is done.
    results = read_results(find_runs(locations, choices.share), baseline, window, estimator, skip_damaged, choices)
    sections = sections_of(results)
    if choices.size:
        sections = [_resized(section, choices.size) for section in sections]
    warnings = cautions(results) + [warning for section in sections for warning in section.warnings]
    sections = [section for section in sections if section.parts]

    files = sweeps.winner_files(results) | {"tables/curves.csv": inventory.curve_rows(results)}
    files |= heat_maps.files(results) | evaluations.files(results) | part_files(sections)
    facts = _facts(results)
    files[PAGE] = page(_title(results), facts, warnings, sections, files)
    with out.locked():
        write_files(out, files)
    return WrittenReport(facts["Runs"], sorted(files), warnings)


def part_files(sections: Sequence[Section]) -> Files:
    """Return each plot and each table in the formats that the page links to."""
    files: Files = {}
    for part in (part for section in sections for part in section.parts):
        if isinstance(part, Plot):
            files |= {f"figures/{part.name}.{suffix}": data for suffix, data in rendered(part).items()}
        else:
            files |= {f"tables/{part.name}.csv": as_csv(part), f"tables/{part.name}.tex": as_latex(part)}
    return files


def sections_of(results: Results) -> list[Section]:
    """Return the page's sections in order. One that has nothing to show has no parts, and may still warn."""
    others = target, evaluations, areas, aggregates, exploration, sweeps, inventory
    sections = [learning.curves(results), learning.scores(results), *(module.section(results) for module in others)]
    compared = (run for tasks in results.methods.values() for runs in tasks.values() for run in runs)
    if note := twins_note(compared):
        return [replace(section, parts=[_noted(part, note) for part in section.parts]) for section in sections]
    return sections


def _noted(part: Plot | Table, note: str) -> Plot | Table:
    """Add a note where it leaves the page with the part: a table's unit is in its CSV and its LaTeX."""
    if isinstance(part, Plot):
        return replace(part, caption=f"{part.caption} {note}")
    return replace(part, unit=f"{part.unit}. {note.removesuffix('.')}")


def _resized(section: Section, size: Size) -> Section:
    pairs = [fitted(part, size) if isinstance(part, Plot) else (part, True) for part in section.parts]
    warnings = [
        f"The figure {part.name} has the size asked for, but its labels do not fit even at {SMALLEST_POINTS} points. "
        "Give a larger --size, a width alone, fewer methods or shorter names."
        for part, is_legible in pairs
        if not is_legible
    ]
    return replace(section, parts=[part for part, _ in pairs], warnings=section.warnings + warnings)


def _title(results: Results) -> str:
    if studies := dict.fromkeys(study.index.name for study in results.sources.studies):
        return ", ".join(studies)
    tasks = [task.title for task in results.timelines]
    return ", ".join(tasks) if len(tasks) < 4 else many(len(tasks), "task")


def _facts(results: Results) -> dict[str, str]:
    runs, timelines = results.sources.runs, results.timelines.values()
    tasks, methods = len({run.task for run in runs}), len({run.method for run in runs})
    done = sum(run.state == "done" for run in runs)
    definition = ESTIMATORS[results.estimator].definition.format(window=window_words(timelines))
    facts = {"Runs": f"{many(len(runs), 'run')} of {many(methods, 'method')} in {many(tasks, 'task')}; {done:,} done"}
    if results.own_methods:
        facts["Score"] = (
            "The raw score of whole training episodes, without clipping or bonus; not of evaluation episodes."
        )
        facts["Estimator"] = f"{results.estimator}: {definition}."
    if results.file_methods:
        paths = {m: dict.fromkeys(run.location for run in runs if run.method == m) for m in results.file_methods}
        sources = "; ".join(f"{method} from {listing(own, 3)}" for method, own in paths.items())
        facts["From files"] = f"{sources}. These scores are as given, with straight lines between the rows."
    facts["Budgets"] = TimeAxis().label(timelines)
    if protocol := _common_protocol(results.sources.runs):
        facts["Protocol"] = assignments(protocol.items())
    if methods > 1:
        facts["Baseline"] = results.baseline
    if results.tunings:
        facts["Winners"] = "; ".join(f"{method}: {tuning.winner.name}" for method, tuning in results.tunings.items())
    return facts


def _common_protocol(runs: Sequence[FoundRun]) -> Flat:
    """Return the families' settings on which all their runs agree. The tasks' titles show the others."""
    values = defaultdict(set)
    for run in runs:
        for key, value in run.settings.items():
            if key.startswith(f"{run.family.kind}.") and key not in FILE_TEXTS:
                values[key].add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}
