"""`Results`: the runs of a report, loaded and grouped by method and task. All sections are made from it.

Searches have `Results` of their own, so that no section can set one beside a policy.
"""

import reprlib
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from oppo_dist.errors import Damaged, InputError
from oppo_dist.report.comparison import RunsByTask, ScoreRange, compare, score_ranges
from oppo_dist.report.drawing import LineStyle, line_styles
from oppo_dist.report.estimators import ESTIMATORS
from oppo_dist.report.loading import LoadedRun, Timeline, load_csv_run, load_stored_run, make_timeline, with_areas
from oppo_dist.report.options import NO_LIMITS, Limits, ReportOptions
from oppo_dist.report.runs import FoundRun, group_by, without_defaults
from oppo_dist.report.searches import load_search
from oppo_dist.report.selection import Selection, select_methods
from oppo_dist.report.sources import Sources
from oppo_dist.report.tasks import ReportedTask, values_by_task
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.tuning import Tuning, tune
from oppo_dist.report.wording import abbreviate_range, listing
from oppo_dist.store.study_reader import combine_damage


@dataclass(frozen=True)
class Results:
    """The policies of a report, or its searches, and its options with their names of methods and tasks resolved."""

    options: ReportOptions
    sources: Sources  # With every run, also those that are missing or damaged.
    loaded: list[LoadedRun]  # The runs that have begun and could be read, at every point of a grid.
    timelines: dict[ReportedTask, Timeline]  # For each task in which a run has begun.
    methods: dict[str, RunsByTask]  # The loaded runs. A method with a grid has only those of its winning point.
    tunings: dict[str, Tuning]  # For each method with a grid.
    baseline: str
    colours: dict[str, str]  # Only those that the user chose.
    y_limits: dict[ReportedTask, Limits]  # Only for the tasks that have them, as are the next two.
    targets: dict[ReportedTask, float]
    ranges: dict[ReportedTask, ScoreRange]
    are_searches: bool = False
    searches: "Results | None" = None  # The policies' results hold the searches', if the report has any.

    @property
    def parts(self) -> "list[Results]":
        """The results themselves and any searches', for what concerns the whole report."""
        return [self, self.searches] if self.searches else [self]

    @property
    def restarted_methods(self) -> list[str]:
        return [method for method in self.methods if self.first_run(method).search_frames]

    @property
    def scored(self) -> str:
        """What the runs' scores are of, in words that follow `score`."""
        return "of a search's best path" if self.are_searches else "of training episodes"

    @property
    def trained_methods(self) -> list[str]:
        """The methods that are not from CSV files."""
        return [method for method in self.methods if not self.first_run(method).csv]

    @property
    def csv_methods(self) -> list[str]:
        return [method for method in self.methods if self.first_run(method).csv]

    @property
    def given_methods(self) -> list[str]:
        """The methods from CSV files whose scores are taken as given, since they are not of single episodes."""
        return list(dict.fromkeys(run.method for run in self.loaded if run.csv and run.csv.is_given))

    @cached_property
    def styles(self) -> dict[str, LineStyle]:
        """Each method's colour and dash, which are the same in every figure."""
        return line_styles(self.methods, self.baseline, self.colours, dashed=self.csv_methods)

    @property
    def time_axis(self) -> TimeAxis:
        return TimeAxis(self.options.time_unit, self.options.x_limits)

    @cached_property
    def has_grid(self) -> bool:
        return any(run.grid for run in self.sources.runs)

    def methods_in(self, groups: Collection[Container[str]]) -> list[str]:
        """Return the methods that are in any of the groups, in the report's order."""
        return [method for method in self.methods if any(method in group for group in groups)]

    def first_run(self, method: str) -> LoadedRun:
        return next(iter(self.methods[method].values()))[0]

    def runs(self, method: str, task: ReportedTask) -> list[LoadedRun]:
        return self.methods[method].get(task, [])

    def by_task(
        self, keep: Callable[[LoadedRun], object] = lambda run: True
    ) -> dict[ReportedTask, dict[str, list[LoadedRun]]]:
        """Return the runs of `methods` that `keep` accepts, by task and method. No task or method is empty."""
        runs = (run for task in self.timelines for method in self.methods for run in self.runs(method, task))
        by_task = group_by(filter(keep, runs), lambda run: run.task)
        return {task: group_by(of_task, lambda run: run.method) for task, of_task in by_task.items()}

    def window_words(self, tasks: Iterable[ReportedTask]) -> str:
        """Describe these tasks' averaging window for a caption, as in `the last 1M frames`."""
        windows = {self.timelines[task].window for task in tasks}
        return f"the last {abbreviate_range(windows)} frames" + ("" if len(windows) == 1 else " (by task)")

    def score_words(self, tasks: Iterable[ReportedTask] | None = None) -> str:
        """Say which scores a caption means, in words that follow `score`. With `tasks`, name their window too."""
        if self.are_searches:
            return self.scored
        if len(self.given_methods) == len(self.methods):
            return "as the files give it"
        words = self.scored if tasks is None else f"of the training episodes of {self.window_words(tasks)}"
        averaged = [method for method in self.csv_methods if method not in self.given_methods]
        origins = {"from files, as given": self.given_methods, "from files of episodes": averaged}
        notes = [f"{origin}: {listing(methods)}" for origin, methods in origins.items() if methods]
        return f"{words} ({'; '.join(notes)})" if notes else words


