"""Training one run of a study, in the process that Ray gave it."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

from oppo_dist.api.config import Config
from oppo_dist.api.train import run_to_end
from oppo_dist.engine.training import RoundResult, Training
from oppo_dist.interrupts import giving_up_when
from oppo_dist.status.progress import RECENT_ROUNDS, Progress, pace
from oppo_dist.store.folder import Folder
from oppo_dist.user_code import cause_of, traceback_of

REPORT_SECONDS = 0.5
LOCK_SECONDS = 60
"""A run waits this long for its folder: a killed study's workers outlive it by moments, and their leases by 30 s."""


def train_one(config: Config, folder: Folder, before: Progress, report: Callable[[Progress], bool]) -> Progress:
    """Train until the budget, a failure, or `report` says to stop, and return how the run then stands."""
    reporter = _Reporter(replace(before, state="starting", error=None), report)
    try:
        deadline = time.monotonic() + LOCK_SECONDS
        reporter.before_rounds()
        while folder.is_locked() and time.monotonic() < deadline:
            time.sleep(REPORT_SECONDS)
            reporter.before_rounds()
        with (
            giving_up_when(lambda: report(reporter.progress)),
            Training(config.resolved, folder, tracked=False) as training,
        ):
            budget, saved = training.plan.rounds * training.plan.frames_per_round, training.saved_frames
            reporter.progress = replace(reporter.progress, frames=saved, budget=budget, restarts=training.plan.restarts)
            try:
                run_to_end(training, reporter.after_round, lambda _: reporter.before_rounds())
            finally:
                reporter.progress = replace(reporter.progress, checkpoint_frames=training.saved_frames or None)
        return replace(reporter.progress, state="done" if training.finished else "interrupted")
    except KeyboardInterrupt:
        return replace(reporter.progress, state="interrupted")
    except Exception as error:
        print(traceback_of(error), end="", file=sys.stderr)
        return replace(reporter.progress, state="failed", error=cause_of(error))


class _Reporter:
    def __init__(self, progress: Progress, report: Callable[[Progress], bool]) -> None:
        self.progress, self._report = progress, report
        self._recent: deque[Mapping[str, float]] = deque(maxlen=RECENT_ROUNDS)
        self._reported = 0.0

    def before_rounds(self) -> None:
        """Report the progress, and stop at once if asked to, since there is nothing to save yet."""
        if self._report(self.progress):
            raise KeyboardInterrupt

    def after_round(self, result: RoundResult) -> bool:
        self._recent.append(result.metrics)
        score = None if math.isnan(result.score) else result.score
        self.progress = replace(self.progress, state="running", frames=result.frames, score=score)
        if time.monotonic() - self._reported < REPORT_SECONDS:
            return False
        self._reported = time.monotonic()
        rate, stages = pace(self._recent)
        self.progress = replace(self.progress, frames_per_second=rate, stages=stages)
        return self._report(self.progress)
