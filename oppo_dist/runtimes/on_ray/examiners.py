"""The doctor's processes on a cluster's nodes."""

import math
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from oppo_dist.doctor.examiners import Examiner, answer_of
from oppo_dist.doctor.findings import Failed, NotTried
from oppo_dist.runtimes.on_ray.connection import may_grow
from oppo_dist.runtimes.on_ray.quirks import one_line
from oppo_dist.waiting import POLL_SECONDS, Reminder

NEW_NODE_SECONDS = 1200
"""For an autoscaler to start a node and install the project on it."""
BUSY_SECONDS = 60


class RayExaminer(Examiner):
    def __init__(self, **options: Any) -> None:
        class Doctor:  # Defined here so that it is sent whole, and starts even on a node that lacks the project.
            def call(self, function: Callable[..., Any], *args: Any) -> Any:
                return function(*args)

        remote: Any = ray.remote(Doctor)
        self._actor = remote.options(**{"num_cpus": 0} | options).remote()
        self.started = self._actor.call.remote(ray.util.get_node_ip_address)

    def _send(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._answer = self._actor.call.remote(answer_of, function, args)

    def _receive(self, seconds: float) -> Any:
        try:
            return ray.get(self._answer, timeout=seconds)
        except GetTimeoutError:
            raise TimeoutError from None
        except RayTaskError as error:  # The node could not even load the function.
            return Failed(str(error.cause).strip().splitlines()[-1])
        except RayError as error:
            if self.host in {node["NodeManagerAddress"] for node in _live_nodes()}:
                raise ConnectionError(one_line(error)) from None
            return NotTried(f"the node at {self.host} left the cluster")

    def _kill(self) -> None:
        ray.kill(self._actor)


class Cluster:
    """The Ray that this process has joined. If `patient`, it waits for nodes for as long as a run would."""

    def __init__(self, address: str | None, patient: bool) -> None:
        self._patient = patient and may_grow(address)

    def __str__(self) -> str:
        return f"{len(_live_nodes())} nodes, with {self.holds('CPU')} CPUs and {self.holds('GPU')} GPUs"

    def holds(self, resource: str) -> int:
        return int(ray.cluster_resources().get(resource, 0))

    def on_gpus(self, count: int) -> list[Examiner]:
        """One on each of so many cards, which the autoscaler may have to fetch, and on each other card that is free."""
        free = int(ray.available_resources().get("GPU", 0))
        examiners = [RayExaminer(num_gpus=1) for _ in range(max(count, free))]
        self._wait_for(examiners[:count], "GPU")
        ray.wait([each.started for each in examiners], num_returns=len(examiners), timeout=BUSY_SECONDS)
        return [each for each in examiners if _has_started(each)]

    def on_new_cpu_node(self) -> Examiner | None:
        """If the cluster has no CPUs yet and can get some, ask for one now, so that such a node is checked too."""
        can_come = self._patient or _most("CPU") > 0
        return RayExaminer(num_cpus=1) if can_come and not self.holds("CPU") else None

    def on_each_node(self, newcomer: Examiner | None) -> list[Examiner]:
        if isinstance(newcomer, RayExaminer):
            self._wait_for([newcomer], "CPU")
        examiners: list[Examiner] = []
        for node in _live_nodes():
            examiners.append(RayExaminer(label_selector={"ray.io/node-id": node["NodeID"]}))
            examiners[-1].host = node["NodeManagerAddress"]
        return examiners

    def _wait_for(self, examiners: list[RayExaminer], resource: str) -> None:
        count, have = len(examiners), self.holds(resource)
        wanted = f"{count} free {resource}{'s' * (count > 1)}"
        if count > max(have, _most(resource)) and not self._patient:
            raise Failed(f"the work needs {wanted}, and this Ray has {have} and no autoscaler that can add enough")
        seconds = math.inf if self._patient else NEW_NODE_SECONDS if _most(resource) > have else BUSY_SECONDS
        reminder, deadline = Reminder(wanted), time.monotonic() + seconds
        while ray.wait([each.started for each in examiners], num_returns=count, timeout=POLL_SECONDS)[1]:
            if time.monotonic() > deadline:
                raise Failed(f"Ray did not provide {wanted} in {seconds:g} s")
            reminder.tick()


def _has_started(examiner: RayExaminer) -> bool:
    try:
        examiner.host = ray.get(examiner.started, timeout=POLL_SECONDS)
    except GetTimeoutError:  # Someone else took its card.
        examiner.close()
        return False
    except RayError as error:
        raise Failed(one_line(error)) from None
    return True


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _most(resource: str) -> int:
    """What the autoscaler's node types add up to, or 0 without one."""
    return (ray._private.state.state.get_max_resources_from_cluster_config() or {}).get(resource, 0)