def load_results(sources: Sources, options: ReportOptions) -> Results:
    """Load the chosen methods' runs, group them, and pick the winner of each grid. Return the policies' results."""
    selection = select_methods(sources, options)
    sources = selection.sources
    _check_seeds_agree([run for run in sources.runs if run.stored])
    results = _load_part(selection, options, are_searches=False)
    if any(run.is_search for run in sources.runs):
        results = replace(results, searches=_load_part(selection, _for_searches(options, results), are_searches=True))

    runs = [run for part in results.parts for run in part.sources.runs]
    has_loaded = any(part.loaded for part in results.parts)
    damage = sources.unreadable + [run.damage for run in runs if run.damage]
    if damage and not (options.skip_damaged and has_loaded):  # Leaving runs out changes the numbers, so it is opt-in.
        raise combine_damage(damage, "; --skip-damaged reports on the others" if has_loaded else "")
    if not has_loaded:
        states = (f"{run} is {run.state}" + (f" ({run.problem})" if run.problem else "") for run in runs)
        raise InputError(f"no run has recorded anything to report yet: {listing(states, 3)}")
    return results


def _for_searches(options: ReportOptions, policies: Results) -> ReportOptions:
    """Where the policies are drawn against episodes, the searches are drawn against frames."""
    if not policies.time_axis.counts_episodes:
        return options
    if not policies.loaded:
        raise InputError("--x-axis cannot be episodes, since a search plays none; choose frames or steps")
    return replace(options, time_unit=None, x_limits=NO_LIMITS)


def _load_part(selection: Selection, options: ReportOptions, are_searches: bool) -> Results:
    """Load either the policies or the searches. A flag may name a task of either."""
    tasks = selection.sources.tasks
    of_scores = {name: ends for name, ends in options.y_limits.items() if name not in map(str, options.metrics)}
    y_limits = values_by_task("--ylim", of_scores, tasks)
    targets = values_by_task("--target", options.targets, tasks)
    ranges = score_ranges(tasks, values_by_task("--score-range", options.score_ranges, tasks))

    found = [run for run in selection.sources.runs if run.is_search == are_searches]
    begun = group_by((run for run in found if run.frames), lambda run: run.task)
    timelines = {task: make_timeline(begun[task], options.window) for task in tasks if task in begun}
    runs = [_try_to_load(run, timelines, options) for run in found]
    sources = selection.sources._replace(runs=with_areas(runs, timelines))
    loaded = [run for run in sources.runs if isinstance(run, LoadedRun)]

    methods = {}
    tunings = {}
    by_method = group_by(loaded, lambda run: run.method)
    for method in sorted(by_method, key=selection.methods.index):
        by_point = group_by(by_method[method], lambda run: run.grid_point)
        points = {point: group_by(runs, lambda run: run.task) for point, runs in by_point.items()}
        methods[method] = next(iter(points.values()))
        if any(points) and (comparison := compare(points, timelines)):  # Without a grid, the one point is "".
            tunings[method] = tune(comparison, ranges)
            methods[method] = points[tunings[method].winner.name]
    return Results(
        options=options,
        sources=sources,
        loaded=loaded,
        timelines=timelines,
        methods=methods,
        tunings=tunings,
        baseline=selection.baseline,
        colours=selection.colours,
        y_limits=y_limits,
        targets=targets,
        ranges=ranges,
        are_searches=are_searches,
    )


def _try_to_load(run: FoundRun, timelines: Mapping[ReportedTask, Timeline], options: ReportOptions) -> FoundRun:
    """Return a `LoadedRun`, unless the run has not begun or its tables turn out to be damaged."""
    estimator = ESTIMATORS[options.estimator]
    if run.csv:
        return load_csv_run(run, timelines[run.task], estimator)
    if not run.frames:
        return run
    try:
        if run.is_search:
            return load_search(run, timelines[run.task], options.metrics)
        return load_stored_run(run, timelines[run.task], estimator, options.metrics)
    except Damaged as error:
        return replace(run, damage=str(error))


def _check_seeds_agree(runs: Sequence[FoundRun]) -> None:
    """Refuse runs that a study lists as seeds of one method, if their settings differ."""
    firsts: dict[tuple[ReportedTask, str, str], FoundRun] = {}
    for run in runs:
        first = firsts.setdefault((run.task, run.method, run.grid_point), run)
        if first.signature != run.signature:
            keys = without_defaults(first.method_settings) | without_defaults(run.method_settings)
            pairs = {key: (first.method_settings.get(key), run.method_settings.get(key)) for key in keys}
            differences = "".join(
                f"\n  {key}: {reprlib.repr(one)} and {reprlib.repr(other)}"
                for key, (one, other) in pairs.items()
                if repr(one) != repr(other)
            )
            raise InputError(
                f"{first.folder} and {run.folder} are listed as seeds of {run.method}, and their settings differ; "
                f"move one away, or name the run folders in place of the study:{differences}"
            )
