"""`start_from` names a parent: a run, or a study that holds one for each seed. This module finds and reads it."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from oppo_actors.arrays import Arrays
from oppo_actors.fields import parse_whole
from oppo_dist.config.experiment import experiment_json, experiment_of
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.task import Task, short_name, task_of
from oppo_dist.errors import InputError, suggestion
from oppo_dist.store.checkpoints import Checkpoint, weights_sha256
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.stored_code import open_environments
from oppo_dist.store.study_index import is_study, read_index
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class ParentRun:
    run: StoredRun
    weights: Arrays
    frames: int
    checkpoint: Checkpoint | None
    """This is None for weights that `keep_at` kept, which come with no other state."""
    task_keys: frozenset[str] = frozenset()
    """If a study had this run for the child's own task, the keys besides `env` that tell the study's tasks apart."""

    @property
    def weights_sha256(self) -> str:
        return weights_sha256(self.weights)

    @property
    def experiment_sha256(self) -> str:
        return _sha256(_changed(self.run.experiment))

    def method_sha256(self, env: str) -> str:
        """Hash how the parent was trained, without its seed, and without its task if that is the child's on `env`."""
        settings = {key: value for key, value in self.run.settings.items() if key not in self.task_keys}
        own = _changed(experiment_of(settings)) | {"seed": None, "frames": self.frames}
        grandparent = self.run.record and self.run.record.parent
        own |= {"parent_sha256": grandparent.method_sha256} if grandparent else {}
        return _sha256(own | {"env": None} if own["env"] == env else own)

    def env_names(self) -> dict[str, list[str]] | None:
        """Return the `interface_names` of the parent's environment, or None if only its own code could tell them."""
        if self.run.record and self.run.record.env_names is not None:
            return self.run.record.env_names
        try:
            return open_environments(self.run, trust=False, advice="")[0].interface_names()
        except InputError:
            return None

    @property
    def is_unfinished(self) -> bool:
        return self.checkpoint is not None and self.frames < self.run.settings["frames"]


def open_parent(config: Resolved) -> ParentRun:
    """Read the weights that `config` starts from. None of the parent's own code is executed."""
    named, at = _folder_and_budget(config.placement.start_from or "")
    folder, task_keys = _run_in(named, config)

    def read(run: StoredRun) -> ParentRun:
        if at is not None:
            return ParentRun(run, run.kept_weights(at), at, None, task_keys)
        checkpoint = run.newest_checkpoint()
        return ParentRun(run, run.checkpoints.weights(checkpoint), checkpoint.totals.frames, checkpoint, task_keys)

    parent = read_run(folder, read)
    if folder is not named and parent.is_unfinished:  # Its seeds would start from unequal amounts of training.
        raise InputError(f"start_from leads to {folder}, which is not finished; finish it, or name a kept @BUDGET")
    return parent


def _changed(experiment: Experiment) -> dict[str, Any]:
    return experiment.model_dump(mode="json", exclude_defaults=True)


def _sha256(settings: dict[str, Any]) -> str:
    return hashlib.sha256(experiment_json(settings).encode()).hexdigest()


def _folder_and_budget(text: str) -> tuple[Folder, int | None]:
    location, at, budget = text.rpartition("@")
    if at and re.fullmatch(r"\s*\d[^/?]*", budget):
        with suppress(ValueError):
            frames = parse_whole(budget)
            if not (Folder(location).is_local and Folder(text).exists("")):  # A folder may have such a name.
                return Folder(location), frames
    return Folder(text), None


def _run_in(folder: Folder, config: Resolved) -> tuple[Folder, frozenset[str]]:
    """Return the folder itself if it is a run, or else the run in it with the config's seed, and its `task_keys`."""
    task_keys: frozenset[str] = frozenset()
    if is_study(folder):
        path, task_keys = _path_in_study(folder, config)
        folder = folder.child(path)
    elif config.placement.start_from_method is not None:
        raise InputError(f"start_from_method needs start_from to be a study, and {folder} is none")
    elif not holds_run(folder) and any(name.startswith("seed-") for name in folder.names()):
        folder = folder.child(f"seed-{config.experiment.seed}")
    if not holds_run(folder):
        raise InputError(f"there is no run to start from in {folder}")
    return folder, task_keys


def _path_in_study(study: Folder, config: Resolved) -> tuple[str, frozenset[str]]:
    """Find the run on the config's task, or else on its environment, or else the only one of its method and seed."""
    method = config.placement.start_from_method
    seed = config.experiment.seed
    index = read_index(study)
    labels, listed = {label.lower(): label for label in index.methods}, ", ".join(index.methods)
    if method is None and len(labels) > 1:
        raise InputError(f"the study {study} has several methods; set start_from_method to one of {listed}")
    if (label := labels.get((method or next(iter(labels))).lower())) is None:
        raise InputError(f"the study {study} has no method {method}{suggestion(method or '', index.methods, listed)}")

    runs = [run for run in index.runs if (run.method, run.seed) == (label, seed)]
    on_task = [run for run in runs if index.task_of(run) == task_of(config.settings, run.own_wrappers)]
    on_env = [run for run in runs if index.task_of(run).env == short_name(config.label("env"))]
    found = [run.path for run in on_task or on_env or runs]
    if not found:
        raise InputError(f"the study {study} has no run with seed {seed} to start from")
    if len(found) > 1:
        raise InputError(
            f"the study {study} has {len(found)} runs of {label} with seed {seed}; give start_from the folder that "
            f"holds the seeds of one, such as {study.child(found[0].rpartition('/')[0])}"
        )
    return found[0], _varied_keys([index.task_of(run) for run in runs] if on_task else [])


def _varied_keys(tasks: list[Task]) -> frozenset[str]:
    keys = {key for task in tasks for key in task.changed}
    return frozenset(key for key in keys if len({repr(task.changed.get(key)) for task in tasks}) > 1)
