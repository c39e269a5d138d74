"""Refusing to pool what does not belong together."""

import reprlib
from collections.abc import Sequence

from oppo_actors.fields import Flat
from oppo_dist.errors import InputError
from oppo_dist.report.found_run import FoundRun


def protocol(run: FoundRun) -> Flat:
    """The settings that change the game itself, and so what a score means."""
    return {key: value for key, value in run.settings.items() if key.startswith(f"{run.family.kind}.")}


def check_poolable(runs: Sequence[FoundRun]) -> None:
    of_kind: dict[str, FoundRun] = {}
    of_seeds: dict[tuple[str, str, str], FoundRun] = {}
    for run in (run for run in runs if run.settings):
        first = of_kind.setdefault(run.family.kind, run)
        if lines := _differences(protocol(first), protocol(run)):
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
