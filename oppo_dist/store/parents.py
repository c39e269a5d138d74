"""Finding and reading the parent that `start_from` names, and the search that `restart_from` does.

Each setting names a run, or a study or folder with one run for each seed.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from oppo_actors.arrays import Arrays
from oppo_actors.fields import parse_whole
from oppo_dist.config.experiment import experiment_json, experiment_of
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.task import Task, short_name, task_of
from oppo_dist.errors import InputError, suggestion
from oppo_dist.store.checkpoints import Checkpoint, weights_sha256
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.search import require_policy
from oppo_dist.store.stored_code import open_environments
from oppo_dist.store.study_index import StudyIndex, is_study, read_index
from oppo_learners.settings import Experiment


class _Use(NamedTuple):
    """What a run wants of another, in the words of the messages and the settings."""

    verb: str  # The setting that names the other run is `VERB_from`.
    method_key: str | None  # The setting that chooses among a study's methods, if there is one.


_START = _Use("start", "start_from_method")
_RESTART = _Use("restart", None)


@dataclass(frozen=True)
class ParentRun:
    """The run that a new run, its child, starts from, with the weights that the child takes.

    A search in whose states the child restarts is read in the same way. Its `weights_sha256` is its archive's hash.
    """

    run: StoredRun
    weights: Arrays
    frames: int
    """How long the parent had trained when it had these weights."""
    checkpoint: Checkpoint | None
    """The checkpoint of the weights. None for weights that `keep_at` saved, which come with no other state."""
    task_keys: frozenset[str] = frozenset()
    """The keys besides `env` that tell a parent study's tasks apart, if the run was found there by the child's task."""

    @property
    def weights_sha256(self) -> str:
        return weights_sha256(self.weights)

    @property
    def experiment_sha256(self) -> str:
        return _sha256(_non_default_settings(self.run.experiment))

    @property
    def is_unfinished(self) -> bool:
        """Whether the weights come from a checkpoint before the end of the parent's budget."""
        return self.checkpoint is not None and self.frames < self.run.settings["frames"]

    def method_sha256(self, env: str) -> str:
        """Hash how the parent was trained, so that the parents of all of a method's runs get the same hash.

        The seed is left out. So is the task, if the parent played the same one as its child, which plays `env`.
        """
        settings = {key: value for key, value in self.run.settings.items() if key not in self.task_keys}
        method = _non_default_settings(experiment_of(settings)) | {"seed": None, "frames": self.frames}
        grandparent = self.run.record.parent if self.run.record else None
        if grandparent:
            method["parent_sha256"] = grandparent.method_sha256
        if self.run.record and self.run.record.search:
            method["search_sha256"] = self.run.record.search.method_sha256
        if method["env"] == env:
            method["env"] = None
        return _sha256(method)

    def env_names(self) -> dict[str, list[str]] | None:
        """Return the `interface_names` of the parent's environment, or None if only its own code could tell them."""
        if self.run.record and self.run.record.env_names is not None:
            return self.run.record.env_names
        try:
            envs, _ = open_environments(self.run, trust=False, advice="")
            return envs.interface_names()
        except InputError:
            return None


def open_parent(config: Resolved) -> ParentRun:
    """Read the weights that `config` starts from. None of the parent's own code is executed."""
    named_folder, budget = _folder_and_budget(config.placement.start_from or "")
    folder, task_keys = _find_run(named_folder, config, _START)

    def read(run: StoredRun) -> ParentRun:
        require_policy(run)
        if budget is not None:
            return ParentRun(run, run.kept_weights(budget), budget, None, task_keys)
        return _at_newest_checkpoint(run, task_keys)

    parent = read_run(folder, read)
    is_one_of_several = folder is not named_folder
    if is_one_of_several and parent.is_unfinished:  # The seeds would start from unequal amounts of training.
        raise InputError(f"start_from leads to {folder}, which is not finished; finish it, or name a kept @BUDGET")
    return parent


def open_search(config: Resolved) -> ParentRun:
    """Read the run in whose states `config` restarts. None of its own code is executed."""
    named_folder = Folder(config.placement.restart_from or "")
    folder, task_keys = _find_run(named_folder, config, _RESTART)
    search = read_run(folder, lambda run: _at_newest_checkpoint(run, task_keys))
    if folder is not named_folder and search.is_unfinished:  # The seeds' searches would be unequal.
        raise InputError(f"restart_from leads to {folder}, which is not finished; finish it first")
    return search


