"""All that the round loop knows of where its workers run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from oppo_dist.service.base import RolloutService

T = TypeVar("T")


@dataclass(frozen=True)
class Needs:
    cpus: float = 0
    gpus: float = 0


@dataclass(frozen=True)
class Worker(Generic[T]):
    name: str
    handle: Any


@dataclass(frozen=True)
class Future(Generic[T]):
    """Given to `submit` as an argument, it reaches the worker as its value, without passing through the driver."""

    owner: str
    handle: Any


class Runtime(ABC):
    """A worker runs its calls one at a time, in the order in which they were submitted."""

    @abstractmethod
    def service(self, groups: int, max_rounds: int) -> RolloutService: ...

    @abstractmethod
    def spawn(self, name: str, needs: Needs, cls: Callable[..., T], *args: Any) -> Worker[T]: ...

    @abstractmethod
    def submit(self, worker: Worker[Any], method: Callable[..., T], *args: Any) -> Future[T]:
        """Call `method(worker, *args)`."""

    @abstractmethod
    def share(self, value: T) -> Future[T]: ...

    @abstractmethod
    def result(self, future: Future[T]) -> T: ...

    @abstractmethod
    def finish_before(self, futures: Sequence[Future[Any]], other: Future[Any]) -> bool:
        """Wait until either all of `futures` are done or `other` is, and say whether it was the former."""

    @abstractmethod
    def close(self) -> None:
        """End every process that this runtime started."""


def open_runtime(name: str) -> Runtime:
    if name == "inline":
        from oppo_dist.runtimes.inline import InlineRuntime

        return InlineRuntime()
    from oppo_dist.runtimes.on_ray.runtime import RayRuntime

    return RayRuntime()
