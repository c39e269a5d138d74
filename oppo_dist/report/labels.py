"""Every method in a report gets a label, and runs share a label only if they share their settings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from oppo_actors.fields import Flat
from oppo_dist.report.found_run import FoundRun, method_label, without_defaults
from oppo_dist.report.wording import assignments, setting

_Signatures = dict[tuple[str, str], set[str]]


def labelled(runs: Sequence[FoundRun]) -> list[FoundRun]:
    """Label runs outside any study by learner and bonus, and by as few other settings as tell them apart."""
    namesakes: dict[tuple[str, str], dict[str, Flat]] = defaultdict(dict)
    for run in runs:
        namesakes[run.family.kind, method_label(run.settings)][run.signature] = run.method_settings
    labels = {}
    for (kind, name), methods in namesakes.items():
        keys = _telling_keys([without_defaults(settings) for settings in methods.values()])
        for signature, settings in methods.items():
            own = assignments((key, _brief(key, settings[key])) for key in keys if key in settings)
            labels[kind, signature] = f"{name} ({own})" if own else name
    runs = [replace(run, method=labels[run.family.kind, run.signature]) for run in runs]
    return sorted(runs, key=lambda run: (run.method, run.seed))


def differing_keys(methods: Iterable[Flat]) -> list[str]:
    methods = list(methods)
    keys = dict.fromkeys(key for settings in methods for key in settings)
    return [key for key in keys if len({repr(settings[key]) for settings in methods if key in settings}) > 1]


def distinct_labels(groups: Sequence[Sequence[FoundRun]], names: Sequence[str]) -> list[dict[str, str]]:
    """Map each group's method names to labels, adding the group's name where an earlier one means other settings."""
    taken: dict[str, _Signatures] = {}
    renamed: list[dict[str, str]] = []
    for runs, name in zip(groups, names, strict=True):
        methods: dict[str, _Signatures] = {run.method: {} for run in runs}
        for run in runs:
            if run.settings:
                methods[run.method].setdefault((run.family.kind, run.point), set()).add(run.signature)
        renamed.append({})
        for method, signatures in methods.items():
            label, attempt = method, 0
            while label in renamed[-1].values() or not _agree(taken.get(label, {}), signatures):
                attempt += 1
                label = f"{method} ({name}{f', {attempt}' if attempt > 1 else ''})"
            taken[label] = signatures | taken.get(label, {})
            renamed[-1][method] = label
    return renamed


def _agree(first: _Signatures, second: _Signatures) -> bool:
    """Return whether two methods have equal settings wherever both have runs, and a grid in both or in neither."""
    return len({bool(point) for _, point in (*first, *second)}) < 2 and all(
        first[key] & second[key] for key in first.keys() & second.keys()
    )


def _telling_keys(methods: list[Flat]) -> list[str]:
    """Greedily choose a few keys whose values tell all of these methods apart."""

    def groups(keys: list[str]) -> int:
        return len({tuple(repr(settings.get(key, ...)) for key in keys) for settings in methods})

    candidates = list(dict.fromkeys(key for settings in methods for key in settings))
    chosen: list[str] = []
    while groups(chosen) < len(methods):
        chosen.append(max(candidates, key=lambda key: groups([*chosen, key])))
    return chosen


def _brief(key: str, value: object) -> object:
    return setting(value)[:8] if "sha256" in key.split(".") else value
