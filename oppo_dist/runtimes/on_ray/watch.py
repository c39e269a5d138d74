"""Noticing that the private Ray itself has died, and starting another."""

import pickle
from typing import TypeVar

from oppo_dist.errors import Lost
from oppo_dist.runtimes.on_ray.loopback import private_ray

T = TypeVar("T")


class RayWatch:
    """For one holder of handles and references. On a Ray that this process did not start, it does nothing."""

    def __init__(self) -> None:
        self._ray = private_ray()
        self._start = self._ray.starts if self._ray else 0

    def loss(self) -> str | None:
        """Why the holder's handles are of no further use, if so."""
        if self._ray is None or self._ray is not private_ray():
            return None
        if name := self._ray.lost_process():
            return f"the private Ray lost its {name}"
        return "the private Ray was started again" if self._ray.starts != self._start else None

    def check(self) -> None:
        """Call it before using Ray, whose client ends the whole process if it meets a dead object store."""
        if cause := self.loss():
            raise Lost(cause)

    def detached(self, value: T) -> T:
        """A copy that is no view of the object store: letting go of a view of a dead one also ends the process."""
        return value if self._ray is None else pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def revive(self) -> None:
        """Call it once the old handles have been dropped."""
        if self._ray is not None and self._ray is private_ray():
            if self._ray.lost_process():
                self._ray.start()
            self._start = self._ray.starts
