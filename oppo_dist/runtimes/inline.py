"""Every worker in this process, for debuggers and for machines without Ray."""

from collections.abc import Callable, Sequence
from typing import Any

from oppo_dist.runtimes.base import Future, Needs, Runtime, T, Worker
from oppo_dist.service.memory import MemoryService


class InlineRuntime(Runtime):
    def service(self, groups: int, max_rounds: int) -> MemoryService:
        return MemoryService(groups, max_rounds)

    def spawn(self, name: str, needs: Needs, cls: Callable[..., T], *args: Any) -> Worker[T]:
        return Worker(name, cls(*args))

    def submit(self, worker: Worker[Any], method: Callable[..., T], *args: Any) -> Future[T]:
        values = (arg.handle if isinstance(arg, Future) else arg for arg in args)
        return Future(worker.name, method(worker.handle, *values))

    def share(self, value: T) -> Future[T]:
        return Future("driver", value)

    def result(self, future: Future[T]) -> T:
        return future.handle

    def finish_before(self, futures: Sequence[Future[Any]], other: Future[Any]) -> bool:
        return True

    def close(self) -> None:
        """There is nothing to end."""
