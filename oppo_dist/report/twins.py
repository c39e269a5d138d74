"""Finds one experiment that stands under two labels, where a reader would take the two for a comparison."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from oppo_dist.report.digest import Digest
from oppo_dist.report.found_run import FoundRun
from oppo_dist.report.wording import listing


def twins_note(digests: Iterable[Digest]) -> str:
    """Return a sentence that names such labels, or nothing if there are none.

    Two labels are one experiment on a task if their settings are equal, or if a seed trained to the same weights
    under both, as it does when the setting that they differ in has no effect.
    """
    experiments: dict[Hashable, list[FoundRun]] = defaultdict(list)
    for run in (digest.run for digest in digests if not digest.is_from_file):
        experiments[run.task, run.signature].append(run)
        if run.summary.get("updates") and (weights := run.summary.get("weights_sha256")):
            experiments[run.task, run.seed, weights].append(run)
    twins = dict.fromkeys(filter(None, map(_twins, experiments.values())))
    return (
        f"One experiment stands under several labels, which therefore compare nothing: {listing(twins)}."
        if twins
        else ""
    )


def _twins(runs: list[FoundRun]) -> str:
    labels = dict.fromkeys(run.label for run in runs)
    return f"{' and '.join(labels)} in {runs[0].task.title}" if len(labels) > 1 else ""
