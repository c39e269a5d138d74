"""The part of a training group that begins some of its episodes in a search's states."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.batch import Ending, EnvBatch, Outcome, Steps
from oppo_actors.restarts.orders import AcrossArchive, Backward, RestartOrder
from oppo_actors.restarts.points import RestartPoints, lives_in
from oppo_actors.settings import ActingSettings

TRUE_RESET = -1
"""The entry of `Restarter.start_steps` for an episode that began with a reset."""


class Restarter:
    """Replaces a share of a batch's resets by restarts, and cuts the restarted episodes that its order gives up on.

    To everything else a restart is the beginning of an episode, and a cut is a truncation. So the frame stack, the
    policy's memory and a bonus's are cleared, and `bootstrap_truncated` decides whether a learner bootstraps.
    """

    def __init__(self, envs: EnvBatch, points: RestartPoints, settings: ActingSettings) -> None:
        self._envs = envs
        self._points = points
        self._share = settings.restart_share
        self.order: RestartOrder = AcrossArchive(points)
        if settings.restart_order == "backward":
            self.order = Backward(
                points,
                len(envs),
                partial(lives_in, envs),
                window=settings.restart_window,
                patience=settings.restart_patience,
            )
        self.start_steps = np.full(len(envs), TRUE_RESET)
        """For each row, the steps of the search's path before its episode began, or `TRUE_RESET`."""

    @property
    def is_restarted(self) -> np.ndarray:
        return self.start_steps != TRUE_RESET

    def restart_some(self, rows: Sequence[int], first_frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Restart each of the rows, which have just been reset, with the probability `restart_share`.

        `first_frames` are those of the resets. Return the ones with which the episodes really begin.
        """
        first_frames = first_frames.copy()
        for number, row in enumerate(rows):
            self.start_steps[row] = TRUE_RESET
            if rng.random() < self._share:
                point = self.order.choose(row, rng)
                start = self._points.start(point, self._envs.info)
                self.start_steps[row] = self._points.steps[point]
                first_frames[number] = self._envs.begin([row], rng, [start])[0]
        return first_frames

    def start_step(self, row: int) -> int | None:
        """Return the steps of the search's path before a row's episode began, or None if it began with a reset."""
        return int(self.start_steps[row]) if self.is_restarted[row] else None

    def with_cuts(self, steps: Steps, rng: np.random.Generator) -> Steps:
        """Return a step of the batch as if it had also truncated the episodes that are cut, and reset their rows."""
        rows = self.order.rows_to_cut(steps.outcome, self.is_restarted)
        if not (rows or steps.endings):
            return steps
        steps = _copied(steps)
        if not rows:
            return steps
        outcome = steps.outcome
        endings = [*steps.endings, *(self._ending(row, outcome.frames[row].copy()) for row in rows)]
        outcome.truncated[rows] = True
        outcome.frames[rows] = self._envs.begin(rows, rng)
        return steps._replace(endings=sorted(endings, key=lambda ending: ending.row))

    def arrays(self) -> Arrays:
        """Return the state: its own arrays, and not copies."""
        return {"start_steps": self.start_steps} | self.order.arrays()

    def _ending(self, row: int, last_frame: np.ndarray) -> Ending:
        # A spot check would expect the environment itself to end the episode here.
        report = replace(self._envs.episode_report(row), recording=None)
        masks = self._envs.action_mask()
        return Ending(row, last_frame, report, None if masks is None else masks[row])


def _copied(steps: Steps) -> Steps:
    """Return a step with arrays of its own, since the batch may overwrite its arrays when an episode begins."""
    outcome = Outcome._make(None if array is None else array.copy() for array in steps.outcome)
    return steps._replace(outcome=outcome, places={name: ids.copy() for name, ids in steps.places.items()})
