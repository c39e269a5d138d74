"""The doctor's processes on a cluster's nodes."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from oppo_dist.doctor.examiners import Examiner, answer_of
from oppo_dist.doctor.findings import Failed, NotTried
from oppo_dist.runtimes.on_ray.connection import may_grow
from oppo_dist.runtimes.on_ray.quirks import one_line
from oppo_dist.status.display import many
from oppo_dist.waiting import POLL_SECONDS, Reminder

NEW_NODE_SECONDS = 1200
"""For an autoscaler to start a node and install the project on it."""
NOTICE_SECONDS = 15
"""For an autoscaler to notice a request, or for a process to start where there is room."""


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
        self._may_grow = may_grow(address)
        self._patient = patient and self._may_grow

    def __str__(self) -> str:
        cpus, gpus = (many(self.holds(resource), resource) for resource in ("CPU", "GPU"))
        return f"{many(len(_live_nodes()), 'node')}, with {cpus} and {gpus}"

    def holds(self, resource: str) -> int:
        return int(ray.cluster_resources().get(resource, 0))

    def on_gpus(self, count: int) -> list[Examiner]:
        """One on each of so many cards, which the autoscaler may have to fetch, and on each other card that is free."""
        free = int(ray.available_resources().get("GPU", 0))
        examiners = [RayExaminer(num_gpus=1) for _ in range(max(count, free))]
        if not self._wait_for(examiners[:count], wanted := many(count, "free GPU")):
            raise Failed(f"the work needs {wanted}; this Ray has {free} of {self.holds('GPU')}, and no node is coming")
        ray.wait([each.started for each in examiners], num_returns=len(examiners), timeout=NOTICE_SECONDS)
        return [each for each in examiners if _has_started(each)]

    def on_new_cpu_node(self) -> Examiner | None:
        """If the cluster has no CPUs yet, ask for one now, so that such a node is checked too if it can be had."""
        return RayExaminer(num_cpus=1) if self._may_grow and not self.holds("CPU") else None

    def on_each_node(self, newcomer: Examiner | None) -> list[Examiner]:
        if isinstance(newcomer, RayExaminer):
            self._wait_for([newcomer], "a node with CPUs")
        examiners: list[Examiner] = []
        for node in _live_nodes():
            examiners.append(RayExaminer(label_selector={"ray.io/node-id": node["NodeID"]}))
            examiners[-1].host = node["NodeManagerAddress"]
        return examiners

    def _wait_for(self, examiners: list[RayExaminer], what: str) -> bool:
        """Whether they started. Ray does not tell which nodes it could add, so this waits while any is on its way."""
        reminder = Reminder(what)
        began = hopeful = time.monotonic()
        while ray.wait([each.started for each in examiners], num_returns=len(examiners), timeout=POLL_SECONDS)[1]:
            status, now = get_cluster_status(ray.get_runtime_context().gcs_address), time.monotonic()
            if self._patient or ((status.pending_launches or status.pending_nodes) and now - began < NEW_NODE_SECONDS):
                hopeful = now
            if now - hopeful > NOTICE_SECONDS:
                return False
            reminder.tick()
        return True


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
