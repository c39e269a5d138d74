"""A run's scores on tasks other than its own, which are kept apart from its training scores and its evaluations.

Those of `eval_envs` are rows of the table `held_out`. Those of `oppo-dist eval` are files in `eval/`, one for each
evaluation, since only a run's driver may write its tables.
"""

import hashlib
import itertools
import json
import re
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pyarrow as pa

from oppo_actors.fields import Flat
from oppo_dist.config.task import Task, held_out_title, task_of
from oppo_dist.store import tables
from oppo_dist.store.dataclass_files import read_dataclass, write_dataclass
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun

AFTERWARDS = "eval"
"""The subfolder of the evaluations that `oppo-dist eval` has stored."""
_FILE_NAME = re.compile(r"\d{15}-[0-9a-f]{12}\.json")
_ADVICE = "Delete it, and repeat `oppo-dist eval`"


@dataclass(frozen=True)
class HeldOutEvaluation:
    """The episodes that one set of a run's weights played on one other task."""

    task: Task
    name: str | None  # The title that the user gave the task, if any.
    frames: int  # How long the weights had trained.
    greedy: bool
    is_afterwards: bool  # Whether `oppo-dist eval` played them, and not the run itself.
    episodes: pa.Table  # With the columns of the table `evaluations`.

    @property
    def score(self) -> float:
        return fmean(self.episodes["score"].to_pylist())


@dataclass(frozen=True)
class EvaluationFile:
    """The content of a file in `eval/`."""

    settings: Flat  # Those of the task.
    frames: int
    weights_sha256: str
    seed: int
    greedy: bool
    episodes: list[dict[str, Any]]  # Rows as in the table `evaluations`, without `frames`.


def write_evaluation(run_folder: Folder, content: EvaluationFile) -> str:
    """Store an evaluation, in place of any earlier one that played the very same episodes. Return its path."""
    what_was_played = json.dumps([content.settings, content.seed, content.greedy, len(content.episodes)])
    digest = hashlib.sha256(what_was_played.encode()).hexdigest()[:12]
    path = f"{AFTERWARDS}/{content.frames:015d}-{digest}.json"
    write_dataclass(run_folder, path, content)
    return path


def read_held_out(run: StoredRun, own_wrappers: int = 0) -> list[HeldOutEvaluation]:
    """Return a run's held-out evaluations, sorted by frames. Of two with the same task and weights, the longer counts.

    The run's last `own_wrappers` wrappers are those of a study's method, and so are no part of a held-out task either.
    """
    longest: dict[tuple[Task, int, bool], HeldOutEvaluation] = {}
    for evaluation in *_during_training(run, own_wrappers), *_afterwards(run, own_wrappers):
        key = evaluation.task, evaluation.frames, evaluation.greedy
        if key not in longest or len(evaluation.episodes) > len(longest[key].episodes):
            longest[key] = evaluation
    return sorted(longest.values(), key=lambda evaluation: evaluation.frames)


def held_out_table(run: StoredRun) -> pa.Table:
    """Return the episodes of `read_held_out` as one table, with the title of their `task` and with `afterwards`."""
    training_task = task_of(run.settings)
    rows = []
    for evaluation in read_held_out(run):
        title = evaluation.name or held_out_title(evaluation.task, training_task)
        of_evaluation = {"task": title, "afterwards": evaluation.is_afterwards}
        rows += [row | of_evaluation for row in evaluation.episodes.to_pylist()]
    schema = pa.schema([("task", pa.string()), *tables.EVALUATIONS, ("afterwards", pa.bool_())])
    return pa.Table.from_pylist(rows, schema)


def _during_training(run: StoredRun, own_wrappers: int) -> list[HeldOutEvaluation]:
    evaluations = []
    rows = run.table("held_out").to_pylist()
    for (frames, settings), group in itertools.groupby(rows, lambda row: (row["frames"], row["settings"])):
        episodes = list(group)
        task = _task_without_method(json.loads(settings), run, own_wrappers)
        table = pa.Table.from_pylist(episodes, tables.EVALUATIONS)
        first = episodes[0]
        evaluations.append(HeldOutEvaluation(task, first["name"], frames, first["greedy"], False, table))
    return evaluations


def _afterwards(run: StoredRun, own_wrappers: int) -> list[HeldOutEvaluation]:
    evaluations = []
    for name in filter(_FILE_NAME.fullmatch, run.folder.names(AFTERWARDS)):
        content = read_dataclass(run.folder, f"{AFTERWARDS}/{name}", EvaluationFile, _ADVICE)
        if content is None:
            continue
        task = _task_without_method(content.settings, run, own_wrappers)
        rows = [{"frames": content.frames} | row for row in content.episodes]
        table = pa.Table.from_pylist(rows, tables.EVALUATIONS)
        evaluations.append(HeldOutEvaluation(task, None, content.frames, content.greedy, True, table))
    return evaluations


def _task_without_method(settings: Flat, run: StoredRun, own_wrappers: int) -> Task:
    """Return the task that was played, without the method's wrappers if it has them last, as the run does."""
    played = task_of(settings)
    of_method = task_of(run.settings).wrappers_by_content[-own_wrappers:] if own_wrappers else []
    has_them = played.wrappers_by_content[-own_wrappers:] == of_method
    return task_of(settings, own_wrappers) if has_them else played
