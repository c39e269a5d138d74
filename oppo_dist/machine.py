"""What this machine offers, a container's limits included."""

import math
import os
from pathlib import Path

import psutil
import torch

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _limit("cpu.max")
    return min(count, math.ceil(quota[0] / quota[1])) if quota else count


def gpus() -> int:
    return torch.cuda.device_count()


def memory_bytes(device: str = "cpu") -> int:
    if device == "cuda":
        return torch.cuda.get_device_properties(0).total_memory
    return min([psutil.virtual_memory().total, *_limit("memory.max")])


def has_fast_bf16(device: str) -> bool:
    """Emulated bf16 is several times slower than fp32."""
    if device == "cuda":  # A driver with no GPU cannot ask. Every data-centre card since the A100 has bf16.
        return not torch.cuda.is_available() or torch.cuda.get_device_capability(0) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def in_ray_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _limit(name: str) -> list[int]:
    words = (_CGROUP / name).read_text().split() if (_CGROUP / name).is_file() else ["max"]
    return [] if words[0] == "max" else [int(word) for word in words]
