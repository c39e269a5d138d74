"""Killing a run's own processes at seeded moments."""

import logging
import signal
import threading
import time
from contextlib import suppress

import numpy as np
import psutil

TITLES = {"actor": "ActorWorker", "bonus": "BonusWorker", "learner": "LearnerWorker", "service": "RolloutService"}
ENDLESS_ROUNDS = 100_000
"""The budget of a run that a `Saboteur` stops. Rounds go on while an actor is replaced, so it must be large."""


def workers(kind):
    """The running workers of one kind, in the Ray that this process started."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith(f"ray::{TITLES[kind]}"):
                found += [process] if process.status() != psutil.STATUS_STOPPED and _is_serving(process) else []
    return sorted(found, key=lambda process: process.pid)


def _is_serving(process):
    """A worker that Ray has dismissed keeps its title while Python shuts down, for seconds, but has closed its port."""
    return any(connection.status == psutil.CONN_LISTEN for connection in process.net_connections())


class Saboteur(logging.Handler):
    """A training callback. It lands each fault once the run has survived the last, and then lets the run end."""

    def __init__(self, faults, seed, redis_server=None):
        super().__init__()
        self.landed, self._faults, self._redis = [], list(faults), redis_server
        self._rng = np.random.default_rng(seed)
        self._calm_rounds, self._timer, self._noticed = self._rng.integers(2, 6), None, True

    def __enter__(self):
        logging.getLogger("oppo_dist").addHandler(self)
        return self

    def __exit__(self, *_):
        logging.getLogger("oppo_dist").removeHandler(self)
        if self._timer:
            self._timer.join()

    def emit(self, record):
        self._noticed |= "going back" in record.getMessage() or "its groups go" in record.getMessage()

    def __call__(self, result):
        if not self._noticed or (self._timer and self._timer.is_alive()) or result.metrics["actors"] < 2:
            return False
        self._calm_rounds -= 1
        if self._calm_rounds > 0:
            return False
        if not self._faults:
            return True
        self._calm_rounds, self._noticed = self._rng.integers(2, 6), False
        round_seconds = result.frames / (result.metrics["round"] + 1) / result.metrics["frames_per_second"]
        self._timer = threading.Timer(self._rng.uniform(0, min(round_seconds, 1)), self._land, [self._faults.pop(0)])
        self._timer.start()
        return False

    def _land(self, fault):
        if fault == "redis":
            self._redis.kill()
            time.sleep(2)
            self._redis.start()
        elif fault == "every actor":
            for process in workers("actor"):
                process.kill()
        else:
            candidates = workers(fault.removeprefix("frozen "))
            victim = candidates[self._rng.integers(len(candidates))]
            victim.send_signal(signal.SIGSTOP if fault.startswith("frozen") else signal.SIGKILL)
        self.landed.append(fault)
