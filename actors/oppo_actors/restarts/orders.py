"""The values of `restart_order`: which state a restarted episode begins in, and when it is cut short.

Each group has an order of its own, whose arrays are part of the group's state. So a segment still depends on nothing
but that state and the weights, and a curriculum moves between actors and is checkpointed with its group.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.batch import Outcome
from oppo_actors.restarts.points import RestartPoints

SOLVED_SHARE = 0.2
"""A window lies where its success rates add up to this share of its size. Salimans and Chen call it ρ."""
REVIEW_SHARE = 0.2
"""The share of restarts that ignore the windows' later ends, so that what was learned is not forgotten."""
SUCCESS_STEP = 0.5
"""How far an episode moves its state's success rate towards its own outcome."""
SOLVED_WEIGHT = 0.1
"""How often a state that always succeeds is drawn, as a share of one that always fails."""
ENOUGH_REWARD = 0.5
"""The share of a milestone's reward that counts as reaching it. Some tasks pay less to a slower agent."""


class RestartOrder(ABC):
    """Chooses among the `RestartPoints` for the B environments of one group."""

    @abstractmethod
    def choose(self, row: int, rng: np.random.Generator) -> int:
        """Return the point in which a row's next episode begins."""

    def rows_to_cut(self, outcome: Outcome, is_restarted: np.ndarray) -> list[int]:
        """Take note of a step. Return the rows whose restarted episodes have not ended, and should."""
        return []

    def arrays(self) -> Arrays:
        """Return the order's state: its own arrays, and not copies."""
        return {}


class AcrossArchive(RestartOrder):
    """Draws among an archive's cells by their weights. Episodes run to their own ends."""

    def __init__(self, points: RestartPoints) -> None:
        self._weights = points.weights

    def choose(self, row: int, rng: np.random.Generator) -> int:
        return _draw(self._weights, rng)


class Backward(RestartOrder):
    """The backward algorithm (Salimans and Chen 2018), run for every reward of the path at once.

    Each positive reward of the path is a milestone, and the states before it, back to the last one, are its stage.
    Episodes begin in a window of each stage, which starts at the milestone and moves back as they succeed.

    An episode has as many steps to reach a milestone as the path took, and `patience` more. It then goes on to the
    next one, and is cut when it is late, or has fewer lives than the path has there.
    """

    def __init__(
        self, points: RestartPoints, size: int, lives_of: Callable[[int], int], *, window: int, patience: int
    ) -> None:
        """`lives_of` gives the lives that a row has at present."""
        self._points = points
        self._lives_of = lives_of
        self._patience = patience
        self._stage = np.searchsorted(points.milestone_steps, points.steps, side="right")
        steps_per_point = points.milestone_steps[-1] / len(points.steps)
        self._window = max(round(window / steps_per_point), 1)
        self.success = np.zeros(len(points.steps))
        """For each point, how often its recent episodes have reached their first milestone."""
        self._point = np.zeros(size, np.int64)  # Where each row's episode began.
        self._milestone = np.zeros(size, np.int64)  # The one that it is heading for. After the last, that is M.
        self._collected = np.zeros(size)  # Its positive rewards since the milestone before.
        self._steps_left = np.zeros(size, np.int64)

    def choose(self, row: int, rng: np.random.Generator) -> int:
        steps_after_window = np.arange(len(self.success)) - window_ends(self.success, self._stage, self._window)
        is_begun = steps_after_window > -self._window
        if rng.random() < REVIEW_SHARE:
            point = _draw(is_begun, rng)
        else:
            is_in_window = is_begun & (steps_after_window <= 0)
            point = _draw(is_in_window * (1 - (1 - SOLVED_WEIGHT) * self.success), rng)
        self._point[row] = point
        self._head_for(row, self._stage[point], from_step=self._points.steps[point])
        return point

    def rows_to_cut(self, outcome: Outcome, is_restarted: np.ndarray) -> list[int]:
        self._steps_left -= is_restarted
        self._stop_those_short_of_lives(is_restarted)
        is_rewarded = outcome.score_gains > 0
        has_ended = outcome.terminated | outcome.truncated
        late_rows = []
        for row in np.flatnonzero(is_restarted & (is_rewarded | has_ended | (self._steps_left <= 0))).tolist():
            self._follow(row, max(outcome.score_gains[row], 0), outcome.terminated[row])
            is_late = self._steps_left[row] <= 0
            if is_late or has_ended[row]:
                self._record_result(row, has_succeeded=False)
            if is_late and not has_ended[row]:
                late_rows.append(row)
        return late_rows

    def arrays(self) -> Arrays:
        return {
            "success": self.success,
            "point": self._point,
            "milestone": self._milestone,
            "collected": self._collected,
            "steps_left": self._steps_left,
        }

    def _stop_those_short_of_lives(self, is_restarted: np.ndarray) -> None:
        """Leave no steps to an episode that has lost a life which the path kept. Its failure is then known at once."""
        of_path = self._points.milestone_lives
        needed = of_path[np.minimum(self._milestone, len(of_path) - 1)]
        for row in np.flatnonzero(is_restarted & (needed > 0)).tolist():
            if self._lives_of(row) < needed[row]:
                self._steps_left[row] = 0

    def _follow(self, row: int, reward: float, is_terminal: bool) -> None:
        """Add a step's reward, and let the episode head for the next milestone if it has reached one."""
        points = self._points
        milestone = self._milestone[row]
        if milestone == len(points.milestone_steps):  # Beyond the path, any reward buys more time.
            if reward:
                self._steps_left[row] = self._patience
            return
        self._collected[row] += reward
        needed = ENOUGH_REWARD * points.milestone_rewards[milestone]
        is_reached = self._collected[row] >= needed if needed else is_terminal
        if is_reached:
            self._record_result(row, has_succeeded=True)
            self._head_for(row, milestone + 1, from_step=points.milestone_steps[milestone])

    def _head_for(self, row: int, milestone: int, from_step: int) -> None:
        milestone_steps = self._points.milestone_steps
        steps_of_path = milestone_steps[milestone] - from_step if milestone < len(milestone_steps) else 0
        self._milestone[row] = milestone
        self._collected[row] = 0
        self._steps_left[row] = steps_of_path + self._patience

    def _record_result(self, row: int, *, has_succeeded: bool) -> None:
        """Count an episode's result at the milestone that it is heading for, if that is its first."""
        point = self._point[row]
        if self._milestone[row] == self._stage[point]:
            self.success[point] += SUCCESS_STEP * (has_succeeded - self.success[point])


def window_ends(success: np.ndarray, stage: np.ndarray, window: int) -> np.ndarray:
    """Return, for each point, the last point of its stage's window. Both arrays are [P], and `stage` never falls.

    That is the earliest point by which the stage's success rates add up to `SOLVED_SHARE` of the window, or else the
    stage's last. So a window holds a few states that the policy succeeds from, and before them more that it fails from.
    """
    first = np.searchsorted(stage, stage, side="left")
    last = np.searchsorted(stage, stage, side="right") - 1
    sums = np.cumsum(success)
    before_stage = np.append(0.0, sums)[first]
    return np.minimum(np.searchsorted(sums, before_stage + SOLVED_SHARE * window), last)


def _draw(weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
