"""Evaluating every run of a study in the same way."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oppo_actors.rollout.evaluation import OnEpisode
from oppo_dist.config.held_out import HeldOutTask
from oppo_dist.errors import InputError, many
from oppo_dist.evaluation.agent import StoredAgent, open_agent
from oppo_dist.evaluation.best_path import replay_best_path
from oppo_dist.evaluation.playing import EvaluationRequest, evaluate, open_held_out
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun
from oppo_dist.store.search import is_search
from oppo_dist.store.study_index import Condition, StudyRun
from oppo_dist.store.study_reader import StoredStudy, map_in_threads

log = logging.getLogger(__name__)


class StudyEvaluation:
    """The evaluation of a study's runs. Building it checks that each can play its task, before any of them does."""

    def __init__(self, folder: Folder, request: EvaluationRequest) -> None:
        study = StoredStudy(folder)
        self.index = study.index
        self._folder = folder
        self._request = request
        reached = _runs_that_reached(study, request.at)
        are_searches = map_in_threads(lambda run: study.read(run, is_search), reached)
        self.searches = list(itertools.compress(reached, are_searches))
        self.runs = [run for run in reached if run not in self.searches]
        """The runs that have a policy."""
        if not self.runs:
            request.check_suits_search(folder)
        if self.searches and request.task_changes:
            log.warning("the searches are left out, since a path cannot be played on another task")
            self.searches = []
        self._held_out: dict[Condition, HeldOutTask | None] = {}
        for run in self.runs:
            condition = self.index.condition_of(run)
            if condition not in self._held_out:  # A condition's seeds play the same task.
                with _errors_of(run):
                    self._held_out[condition] = open_held_out(self._agent(run), request.task_changes, run.own_wrappers)

    def play(self, run: StudyRun, on_episode: OnEpisode) -> dict[str, Any]:
        """Evaluate one of `runs`, and return its record, with its place in the study."""
        with _errors_of(run):
            agent = self._agent(run)
        record, _ = evaluate(agent, self._held_out[self.index.condition_of(run)], self._request, on_episode)
        return record | {"method": run.method, "run_seed": run.seed}

    def replay(self, run: StudyRun) -> dict[str, Any]:
        """Replay the best path of one of `searches`, and return its record, with its place in the study."""
        with _errors_of(run):
            search = self._agent(run)
        return replay_best_path(search) | {"method": run.method, "run_seed": run.seed}

    def _agent(self, run: StudyRun) -> StoredAgent:
        return open_agent(self._folder.child(run.path), self._request.at, self._request.trust)


def _runs_that_reached(study: StoredStudy, at: int | None) -> list[StudyRun]:
    """Return the runs that have finished, or have passed the budget `at`. No other is comparable with them."""

    def has_reached(run: StudyRun) -> bool:
        def has_saved(stored: StoredRun) -> bool:
            return stored.saved_frames >= (at or run.frames)

        return bool(study.read(run, has_saved))

    all_runs = study.index.runs
    runs = [run for run, reached in zip(all_runs, map_in_threads(has_reached, all_runs), strict=True) if reached]
    goal = f"reached {at:,} frames" if at else "finished"
    if not runs:
        raise InputError(f"no run of {study.folder} has {goal}; to score one as it is now, give its own folder")
    if len(runs) < len(all_runs):
        log.warning("%s left out, for not having %s", many(len(all_runs) - len(runs), "run"), goal)
    return runs


@contextmanager
def _errors_of(run: StudyRun) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{run.path}: {error}") from None
