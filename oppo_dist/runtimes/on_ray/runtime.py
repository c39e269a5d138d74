"""Each worker as a Ray actor."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from oppo_dist.errors import InputError, Lost, WorkerLost
from oppo_dist.runtimes.base import Future, Needs, Runtime, T, Worker
from oppo_dist.runtimes.on_ray.connection import connected
from oppo_dist.runtimes.on_ray.host import Host
from oppo_dist.runtimes.on_ray.service import RayService
from oppo_dist.runtimes.on_ray.watch import RayWatch
from oppo_dist.service.base import Shape
from oppo_dist.service.shelf import Shelf
from oppo_dist.user_code import as_failure

ASIDE = "aside"


class RayRuntime(Runtime):
    """On a `cluster` a worker may wait for a node to come. Elsewhere one that does not fit is refused."""

    def __init__(self, address: str | None = None, cluster: bool = False) -> None:
        self._cluster = cluster
        self._actors: dict[Any, Needs] = {}
        self._cleanup = ExitStack()
        self._cleanup.enter_context(connected(address))
        self._cleanup.callback(self.end_all)
        self._watch, self._supply = RayWatch(), ray.cluster_resources()

    def revive(self) -> None:
        self._watch.revive()

    def service(self, shape: Shape) -> RayService:
        return RayService(
            self._start("rollout service", Needs(), _named("RolloutService", Shelf), shape.max_rounds), shape
        )

    def spawn(self, name: str, needs: Needs, cls: type[T], *args: Any) -> Worker[T]:
        host = self._start(name, needs, _named(cls.__name__, Host))
        host.build.remote(cls, *args)
        return Worker(name, host)

    def host(self, worker: Worker[Any]) -> Future[str]:
        return self.submit(worker, _node_address)

    def submit(self, worker: Worker[Any], method: Callable[..., T], *args: Any) -> Future[T]:
        self._watch.check()
        references = (arg.handle if isinstance(arg, Future) else arg for arg in args)
        return Future(worker.name, worker.handle.call.remote(method, *references))

    def submit_aside(self, worker: Worker[Any], method: Callable[..., T], *args: Any) -> Future[T]:
        return Future(worker.name, worker.handle.call.options(concurrency_group=ASIDE).remote(method, *args))

    def share(self, value: T) -> Future[T]:
        self._watch.check()
        return Future("driver", ray.put(value))

    def wait(self, futures: Sequence[Future[Any]], seconds: float) -> list[Future[Any]]:
        self._watch.check()
        references = [future.handle for future in futures]
        done, rest = ray.wait(references, timeout=seconds, fetch_local=False)
        if done and rest:
            done += ray.wait(rest, num_returns=len(rest), timeout=0, fetch_local=False)[0]
        finished = set(done)
        return [future for future in futures if future.handle in finished]

    def result(self, future: Future[T]) -> T:
        self._watch.check()
        try:
            return self._watch.detached(ray.get(future.handle))
        except RayTaskError as error:
            if isinstance(error.cause, Lost | RayError):
                raise Lost(_first_line(error.cause)) from None
            failure = as_failure(error.cause)
            failure.args = (f"the {future.owner} failed: {failure}",)
            raise failure from error
        except RayError as error:
            self._watch.check()
            raise WorkerLost(f"the {future.owner} was lost: {_first_line(error)}") from error

    def end(self, worker: Worker[Any]) -> None:
        del self._actors[worker.handle]
        ray.kill(worker.handle)

    def end_all(self) -> None:
        if not ray.is_initialized() or self._watch.loss():  # In the first case any call would start Ray's default one.
            self._actors.clear()
        while self._actors:
            ray.kill(self._actors.popitem()[0])

    def close(self) -> None:
        self._cleanup.close()

    def _start(self, name: str, needs: Needs, cls: Any, *args: Any) -> Any:
        self._watch.check()
        everyone = [needs, *self._actors.values()]
        for resource, asked in (("CPU", sum(n.cpus for n in everyone)), ("GPU", sum(n.gpus for n in everyone))):
            if not self._cluster and asked > (supply := self._supply.get(resource, 0)):
                raise InputError(f"the {name} would never start: this Ray has only {supply:g} {resource}s")
        options: dict[str, Any] = {"num_cpus": needs.cpus, "num_gpus": needs.gpus}
        if needs.cpus == needs.gpus == 0 and ray.util.get_current_placement_group() is None:
            here = ray.get_runtime_context().get_node_id()
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(here, soft=False)
        threads: dict[str, Any] = {"concurrency_groups": {ASIDE: 1}}
        actor = (ray.remote(**threads) if needs.second_thread else ray.remote)(cls).options(**options).remote(*args)
        self._actors[actor] = needs
        return actor


@cache
def _named(name: str, base: type) -> type:
    """Ray names a process after its class."""
    return type(name, (base,), {})


def _node_address(_worker: Any) -> str:
    return ray.util.get_node_ip_address()


def _first_line(error: BaseException) -> str:
    return re.sub(r"\x1b\[\d+m", "", str(error)).partition("\n")[0] or type(error).__name__
