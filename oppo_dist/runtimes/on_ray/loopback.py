"""A private Ray that listens on loopback alone, contacts nothing and leaves nothing in the user's home.

Ray has no settings for part of this, so its internals are patched while it starts. A patch whose target has
moved raises, rather than letting Ray start with its defaults.
"""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, services
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from oppo_dist.interrupts import keeping_sigterm

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too: makes 127.0.0.1 the node's address, and every bind's.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_QUIET = {  # With no dashboard, no one reads these, and on two cores they take time from the learner.
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
}
_OTHER_CLUSTERS = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_AUTH_TOKEN_PATH")


@contextmanager
def loopback_ray(cpus: int) -> Iterator[None]:
    with ExitStack() as stack:
        # A token in the environment keeps other users of the machine out, with no file under ~/.ray.
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(_environment(_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
        AuthenticationTokenLoader.instance().reset_cache()
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # Read at import.
        stack.callback(ray.shutdown)
        _init(cpus)
        yield


def _init(cpus: int) -> None:
    # A signal to the driver's whole process group must spare the workers, whose state the checkpoint needs.
    # On Linux the kernel still ends them when the driver dies; elsewhere Ray relies on the group for that.
    popen = partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
    with (
        # Even with no dashboard and no statistics, this process would probe the cloud metadata addresses.
        patch.object(node.Node, "start_api_server", lambda *_, **__: None),
        patch.object(services, "ConsolePopen", popen),
        keeping_sigterm(),
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            resources={"TPU": 0},  # Looking for TPUs asks a metadata server.
            include_dashboard=False,
            logging_level=logging.ERROR,
            _system_config=_QUIET,
        )


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.pop(name, None) for name in (*values, *_OTHER_CLUSTERS)}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update({name: value for name, value in before.items() if value is not None})
