"""The labels of methods. Two runs share a label only if they share their settings, since they are averaged as seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from oppo_actors.fields import Flat
from oppo_actors.sources import names_file, split_reference
from oppo_dist.config.references import REFERENCE_KEYS
from oppo_dist.report.runs import FoundRun, agent_label, group_by, without_defaults
from oppo_dist.report.wording import assignments, setting_text

_Signatures = dict[tuple[str, str], set[str]]
"""The signatures of one method's runs, by their family of environments and their grid point."""


def label_single_runs(runs: Sequence[FoundRun]) -> list[FoundRun]:
    """Label runs outside any study by learner and bonus, and by as few other settings as tell them apart."""

    def kind(run: FoundRun) -> tuple[str, str]:
        agent = agent_label(run.settings)
        return run.task.family.kind, with_restarts(agent) if run.search_frames else agent

    labels = {}
    for (_, agent), similar in group_by(runs, kind).items():
        methods = {run.signature: run.method_settings for run in similar}
        keys = _distinguishing_keys([without_defaults(settings) for settings in methods.values()])
        for run in similar:
            settings = methods[run.signature]
            details = assignments((key, _short_value(key, settings[key])) for key in keys if key in settings)
            labels[run] = f"{agent} ({details})" if details else agent
    return sorted((replace(run, method=labels[run]) for run in runs), key=lambda run: (run.method, run.seed))


def with_restarts(label: str) -> str:
    """Return the label of a method that was trained with restarts. It says so, once."""
    return label if "restart" in label.lower() else f"{label} with restarts"


def unique_labels(runs: Sequence[FoundRun], source: str, taken: dict[str, _Signatures]) -> dict[str, str]:
    """Return a label for each method of one source, such as a study, and add those labels to `taken`.

    A method keeps its name, unless an earlier source used that name for other settings. Then `source` is appended.
    """
    labels: dict[str, str] = {}
    for method, seeds in group_by(runs, lambda run: run.method).items():
        begun = group_by((run for run in seeds if run.stored), lambda run: (run.task.family.kind, run.grid_point))
        signatures = {key: {run.signature for run in group} for key, group in begun.items()}
        label = method
        attempt = 0
        while label in labels.values() or not _are_one_method(taken.get(label, {}), signatures):
            attempt += 1
            label = f"{method} ({source})" if attempt == 1 else f"{method} ({source}, {attempt})"
        taken[label] = signatures | taken.get(label, {})
        labels[method] = label
    return labels


def relabel(runs: Sequence[FoundRun], labels: Mapping[str, str]) -> list[FoundRun]:
    """Return the runs of the methods that are in `labels`, under their new labels."""
    return [replace(run, method=labels[run.method]) for run in runs if run.method in labels]


def _are_one_method(first: _Signatures, second: _Signatures) -> bool:
    """Return whether two methods have equal settings wherever both have runs, and a grid in both or in neither."""
    has_grid = {bool(grid_point) for _, grid_point in (*first, *second)}
    return len(has_grid) < 2 and all(first[key] & second[key] for key in first.keys() & second.keys())


def _distinguishing_keys(methods: list[Flat]) -> list[str]:
    """Greedily choose a few keys whose values tell all of these methods apart."""

    def count_distinct(keys: list[str]) -> int:
        return len({tuple(repr(settings.get(key, ...)) for key in keys) for settings in methods})

    candidates = list(dict.fromkeys(key for settings in methods for key in settings))
    chosen: list[str] = []
    while count_distinct(chosen) < len(methods):
        chosen.append(max(candidates, key=lambda key: count_distinct([*chosen, key])))
    return chosen


def _short_value(key: str, value: object) -> object:
    """Cut a checksum to 8 characters, and call a user's code by its name. Leave any other value as it is."""
    if key in REFERENCE_KEYS and isinstance(value, str) and names_file(value):
        _, name = split_reference(value)  # The file's stored name is not the one that the user gave it.
        return f"own {name}"
    return setting_text(value)[:8] if "sha256" in key.split(".") else value
