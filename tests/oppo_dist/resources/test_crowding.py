import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from oppo_dist.resources.crowding import CrowdingWatch, cores_to_keep

on_two_cores = pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="two Linux cores")


@pytest.mark.parametrize(
    ("busy", "own", "threads", "kept", "expected"),
    [
        ([1, 1], 1.9, 2, None, None),  # Ray's own processes are no crowd.
        ([1, 1], 1.0, 2, None, {0}),
        ([1, 1], 1.0, 2, {1}, {1}),
        ([1, 0], 0.5, 2, {0}, {1}),  # The other process is on our core, and stays there.
        ([1, 0.1], 1.0, 2, {0}, None),  # It has ended.
        ([1, 1, 1, 1], 2.0, 2, None, None),  # Those are the env actors, on cores of their own.
        ([1, 1, 1, 1], 3.0, 4, {1, 2, 3}, {1, 2, 3}),
        ([1, 1, 1, 1], 0.1, 4, {2}, {2}),
        ([0, 0], 2.0, 2, None, None),  # Some sandboxes count nothing.
    ],
)
def test_threads_keep_to_the_cores_that_others_leave(busy, own, threads, kept, expected):
    assert cores_to_keep(dict(enumerate(busy)), own, threads, kept) == expected


@on_two_cores
def test_a_crowded_process_moves_while_it_is_watched_and_gets_its_cores_back():
    allowed = os.sched_getaffinity(0)
    watch, deadline = CrowdingWatch(len(allowed)), time.monotonic() + 30
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            with watch.watching():
                while (kept := os.sched_getaffinity(0)) == allowed and time.monotonic() < deadline:
                    time.sleep(0.01)
        finally:
            other.kill()
    assert kept < allowed and watch.crowded_seconds > 0
    assert os.sched_getaffinity(0) == allowed


@on_two_cores
def test_crowded_threads_that_must_spin_get_a_core_each():
    allowed, taken = os.sched_getaffinity(0), set()
    watch, deadline = CrowdingWatch(len(allowed), must_spin=lambda: True), time.monotonic() + 30

    def affinities():
        return [os.sched_getaffinity(int(thread.name)) for thread in Path("/proc/self/task").iterdir()]

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            with watch.watching():
                while taken != allowed and time.monotonic() < deadline:
                    time.sleep(0.01)
                    taken = {core for cores in affinities() if len(cores) == 1 for core in cores}
        finally:
            other.kill()
    assert taken == allowed == os.sched_getaffinity(0)
