"""The worker that plays the evaluations of `eval_every`. `engine/evaluating.py` is the driver's side of it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oppo_actors.arrays import Arrays, under
from oppo_actors.determinism import load_module
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.rollout.evaluation import playing_episodes
from oppo_actors.slices import Work, run_slice
from oppo_dist.config.held_out import HeldOutTask
from oppo_dist.engine.workers.job import Job

SEED = 0
"""Every evaluation of every run starts from the same states, which are those of `oppo-dist eval` by default."""

EvaluationRows = list[dict[str, Any]]
"""A row for each episode, without its `frames`. Those of a held-out task have the columns that name the task."""


class EvaluationWorker:
    """Plays one evaluation at a time: `begin` it, then `advance` it until that returns its rows."""

    def __init__(self, job: Job, held_out: Sequence[HeldOutTask], episodes: int, is_greedy: bool) -> None:
        self._job = job
        self._held_out = held_out
        self._episodes = episodes
        self._policy = job.policy(replace(job.hardware("cpu"), bf16=False))
        self._policy.is_greedy = is_greedy
        self._work: Work[EvaluationRows] | None = None

    def begin(self, weights: Arrays) -> None:
        load_module(self._policy.network, under("network", weights))
        self._work = self._playing_all_tasks()

    def advance(self) -> EvaluationRows | None:
        """Play for one slice of time. Return None if there is more to play, or if no evaluation is under way."""
        rows = None if self._work is None else run_slice(self._work)
        if rows is not None:
            self._work = None
        return rows

    def close(self) -> None:
        if self._work is not None:
            self._work.close()

    def _playing_all_tasks(self) -> Work[EvaluationRows]:
        rows = yield from self._playing(self._job.envs)
        for held_out in self._held_out:
            of_task = {"task": held_out.title, "name": held_out.name, "settings": json.dumps(held_out.task.settings)}
            played = yield from self._playing(held_out.envs)
            rows += [row | of_task for row in played]
        return rows

    def _playing(self, envs: EnvFactory) -> Work[EvaluationRows]:
        played = yield from playing_episodes(self._policy, envs, self._job.experiment.num_envs, self._episodes, SEED)
        return [episode.as_row(number, self._policy.is_greedy) for number, episode in enumerate(played)]
