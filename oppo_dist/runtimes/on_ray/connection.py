"""Which Ray to use."""

from collections.abc import Iterator
from contextlib import contextmanager

import ray

from oppo_dist import machine
from oppo_dist.errors import InputError
from oppo_dist.runtimes.on_ray.loopback import loopback_ray


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """The Ray that the caller started; else the cluster at `address` or of this job; else a private one."""
    if ray.is_initialized():
        yield
    elif address is None and not machine.in_ray_job():
        with loopback_ray(machine.cores()):
            yield
    else:
        try:
            ray.init(address=address, logging_level="ERROR")
        except (ConnectionError, ValueError) as error:
            raise InputError(f"cannot join the Ray at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()
