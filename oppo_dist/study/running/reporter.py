"""Sending a run's progress from its own process to the study's driver."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from oppo_dist.engine.round_result import RoundResult
from oppo_dist.status.progress import RECENT_ROUNDS, Progress, recent_pace, search_progress
from oppo_dist.study.running.watchdog import STALLED_SECONDS, Watchdog

REPORT_SECONDS = 0.5
STALLED_ROUNDS = 5
"""A run is shown as stalled once it has been silent for this many times its slowest recent round."""

SendProgress = Callable[[Progress], bool]
"""Sends a run's progress to the driver, and returns whether the study is stopping."""


class ProgressReporter:
    """Keeps a run's progress, and sends it from a thread of its own, so that even a run that hangs can report."""

    def __init__(self, progress: Progress, send: SendProgress, watchdog: Watchdog) -> None:
        self.progress = progress
        self._send = send
        self._watchdog = watchdog
        self._recent_metrics: deque[Mapping[str, float]] = deque(maxlen=RECENT_ROUNDS)
        self._recent_round_seconds: deque[float] = deque([0.0], maxlen=RECENT_ROUNDS)
        self._round_began_at = time.monotonic()
        self._pace_measured_at = 0.0
        self._is_stopping = False

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Send the progress at once, and every `REPORT_SECONDS` until the block ends."""
        self._is_stopping = self._send(self.progress)
        ended = threading.Event()
        thread = threading.Thread(target=self._report_until, args=(ended,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def update(self, **fields: Any) -> None:
        """Change some fields of the progress. The next report carries them."""
        self.progress = replace(self.progress, **fields)

    def should_stop(self) -> bool:
        """Return whether the study is stopping. The call also shows the watchdog that the run does not hang."""
        self._watchdog.feed()
        return self._is_stopping

    def after_round(self, result: RoundResult) -> bool:
        """Take in a finished round, and return whether the study is stopping."""
        now = time.monotonic()
        if self._recent_metrics:  # The first round is not timed, since its time includes the run's start.
            self._recent_round_seconds.append(now - self._round_began_at)
        self._round_began_at = now
        self._recent_metrics.append(result.metrics)

        score = None if math.isnan(result.score) else result.score
        self.update(state="running", frames=result.frames, score=score, search=search_progress(result.metrics))
        if now - self._pace_measured_at >= REPORT_SECONDS:  # Rounds can be too short to average after each.
            self._pace_measured_at = now
            pace = recent_pace(self._recent_metrics)
            self.update(frames_per_second=pace.frames_per_second, stages=pace.stages)
        return self.should_stop()

    def _report_until(self, ended: threading.Event) -> None:
        while not ended.wait(REPORT_SECONDS):
            self._is_stopping |= self._send(self._watched_progress())

    def _watched_progress(self) -> Progress:
        """Return the progress with the watchdog's verdict. A state that is not live makes the driver end the run."""
        hang = self._watchdog.find_hang(self._is_stopping)
        if hang is None:
            slowest_round = max(self._recent_round_seconds.copy())  # The training thread may append meanwhile.
            patience = max(STALLED_SECONDS, STALLED_ROUNDS * slowest_round)
            return replace(self.progress, is_stalled=self._watchdog.silent_seconds > patience)
        if self._is_stopping:
            return replace(self.progress, state="died")
        return replace(self.progress, state="failed", error=hang)
