"""Joining learners through `torch.distributed`: NCCL between GPUs, gloo between CPUs."""

import ipaddress
import os
import tempfile
import uuid
from datetime import timedelta

import psutil
import torch
from torch import Tensor, distributed

from oppo_dist.errors import Lost, RendezvousFailed
from oppo_learners.process_group import ProcessGroup

ADVICE = (
    "Let the nodes reach each other on every port. NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME choose the network, "
    "NCCL needs room in /dev/shm, and NCCL_DEBUG=INFO makes it say more"
)

Rendezvous = str | tuple[str, int]  # A file, or a server's address and port.

_servers: list[distributed.Store] = []


def open_rendezvous(host: str) -> Rendezvous:
    """Open the rendezvous in the first learner, whose address is `host`. On loopback it is a file, with no server."""
    if ipaddress.ip_address(host).is_loopback:
        return f"{tempfile.gettempdir()}/oppo-dist-learners-{uuid.uuid4().hex}"
    server = distributed.TCPStore(host, 0, is_master=True, wait_for_workers=False)  # On a port that is free.
    _servers.append(server)
    return host, server.port


def join(
    point: Rendezvous, host: str, rank: int, size: int, device: torch.device, timeout_seconds: float
) -> ProcessGroup:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):  # Or they would look up the host's name.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    on_gpus, timeout = device.type == "cuda", timedelta(seconds=timeout_seconds)
    try:
        store: distributed.Store
        if isinstance(point, str):
            store = distributed.FileStore(point, size)
            store.set_timeout(timeout)
        else:
            store = distributed.TCPStore(*point, timeout=timeout)
        backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
        distributed.init_process_group(backend, timeout=timeout, world_size=size, rank=rank, store=store)
        present = torch.ones(1, device=device)
        distributed.all_reduce(present)  # NCCL connects at its first use.
        present.item()
    except RuntimeError as error:
        raise RendezvousFailed(f"the learners could not meet: {_whole(error)}. {ADVICE}") from error
    return ProcessGroup(rank, size, _all_reduce, rounding_may_differ=on_gpus)


def _all_reduce(tensor: Tensor) -> None:
    try:
        distributed.all_reduce(tensor)
    except RuntimeError as error:
        raise Lost(f"a learner was lost: {_whole(error)}") from error


def _whole(error: RuntimeError) -> str:
    """Return the whole message as one line, without C++ frames. NCCL gives the cause only in its last line."""
    return " ".join(str(error).partition("\nException raised from")[0].split()).rstrip(".")
