"""Noticing that the private Ray itself has died, and starting another."""

import time

import ray

from oppo_dist.errors import Lost
from oppo_dist.runtimes.on_ray.loopback import private_ray

SHUTDOWN_SECONDS = 30


class RayWatch:
    """For one holder of handles and references. On a Ray that this process did not start, it does nothing."""

    def __init__(self) -> None:
        self._ray = private_ray()
        self._start = self._ray.starts if self._ray else 0

    def loss(self) -> str | None:
        """Why the holder's handles are of no further use, if so."""
        if self._ray is None or not ray.is_initialized():
            return None
        if name := self._ray.lost_process():
            return f"the private Ray lost its {name}"
        return "the private Ray was started again" if self._ray.starts != self._start else None

    def check(self) -> None:
        """Call it before using Ray, whose client ends the whole process if it meets a dead object store."""
        if cause := self.loss():
            raise Lost(cause)

    def dies_soon(self) -> bool:
        """After a worker was lost: a raylet that is shutting down ends its workers first, and itself moments later."""
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        while self._ray is not None and not self.loss() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.loss() is not None

    def revive(self) -> None:
        """Call it once the old handles have been dropped."""
        if self._ray is not None:
            if self._ray.lost_process():
                self._ray.start()
            self._start = self._ray.starts
