"""The limits that a container or a Slurm job sets."""

import os
from types import SimpleNamespace

import pytest

from oppo_dist.resources import machine
from oppo_dist.resources.ray_nodes import memory_split

GIB = 2**30
JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """On a machine with 64 cores and 512 GiB."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GIB))
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def under(files=(), **variables):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        for name, value in variables.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        return machine.cores(), machine.memory_bytes() / GIB

    return under


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (64, 512)),
        ({"own": "0::/", "cpu.max": "250000 100000", "memory.max": 4 * GIB}, (3, 4)),
        (
            {
                "own": f"0::/{JOB}/step_batch/user/task_0",
                f"{JOB}/memory.max": 8 * GIB,
                f"{JOB}/cpu.max": "400000 100000",
                f"{JOB}/step_batch/user/memory.max": 16 * GIB,
                f"{JOB}/step_batch/user/task_0/memory.max": "max",
                f"{JOB}/step_batch/user/task_0/cpu.max": "max 100000",
                "system.slice/slurmstepd.scope/job_8/memory.max": GIB,
            },
            (4, 8),
        ),
        (
            {
                "own": "5:memory:/slurm/uid_1/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/a:b\n0::/",
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/uid_1/job_7/memory.limit_in_bytes": 6 * GIB,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": 200000,
                "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": 100000,
            },
            (2, 6),
        ),
        ({"own": "4:memory:/docker/0123", "memory/memory.limit_in_bytes": 2 * GIB}, (64, 2)),
    ],
    ids=["none", "container", "Slurm", "Slurm with version 1", "container with version 1"],
)
def test_the_tightest_cgroup_above_the_process_counts(limits, files, expected):
    assert limits(files) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"CPUS_ON_NODE": 4, "MEM_PER_NODE": 8192}, (4, 8)),
        ({"CPUS_ON_NODE": 4, "MEM_PER_CPU": 3072}, (4, 12)),
        ({"GPUS_ON_NODE": 2, "MEM_PER_GPU": 10240}, (64, 20)),
        ({"CPUS_ON_NODE": 128, "MEM_PER_NODE": 0}, (64, 512)),
    ],
)
def test_slurms_grant_counts_where_no_cgroup_enforces_it(limits, variables, expected):
    assert limits(**variables) == expected


def test_a_ray_node_keeps_within_the_grant(limits):
    assert memory_split() == (None, None)
    limits(MEM_PER_NODE=4096)
    assert 2 * GIB < sum(memory_split()) <= 4 * GIB
