"""Every run of a report, read and sorted by method and game."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from oppo_dist.errors import Damaged, InputError, suggestion
from oppo_dist.report.digest import Digest, digest
from oppo_dist.report.estimators import DEFAULT, ESTIMATORS
from oppo_dist.report.found_run import FoundRun, exploration
from oppo_dist.report.pool import ByGame, pool_of
from oppo_dist.report.protocols import check_poolable
from oppo_dist.report.sources import Sources
from oppo_dist.report.timeline import Timeline, timeline_of
from oppo_dist.report.tuning import Tuning, tune
from oppo_dist.report.wording import listing
from oppo_dist.store.study_reader import damage_among_runs


@dataclass(frozen=True)
class Results:
    sources: Sources
    digests: list[Digest]
    timelines: dict[str, Timeline]
    """By game, for those in which a run has begun."""
    methods: dict[str, ByGame]
    """Those with a run that has begun. One with a grid is represented by its winner."""
    tunings: dict[str, Tuning]
    baseline: str
    estimator: str

    def runs(self, method: str, game: str) -> list[Digest]:
        return self.methods[method].get(game, [])

    def counted(self, method: str, game: str) -> list[Digest]:
        return [run for run in self.runs(method, game) if run.counts]

    def example(self, method: str) -> FoundRun:
        return next(iter(self.methods[method].values()))[0].run


def read_results(
    sources: Sources,
    baseline: str | None = None,
    window: int | None = None,
    estimator: str = DEFAULT,
    skip_damaged: bool = False,
) -> Results:
    """Damaged runs are refused, since numbers without them would differ, unless `skip_damaged`."""
    check_poolable(sources.runs)
    begun: dict[str, list[FoundRun]] = defaultdict(list)
    for run in sources.runs:
        if run.reach:
            begun[run.env].append(run)
    timelines = {game: timeline_of(runs, window) for game, runs in begun.items()}

    runs, digests = list(sources.runs), []
    points: dict[str, dict[str, ByGame]] = {run.method: {} for run in runs}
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
    return Results(
        replace(sources, runs=runs), digests, timelines, methods, tunings, _baseline(sources, baseline), estimator
    )


def _baseline(sources: Sources, given: str | None) -> str:
    """The one given, or a study's, or else the first method that has no bonus and no noise, or else the first."""
    labels = list(dict.fromkeys(run.method for run in sources.runs))
    if given is not None:
        return _match(given, labels)
    named = [study.labels[study.index.baseline] for study in sources.studies if study.index.baseline in study.labels]
    plain = [run.method for run in sources.runs if run.settings and not exploration(run.settings)]
    return next(iter(named + plain + labels))


def _match(given: str, labels: Sequence[str]) -> str:
    matches = [given] if given in labels else [label for label in labels if label.lower() == given.strip().lower()]
    if len(matches) != 1:
        raise InputError(
            f"--baseline {given!r} is not among the methods"
            + suggestion(given, map(repr, labels), f"they are {listing(labels)}")
        )
    return matches[0]
