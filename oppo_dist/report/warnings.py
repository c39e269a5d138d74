"""The warnings at the head of a report, which say what a reader must know before trusting its numbers."""

from collections.abc import Iterable, Iterator

import numpy as np

from oppo_actors.envs.score_ranges import keeps_rewards
from oppo_dist.config.privacy import without_secrets
from oppo_dist.errors import many
from oppo_dist.report.drawing import font_lacks
from oppo_dist.report.loading import LoadedRun, Timeline
from oppo_dist.report.results import Results
from oppo_dist.report.runs import FoundRun, first_line
from oppo_dist.report.wording import abbreviate, listing

ENOUGH_SEEDS = 5
"""Imagawa et al. and Taïga et al. both use this many seeds on Atari."""
ENOUGH_EPISODES = 5
"""The default window of a million frames holds nine of the longest episodes that Atari allows."""


def general_warnings(results: Results) -> list[str]:
    """Return the warnings that belong to no one section."""
    kinds = _about_states, _about_final_scores, _about_csv_files, _about_seeds, _about_policies, _about_runs
    return [*results.sources.warnings, *(warning for kind in kinds for warning in kind(results))]


def duplicate_experiment_warning(runs: Iterable[LoadedRun]) -> str:
    """Name the labels that stand for one experiment, which a reader would take for a comparison. Return "" if none do.

    Two labels are one experiment on a task if their settings are equal, or if a seed trained to the same weights
    under both, as it does when the setting in which they differ has no effect.
    """
    experiments: dict[tuple, list[LoadedRun]] = {}
    for run in (run for run in runs if run.stored):
        experiments.setdefault((run.task, run.signature), []).append(run)
        if run.summary.get("updates") and run.summary.get("weights_sha256"):
            experiments.setdefault((run.task, run.seed, run.summary["weights_sha256"]), []).append(run)
    labels = [(same[0].task, dict.fromkeys(run.label for run in same)) for same in experiments.values()]
    duplicates = dict.fromkeys(f"{' and '.join(names)} in {task.title}" for task, names in labels if len(names) > 1)
    warning = f"One experiment stands under several labels, which therefore compare nothing: {listing(duplicates)}."
    return warning if duplicates else ""


def _all_loaded(results: Results) -> list[LoadedRun]:
    return [run for part in results.parts for run in part.loaded]


def _about_states(results: Results) -> Iterator[str]:
    runs = [run for part in results.parts for run in part.sources.runs]
    if causes := [without_secrets(first_line(error)) for error in results.sources.unreadable]:
        yield f"Damaged and left out, {many(len(causes), 'run')}: {listing(causes)}."
    for state in ("failed", "damaged", "missing", "unfinished"):
        if names := [_with_progress(run) for run in runs if run.state == state]:
            yield f"{state.capitalize()}, {len(names):,} of {many(len(runs), 'run')}: {listing(names)}."
    if warning := duplicate_experiment_warning(_all_loaded(results)):
        yield warning


def _with_progress(run: FoundRun) -> str:
    progress = f", at {abbreviate(run.frames)} of {abbreviate(run.budget)} frames" if run.frames else ""
    return f"{run}{progress}" + (f" ({run.problem})" if run.problem else "")


def _about_final_scores(results: Results) -> Iterator[str]:
    early = []
    for part in results.parts:
        for task, timeline in part.timelines.items():
            largest_budget = max((run.budget for run in part.loaded if run.task == task), default=0)
            title = f"the searches of {task.title}" if part.are_searches else task.title
            if timeline.final < largest_budget:
                early.append(f"{title} at {abbreviate(timeline.final)} of {abbreviate(largest_budget)} frames")
    if early:
        yield f"Not every run goes equally far, so final scores and areas are taken early: {listing(early)}."
    if unscored := [run for run in _all_loaded(results) if not run.has_final_score]:
        yield (
            f"Without a score at the frames compared, and so in no final score, area or aggregate, "
            f"{many(len(unscored), 'run')}: {listing(unscored)}."
        )
    if any(run.episodes and np.isnan(run.curves["score"]).all() for run in results.loaded):
        yield (
            "A run has no score until each of its environments has ended an episode, since the first to end are the "
            "short ones. Train it further, or see those episodes with --estimator papers."
        )


