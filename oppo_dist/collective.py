"""Joining learners through `torch.distributed`: NCCL between GPUs, gloo between CPUs."""

import ipaddress
import os
import socket
import tempfile
import uuid
from datetime import timedelta

import psutil
from torch import Tensor, distributed

from oppo_dist.errors import Lost
from oppo_learners.team import Team


def meeting_point(host: str) -> str:
    """Call it in the first learner, whose address is `host`. On loopback they meet in a file, and open no server."""
    if ipaddress.ip_address(host).is_loopback:
        return f"file://{tempfile.gettempdir()}/oppo-dist-learners-{uuid.uuid4().hex}"
    with socket.create_server((host, 0)) as probe:
        return f"tcp://{host}:{probe.getsockname()[1]}"


def join(point: str, host: str, rank: int, size: int, device: str, timeout_seconds: float) -> Team:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):  # Or they would look up the host's name.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    try:
        distributed.init_process_group(backend, point, timedelta(seconds=timeout_seconds), size, rank)
    except RuntimeError as error:
        raise Lost(f"the learners could not meet: {error}") from error
    return Team(rank, size, _all_reduce)


def _all_reduce(tensor: Tensor) -> None:
    try:
        distributed.all_reduce(tensor)
    except RuntimeError as error:
        raise Lost(f"a learner was lost: {error}") from error
