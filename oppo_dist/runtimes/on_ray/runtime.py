"""Each worker as a Ray actor: in the Ray that the caller started, or else in a private one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from oppo_dist.errors import InputError, RunFailed
from oppo_dist.runtimes.base import Future, Needs, Runtime, T, Worker
from oppo_dist.runtimes.on_ray.connection import connected
from oppo_dist.runtimes.on_ray.host import Host
from oppo_dist.runtimes.on_ray.service import RayService


class RayRuntime(Runtime):
    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._asked = {"CPU": 0.0, "GPU": 0.0}
        self._cleanup.enter_context(connected())

    def service(self, groups: int, max_rounds: int) -> RayService:
        service = RayService(groups, max_rounds)
        self._cleanup.callback(ray.kill, service.shelf)
        return service

    def spawn(self, name: str, needs: Needs, cls: Callable[..., T], *args: Any) -> Worker[T]:
        for resource, amount in (("CPU", needs.cpus), ("GPU", needs.gpus)):
            self._asked[resource] += amount
            if self._asked[resource] > (supply := ray.cluster_resources().get(resource, 0)):
                raise InputError(f"the {name} would never start: this Ray has only {supply:g} {resource}s")
        host: Any = ray.remote(Host).options(num_cpus=needs.cpus, num_gpus=needs.gpus).remote()
        self._cleanup.callback(ray.kill, host)
        host.build.remote(cls, *args)
        return Worker(name, host)

    def submit(self, worker: Worker[Any], method: Callable[..., T], *args: Any) -> Future[T]:
        references = (arg.handle if isinstance(arg, Future) else arg for arg in args)
        return Future(worker.name, worker.handle.call.remote(method, *references))

    def share(self, value: T) -> Future[T]:
        return Future("driver", ray.put(value))

    def result(self, future: Future[T]) -> T:
        try:
            return ray.get(future.handle)
        except RayTaskError as error:
            raise RunFailed(f"the {future.owner} failed: {type(error.cause).__name__}: {error.cause}") from error
        except RayError as error:
            raise RunFailed(f"the {future.owner} was lost: {str(error).splitlines()[0]}") from error

    def finish_before(self, futures: Sequence[Future[Any]], other: Future[Any]) -> bool:
        return all(future.handle in ray.wait([future.handle, other.handle])[0] for future in futures)

    def close(self) -> None:
        self._cleanup.close()
