"""This module puts networks and arrays on a device, and tunes a CPU's kernels and memory allocator for them."""

import ctypes
import mmap
import platform
import threading
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_MB = 1024**2
_BLOCK_BYTES, _BLOCKS = 60 * _MB, 6  # Any thread but the first gets its heaps 64 MB at a time.
_thread = threading.local()


@dataclass(frozen=True)
class Hardware:
    """This says where and how a network computes. Each field changes the rounding, and none changes the algorithm."""

    device: torch.device
    threads: int = 1
    bf16: bool = False
    cpu_kernels: bool = True


CPU = Hardware(torch.device("cpu"))
PLAIN_CPU = Hardware(torch.device("cpu"), cpu_kernels=False)


def cpu_kernels() -> ModuleType:
    """Return the package of hand-written kernels. This is its only import, and `cpu_kernels: off` never reaches it."""
    from oppo_actors import accel

    return accel


def place(module: nn.Module, hardware: Hardware) -> None:
    """Move a module to its device, with channels-last convolutions and, on a CPU, the faster kernels."""
    module.to(hardware.device)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        elif hardware.cpu_kernels and hardware.device.type == "cpu":
            cpu_kernels().attach(layer)


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, to be faulted in again page by page.

    This also asks for huge pages for the calling thread's heap. It takes no memory until they are used.
    """
    if platform.libc_ver()[0] != "glibc" or hasattr(_thread, "is_tuned"):
        return
    _thread.is_tuned = True
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 128 * _MB)
    libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MB)
    libc.mallopt(_M_TOP_PAD, 64 * _MB)
    libc.valloc.restype = ctypes.c_void_p
    blocks = [ctypes.c_void_p(libc.valloc(ctypes.c_size_t(_BLOCK_BYTES))) for _ in range(_BLOCKS)]
    for block in blocks:
        libc.madvise(block, ctypes.c_size_t(_BLOCK_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(block)


def upload(array: np.ndarray, device: torch.device | str) -> Tensor:
    """Put an array on a device. A GPU gets it through pinned memory, so the host need not wait for queued work."""
    tensor = torch.from_numpy(array)
    return tensor if torch.device(device).type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
