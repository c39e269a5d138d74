"""Every run of a report is read here, checked to be comparable with the others, and sorted by method and game."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from oppo_actors.fields import Flat
from oppo_dist.errors import Damaged, InputError, suggestion
from oppo_dist.report.choices import NO_CHOICES, Choices, Limits
from oppo_dist.report.digest import Digest, Timeline, digest, timeline_of
from oppo_dist.report.drawing import LineStyle, line_styles
from oppo_dist.report.estimators import DEFAULT, ESTIMATORS
from oppo_dist.report.file_runs import FileRun
from oppo_dist.report.found_run import FoundRun, exploration
from oppo_dist.report.game_names import game_named
from oppo_dist.report.parts import Cell
from oppo_dist.report.pool import ByGame, pool_of
from oppo_dist.report.selection import select
from oppo_dist.report.sources import Sources
from oppo_dist.report.time_axis import TimeAxis
from oppo_dist.report.tuning import Tuning, tune
from oppo_dist.report.wording import listing
from oppo_dist.store.study_reader import damage_among_runs

Value = TypeVar("Value")


@dataclass(frozen=True)
class Results:
    sources: Sources
    digests: list[Digest]
    timelines: dict[str, Timeline]
    """There is one for each game in which a run has begun."""
    methods: dict[str, ByGame]
    """These are the begun runs by method and game. A method with a grid has only the runs of its winning point."""
    tunings: dict[str, Tuning]
    baseline: str
    estimator: str
    colours: dict[str, str]  # Those that the user chose.
    axis: TimeAxis
    score_limits: dict[str, Limits]  # The range of the score axis in each game.
    targets: dict[str, float]  # The score to reach, in each game that has one.

    @property
    def own_methods(self) -> list[str]:
        return [method for method in self.methods if not isinstance(self.example(method), FileRun)]

    @property
    def file_methods(self) -> list[str]:
        return [method for method in self.methods if isinstance(self.example(method), FileRun)]

    def runs(self, method: str, game: str) -> list[Digest]:
        return self.methods[method].get(game, [])

    def example(self, method: str) -> FoundRun:
        return next(iter(self.methods[method].values()))[0].run

    @property
    def styles(self) -> dict[str, LineStyle]:
        """Each method has one colour and dash in every figure. Those from files are dashed."""
        return line_styles(self.methods, self.baseline, self.colours, self.file_methods)

    def by_method(self, game: str, cell: Callable[[list[Digest]], Cell]) -> list[Cell]:
        """Return a table's row for one game: for each method, what `cell` makes of its runs."""
        return [cell(self.runs(method, game)) for method in self.methods]


def read_results(
    sources: Sources,
    baseline: str | None = None,
    window: int | None = None,
    estimator: str = DEFAULT,
    skip_damaged: bool = False,
    choices: Choices = NO_CHOICES,
) -> Results:
    """Read the runs' tables. Unless `skip_damaged`, damage is refused, since leaving runs out changes the numbers."""
    selection = select(sources, choices)
    sources = selection.sources
    baseline = None if baseline is None else selection.names.find("--baseline", baseline)
    games = list(dict.fromkeys(run.env for run in sources.runs))
    limits = dict.fromkeys(games, (None, None)) | _by_game("--ylim", choices.y_limits, games)
    targets = _by_game("--target", choices.targets, games)
    _check_poolable(sources.runs)
    begun: dict[str, list[FoundRun]] = defaultdict(list)
    for run in sources.runs:
        if run.reach:
            begun[run.env].append(run)
    timelines = {game: timeline_of(runs, window) for game, runs in begun.items()}

    runs, digests = list(sources.runs), []
    points: dict[str, dict[str, ByGame]] = {method: {} for method in selection.order}
    for number, run in enumerate(runs):
        if run.reach:
            try:
                digests.append(digest(run, timelines[run.env], ESTIMATORS[estimator]))
            except Damaged as error:
                runs[number] = replace(run, damage=str(error))
            else:
                points[run.method].setdefault(run.point, {}).setdefault(run.env, []).append(digests[-1])
    if (damage := sources.unreadable + [run.damage for run in runs if run.damage]) and not (skip_damaged and digests):
        raise damage_among_runs(damage, "; --skip-damaged reports on the others" if digests else "")
    if not digests:
        states = listing((f"{run} is {run.state}" + (f" ({run.problem})" if run.problem else "") for run in runs), 3)
        raise InputError(f"no run has recorded anything to report yet: {states}")

    pools = {method: pool_of(own, timelines) for method, own in points.items() if any(own)}
    tunings = {method: tune(pool) for method, pool in pools.items() if pool}
    methods = {
        method: own[tunings[method].winner.name] if method in tunings else next(iter(own.values()))
        for method, own in points.items()
        if own
    }
    sources, baseline = replace(sources, runs=runs), baseline or _usual_baseline(sources)
    axis = TimeAxis(choices.unit, choices.x_limits)
    return Results(
        sources, digests, timelines, methods, tunings, baseline, estimator, selection.colours, axis, limits, targets
    )


def _check_poolable(runs: Sequence[FoundRun]) -> None:
    """Refuse runs that play under different protocols, and seeds of one method whose settings differ."""
    of_kind: dict[str, FoundRun] = {}
    of_seeds: dict[tuple[str, str, str], FoundRun] = {}
    for run in (run for run in runs if run.settings):
        first = of_kind.setdefault(run.family.kind, run)
        if lines := _differences(first.protocol, run.protocol):
            raise InputError(
                f"{first.folder} and {run.folder} follow different protocols, so their scores cannot be pooled; "
                f"give each protocol's runs a report of their own:{lines}"
            )
        first = of_seeds.setdefault((run.env, run.method, run.point), run)
        if lines := _differences(first.method_settings, run.method_settings):
            raise InputError(
                f"{first.folder} and {run.folder} are listed as seeds of {run.method}, and their settings differ; "
                f"move one away, or name the run folders in place of the study:{lines}"
            )


def _differences(first: Flat, second: Flat) -> str:
    keys = [key for key in first | second if first.get(key) != second.get(key)]
    return "".join(f"\n  {key}: {reprlib.repr(first.get(key))} and {reprlib.repr(second.get(key))}" for key in keys)


def _usual_baseline(sources: Sources) -> str:
    """Choose a study's baseline, or the first method with no bonus and no noise, or else the first."""
    named = [study.labels[study.index.baseline] for study in sources.studies if study.index.baseline in study.labels]
    plain = [run.method for run in sources.runs if run.settings and not exploration(run.settings)]
    return [*named, *plain, sources.runs[0].method][0]


def _by_game(flag: str, given: Mapping[str, Value], games: list[str]) -> dict[str, Value]:
    """Return a flag's values under the names that the runs store. The one under "" is for all other games."""
    values = dict.fromkeys(games, given[""]) if "" in given else {}
    for name in filter(None, given):
        if (game := game_named(name, games)) not in games:
            raise InputError(
                f"{flag} {name!r} is not among the games{suggestion(name, games)}. They are {', '.join(games)}"
            )
        values[game] = given[name]
    return values