def _about_csv_files(results: Results) -> Iterator[str]:
    if results.csv_methods and results.trained_methods:
        yield (
            "Nothing shows whether the scores from files follow the runs' protocol, or are averaged in the same way: "
            f"{listing(results.csv_methods)}."
        )
    given = [run for run in results.loaded if run.csv and run.csv.is_given and run.has_final_score]
    finals = {run: results.timelines[run.task].final for run in given}
    if jagged := [run for run in given if _is_jagged(run, results.timelines[run.task])]:
        yield (
            f"The files' scores are taken as given, and jump from row to row in "
            f"{listing(jagged, 4)}. If each row is a single episode, give --csv-score :episodes to average them."
        )
    if far := [run for run, final in finals.items() if run.csv and abs(run.csv.frames - final).min() > 0.01 * final]:
        yield (
            f"The files have no row near the frames compared, so the final scores of {many(len(far), 'run')} are "
            f"read off the line between two rows: {listing(far, 4)}."
        )
    if no_area := [run for run in finals if np.isnan(run.area)]:
        yield f"The files' curves begin too late to have an area in {many(len(no_area), 'run')}: {listing(no_area, 4)}."


def _is_jagged(run: LoadedRun, timeline: Timeline) -> bool:
    """Return whether a file's last scores scatter as those of single episodes do: by a tenth of the curve's range."""
    assert run.csv is not None
    frames = run.csv.frames
    scores = run.csv.scores
    last = scores[(frames > timeline.final - timeline.window) & (frames <= timeline.final)]
    return len(last) >= ENOUGH_EPISODES and np.abs(np.diff(last)).mean() > 0.1 * np.ptp(scores)


def _about_seeds(results: Results) -> Iterator[str]:
    seeds = {
        (method, task): sum(run.has_final_score for run in part.runs(method, task))
        for part in results.parts
        for method in part.methods
        for task in part.timelines
    }
    few = sorted((pair for pair, count in seeds.items() if 0 < count < ENOUGH_SEEDS), key=lambda pair: seeds[pair])
    if few:
        where = listing((f"{method} in {task.title} has {seeds[method, task]}" for method, task in few), 4)
        if len(few) > 1 and max(seeds.values()) < ENOUGH_SEEDS:
            where = f"no method has more than {max(seeds.values())} in any task"
        yield (
            f"Too few seeds: {where}. With fewer than {ENOUGH_SEEDS}, differences may be chance and bootstrap "
            "intervals are too narrow."
            + (" One seed gives no deviation and no interval." if seeds[few[0]] == 1 else "")
        )


def _about_policies(results: Results) -> Iterator[str]:
    runs = [run for run in results.loaded if not run.csv]
    if noisy := [run for run in runs if run.has_final_score and run.final_episodes < ENOUGH_EPISODES]:
        yield (
            f"Fewer than {ENOUGH_EPISODES} episodes are behind the final scores of {many(len(noisy), 'run')}, so those "
            f"are noisy; a longer --window steadies them: {listing(noisy, 4)}."
        )
    if wrapped := [f"{run} ({run.wrapped:,})" for run in runs if run.wrapped]:
        yield (
            "The game's score counter rolled over in some episodes. They count with their true scores, except for any "
            f"that were stored in format 1 or 2, which are too low: {listing(wrapped)}."
        )
    if results.restarted_methods and results.time_axis.counts_episodes:
        yield (
            "Against episodes, restarted ones count too, and the cost of a search does not show: "
            f"{listing(results.restarted_methods)}. Against frames it does."
        )


def _about_runs(results: Results) -> Iterator[str]:
    runs = [run for run in _all_loaded(results) if not run.csv]
    if warned := [run for run in runs if run.summary.get("warnings")]:
        yield f"The environment could not be reproduced from its seed, as the summary says, in: {listing(warned, 4)}."
    if shaped := dict.fromkeys(run.method for run in runs if not keeps_rewards(run.method_settings)):
        yield (
            "A score adds up the rewards that leave the last wrapper, and these methods have wrappers of their own: "
            f"{listing(shaped)}. If one changes the rewards, put it in the task, so that all methods are scored alike."
        )
    for library in ("oppo-dist", "ale-py"):
        versions = {run.summary.get("versions", {}).get(library) for run in runs} - {None}
        if len(versions) > 1:
            yield f"The runs were made with different versions of {library}: {listing(sorted(versions))}."
    if labels := [method for part in results.parts for method in part.methods if font_lacks(method)]:
        yield f"The figures' font lacks some characters of these labels, and shows boxes: {listing(labels)}."
