"""The x axis of every curve is training time. It counts frames or steps, over the range that the user chose."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from oppo_dist.report.choices import Limits
from oppo_dist.report.digest import Timeline
from oppo_dist.report.drawing import set_limits, short_ticks


@dataclass(frozen=True)
class TimeAxis:
    unit: str | None = None  # Without one, it counts frames, and its label says how many make a step.
    limits: Limits = (None, None)

    def frames_per_unit(self, timeline: Timeline) -> int:
        return timeline.frames_per_step if self.unit == "steps" else 1

    def shared_by(self, timelines: Iterable[Timeline]) -> "TimeAxis":
        """Return the axis of a curve that averages these tasks. If their steps differ in length, it counts frames."""
        return self if len(set(map(self.frames_per_unit, timelines))) == 1 else TimeAxis()

    def unit_in(self, timelines: Iterable[Timeline]) -> str:
        """Return the unit in a word. By default it is steps only where a step is a frame."""
        return self.unit or ("steps" if all(timeline.frames_per_step == 1 for timeline in timelines) else "frames")

    def label(self, timelines: Iterable[Timeline]) -> str:
        per_step = {timeline.frames_per_step for timeline in timelines}
        if self.unit:
            return self.unit.capitalize()
        if len(per_step) > 1:
            return f"Frames ({max(per_step)} to a step on Atari, and 1 elsewhere)"
        return "Steps (1 frame each)" if per_step == {1} else f"Frames ({max(per_step)} to a step)"

    def in_view(self, x: np.ndarray) -> slice:
        """Return the part of a curve to draw, so that the y axis fits what is seen. It reaches just past each edge."""
        low, high = self.limits
        start = 0 if low is None else max(int(np.searchsorted(x, low, "right")) - 1, 0)
        return slice(start, None if high is None else int(np.searchsorted(x, high)) + 1)

    def frame(self, panel: Axes, end: float, ticks: int) -> None:
        """Give the panel its range and its ticks. `end` is where its curves end, in the axis's unit."""
        panel.set_xlim(0, end)
        set_limits(panel.xaxis, self.limits)
        short_ticks(panel.xaxis, ticks, whole=True)
