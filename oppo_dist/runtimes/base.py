"""All that the round loop knows of where its workers run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from oppo_dist.resources.gpus import Gpu
from oppo_dist.service.base import RolloutService, ServiceLimits

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerNeeds:
    """A worker that needs nothing stays on the driver's node, which is no spot node."""

    cpus: float = 0
    gpus: float = 0
    second_thread: bool = False
    """For `submit_aside`."""
    beside: "Worker[Any] | None" = None
    """A worker that is up, whose node and GPU this one shares."""


@dataclass(frozen=True, eq=False)
class Worker(Generic[T]):
    name: str
    handle: Any


@dataclass(frozen=True, eq=False)
class Future(Generic[T]):
    """Given to `submit` as an argument, it reaches the worker as its value, without passing through the driver."""

    owner: str
    handle: Any


class Runtime(ABC):
    """A worker runs its calls one at a time, in the order in which they were submitted."""

    def revive(self) -> None:  # noqa: B027
        """Before an attempt: replace whatever the runtime itself has lost."""

    @abstractmethod
    def try_gpus(self, workers: Sequence[tuple[str, WorkerNeeds, type]]) -> list[Gpu]:
        """Try each worker's card where the worker will run, waiting for a node if need be.

        Until `end_all`, the places are held for a `spawn` with the same arguments.
        """

    @abstractmethod
    def service(self, limits: ServiceLimits) -> RolloutService: ...

    @abstractmethod
    def spawn(self, name: str, needs: WorkerNeeds, cls: type[T], *args: Any) -> Worker[T]:
        """Returns at once. The worker starts when a node has room for it."""

    @abstractmethod
    def host(self, worker: Worker[Any]) -> Future[str]:
        """The IP address of the worker's node, known once the worker is built."""

    @abstractmethod
    def submit(self, worker: Worker[Any], method: Callable[..., T], *args: Any) -> Future[T]:
        """Call `method(worker, *args)`."""

    def submit_aside(self, worker: Worker[Any], method: Callable[..., T], *args: Any) -> Future[T]:
        """Like `submit`, but the call and the sending of its result may overlap the worker's later calls."""
        return self.submit(worker, method, *args)

    @abstractmethod
    def share(self, value: T) -> Future[T]: ...

    @abstractmethod
    def wait(self, futures: Sequence[Future[Any]], seconds: float) -> list[Future[Any]]:
        """Wait until one is done or has failed, or the time is up, and return all that are."""

    @abstractmethod
    def result(self, future: Future[T]) -> T:
        """Raises `WorkerLost` if its worker died, `Lost` if something that the call needed did, else `RunFailed`."""

    @abstractmethod
    def end(self, worker: Worker[Any]) -> None: ...

    @abstractmethod
    def end_all(self) -> None:
        """End every worker and the service."""

    @abstractmethod
    def close(self) -> None:
        """End every process that this runtime started."""
