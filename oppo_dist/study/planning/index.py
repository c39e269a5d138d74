"""Building the content of `study.json` for a study that has been expanded.

Besides the tasks and the runs, the index holds the definition. `study_yaml` can write that as a study file again, and
the file must then give the same runs.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from oppo_actors.arguments import infer_types
from oppo_actors.fields import Flat, listed_names
from oppo_dist.config.held_out import read_entry
from oppo_dist.config.keys import in_open_section
from oppo_dist.config.references import EVAL_ENVS, held_out_entries
from oppo_dist.config.task import WRAPPERS, is_task_key
from oppo_dist.store.study_index import Method, StudyIndex, StudyRun, StudyTask
from oppo_dist.study.planning.combinations import Combination
from oppo_dist.study.reading.definition import StudyDefinition
from oppo_dist.study.reading.task_entries import TaskEntry
from oppo_dist.study.reading.values import Grid, without


def build_index(
    definition: StudyDefinition, combinations: list[Combination], tasks: list[StudyTask], runs: list[StudyRun]
) -> StudyIndex:
    storable = _StorableValues(combinations)
    budgets = Counter(combination.template.resolved.frames for combination in combinations)
    usual_budget, _ = budgets.most_common(1)[0]

    def written(entry: TaskEntry) -> str | Flat:
        """Return an entry as a study file gives it. Its budget is left out if the study's `frames` says the same."""
        frames = None if entry.frames == usual_budget else entry.frames
        settings = storable.settings(entry.settings)
        return replace(entry, settings=settings, grid=storable.grid(entry.grid), frames=frames).as_written()

    methods = {}
    for label, method in definition.methods.items():
        grid = storable.grid(_task_keys_only(method.grid)) | _effective_grid(label, combinations)
        methods[label] = Method(storable.settings(method.settings), grid)

    return StudyIndex(
        name=definition.name,
        envs=[written(entry) for entry in definition.envs],
        base=storable.settings(_effective_base(definition)),
        methods=methods,
        seeds=definition.seeds,
        frames=usual_budget,
        baseline=definition.baseline,
        runs=runs,
        tasks=tasks,
        grid=storable.grid(_task_keys_only(definition.grid)),
        tuned_on=[item if isinstance(item, str) else written(item) for item in definition.tuned_on],
        files=_users_files(combinations),
    )


def storable_entries(eval_envs: Any) -> list[Flat]:
    """Return `eval_envs` as plain data that means the same once it is stored as JSON."""
    return [_with_plain_strings(read_entry(entry)) for entry in held_out_entries(eval_envs)]


def _task_keys_only(grid: Grid) -> Grid:
    return {key: values for key, values in grid.items() if is_task_key(key)}


def _effective_grid(label: str, combinations: list[Combination]) -> Grid:
    """Return the method's grid as it turned out: the swept keys that affect it, apart from those of the task."""
    grid: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for combination in combinations:
        if combination.method == label:
            for key, value in combination.method_point.items():
                grid[key][repr(value)] = value  # A value may be a list, which cannot be a key itself.
    return {key: list(values.values()) for key, values in grid.items()}


def _effective_base(definition: StudyDefinition) -> Flat:
    """Return `base` without the keys that the study's grid or every method overrides.

    A report writes a study file that keeps only the winners of the grids. An overridden key may have no meaning for
    those, and the file would then be refused.
    """
    overridden = {key for key in definition.base if definition.methods_that_set(key) == definition.methods.keys()}
    overridden |= definition.grid.keys()
    return without(definition.base, overridden - {WRAPPERS})


def _users_files(combinations: list[Combination]) -> dict[str, str]:
    """Return the text of each file of the user's code by its path, with its modules as a run would store them."""
    texts: dict[str, str] = {}
    for combination in combinations:
        for source in combination.template.resolved.sources.values():
            texts |= source.files(source.origin)
    return texts


class _StorableValues:
    """Converts the values of a study file into values that mean the same once they are stored as JSON.

    The arguments of a user's code are read as text, and get their types from the code's annotations when a run is
    resolved. In JSON they would be strings for good, so the resolved values are stored in their place.
    """

    def __init__(self, combinations: list[Combination]) -> None:
        self._resolved: dict[tuple[str, str], Any] = {}  # By the key, and the `repr` of the value as written.
        for combination in combinations:
            resolved = combination.template.portable_settings
            for key, value in without(combination.given, combination.template.skipped).items():
                if key == WRAPPERS:
                    for wrapper, resolved_wrapper in zip(value, resolved[key], strict=True):
                        self._resolved[key, repr(wrapper)] = resolved_wrapper
                elif in_open_section(key):
                    self._resolved[key, repr(value)] = resolved[key]

    def settings(self, settings: Flat) -> Flat:
        return {key: self._value(key, value) for key, value in settings.items()}

    def grid(self, grid: Grid) -> Grid:
        return {key: [self._value(key, value) for value in values] for key, values in grid.items()}

    def _value(self, key: str, value: Any) -> Any:
        if key == WRAPPERS:
            return [self._argument(key, wrapper) for wrapper in listed_names(value)]
        if in_open_section(key):
            return self._argument(key, value)
        if key == EVAL_ENVS:
            return storable_entries(value)
        return _with_plain_strings(value)

    def _argument(self, key: str, value: Any) -> Any:
        """Return the value as it was resolved. One that no run uses gets the type that its text suggests."""
        return self._resolved.get((key, repr(value)), infer_types(value))


def _with_plain_strings(value: Any) -> Any:
    """Return the value with `str` in place of its subclasses, which YAML cannot write."""
    if isinstance(value, list):
        return [_with_plain_strings(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _with_plain_strings(item) for key, item in value.items()}
    return str(value) if isinstance(value, str) else value
