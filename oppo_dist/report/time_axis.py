"""`TimeAxis`: the x axis of every curve, which counts the frames, the steps or the episodes of training."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from oppo_dist.report.drawing import set_limits, short_ticks
from oppo_dist.report.options import NO_LIMITS, Limits
from oppo_dist.report.tasks import ReportedTask


class TimeAxis(NamedTuple):
    """The unit and the range that the user chose. Without a unit it counts frames, and says how many make a step."""

    unit: str | None = None
    limits: Limits = NO_LIMITS

    @property
    def counts_episodes(self) -> bool:
        """Whether a run's curve goes against its own episodes. A figure that cannot do that counts frames."""
        return self.unit == "episodes"

    def frames_per_unit(self, task: ReportedTask) -> int:
        return task.family.frames_per_step if self.unit == "steps" else 1

    def shared_by(self, tasks: Iterable[ReportedTask]) -> "TimeAxis":
        """Return the axis of a curve that averages these tasks. Unless they share its unit, it counts frames."""
        is_shared = not self.counts_episodes and len(set(map(self.frames_per_unit, tasks))) == 1
        return self if is_shared else TimeAxis()

    def unit_name(self, tasks: Iterable[ReportedTask]) -> str:
        """Return the unit of `frames_per_unit` in a word. By default it is steps only where a step is a frame."""
        if self.unit and not self.counts_episodes:
            return self.unit
        return "steps" if all(task.family.frames_per_step == 1 for task in tasks) else "frames"

    def label(self, tasks: Iterable[ReportedTask]) -> str:
        per_step = {task.family.frames_per_step for task in tasks}
        if self.unit:
            return self.unit.capitalize()
        if len(per_step) > 1:
            return f"Frames ({max(per_step)} to a step on Atari, and 1 elsewhere)"
        return "Steps (1 frame each)" if per_step == {1} else f"Frames ({max(per_step)} to a step)"

    def visible(self, x: np.ndarray) -> slice:
        """Return the part of a curve to draw, so that the y axis fits what is seen. It reaches just past each edge."""
        low, high = self.limits
        start = 0 if low is None else max(int(np.searchsorted(x, low, "right")) - 1, 0)
        return slice(start, None if high is None else int(np.searchsorted(x, high)) + 1)

    def apply(self, panel: Axes, end: float, ticks: int = 5) -> None:
        """Give the panel its range and its ticks. `end` is where its curves end, in the axis's unit."""
        panel.set_xlim(0, end)
        set_limits(panel.xaxis, self.limits)
        short_ticks(panel.xaxis, ticks, whole=True)