def _at_newest_checkpoint(run: StoredRun, task_keys: frozenset[str]) -> ParentRun:
    checkpoint = run.newest_checkpoint()
    return ParentRun(run, run.checkpoints.weights(checkpoint), checkpoint.totals.frames, checkpoint, task_keys)


def _non_default_settings(experiment: Experiment) -> dict[str, Any]:
    return experiment.model_dump(mode="json", exclude_defaults=True)


def _sha256(settings: dict[str, Any]) -> str:
    return hashlib.sha256(experiment_json(settings).encode()).hexdigest()


def _folder_and_budget(start_from: str) -> tuple[Folder, int | None]:
    """Split `FOLDER@BUDGET` in two. The budget is None if `start_from` is only a folder."""
    location, at_sign, budget = start_from.rpartition("@")
    if at_sign and re.fullmatch(r"\s*\d[^/?]*", budget):
        with suppress(ValueError):
            frames = parse_whole(budget)
            is_a_folders_name = Folder(location).is_local and Folder(start_from).exists("")
            if not is_a_folders_name:
                return Folder(location), frames
    return Folder(start_from), None


def _find_run(folder: Folder, config: Resolved, use: _Use) -> tuple[Folder, frozenset[str]]:
    """Return the parent's folder and its `ParentRun.task_keys`.

    The parent is `folder` itself if that is a run, and otherwise the run in it that has the config's seed.
    """
    task_keys: frozenset[str] = frozenset()
    if is_study(folder):
        path, task_keys = _find_run_in_study(folder, config, use)
        folder = folder.child(path)
    elif config.settings.get(use.method_key or "") is not None:
        raise InputError(f"{use.method_key} needs {use.verb}_from to be a study, and {folder} is none")
    elif not holds_run(folder) and any(name.startswith("seed-") for name in folder.names()):
        folder = folder.child(f"seed-{config.experiment.seed}")
    if not holds_run(folder):
        raise InputError(f"there is no run to {use.verb} from in {folder}")
    return folder, task_keys


def _find_run_in_study(study: Folder, config: Resolved, use: _Use) -> tuple[str, frozenset[str]]:
    """Return the parent's path in a study, and its `ParentRun.task_keys`.

    Among the runs of the chosen method with the config's seed, take the one on the config's task. Failing that, take
    the one on its environment, and failing that, the only one.
    """
    seed = config.experiment.seed
    index = read_index(study)
    label = _method_label(study, index, config.settings.get(use.method_key or ""), use)

    runs = [run for run in index.runs if run.method == label and run.seed == seed]
    on_task = [run for run in runs if index.task_of(run) == task_of(config.settings, run.own_wrappers)]
    on_env = [run for run in runs if index.task_of(run).env == short_name(config.label("env"))]
    paths = [run.path for run in on_task or on_env or runs]
    if not paths:
        raise InputError(f"the study {study} has no run with seed {seed} to {use.verb} from")
    if len(paths) > 1:
        raise InputError(
            f"the study {study} has {len(paths)} runs of {label} with seed {seed}; give {use.verb}_from the folder "
            f"that holds the seeds of one, such as {study.child(paths[0].rpartition('/')[0])}"
        )
    task_keys = _varied_keys([index.task_of(run) for run in runs]) if on_task else frozenset()
    return paths[0], task_keys


def _method_label(study: Folder, index: StudyIndex, asked: str | None, use: _Use) -> str:
    """Return the study's label of the method that was asked for, ignoring case, or else of its only method."""
    labels = {label.lower(): label for label in index.methods}
    listed = ", ".join(index.methods)
    if asked is None and len(labels) > 1:
        advice = f"set {use.method_key} to" if use.method_key else f"give {use.verb}_from the folder of the seeds of"
        raise InputError(f"the study {study} has several methods; {advice} one of {listed}")
    wanted = asked.lower() if asked else next(iter(labels))
    if wanted not in labels:
        raise InputError(f"the study {study} has no method {asked}{suggestion(asked or '', index.methods, listed)}")
    return labels[wanted]


def _varied_keys(tasks: list[Task]) -> frozenset[str]:
    """Return the keys whose values are not the same in all of the tasks."""
    keys = {key for task in tasks for key in task.changed}
    varied = set()
    for key in keys:
        values = {repr(task.changed.get(key)) for task in tasks}
        if len(values) > 1:
            varied.add(key)
    return frozenset(varied)
