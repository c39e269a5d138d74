"""A CPU learner on cores that other processes use too.

Its threads wait for each other hundreds of times an update, by spinning. When one loses its core, the others spin until
it is back, and an update takes twenty times as long. Fewer threads would round differently. So the same threads move
together onto the cores that are left, and sleep while they wait. Where a library spins regardless, two threads on one
core would each wait out a whole time slice. So for that while they get a core each, shared or not.
"""

import ctypes
import os
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

WINDOW_SECONDS = 0.1, 0.25
"""The load is judged after a random time in this range, so that two runs do not move to the same core together."""
TOLERANCE = 0.35  # Of a core. The kernel counts in ticks of 10 ms, and Ray's own processes take a little.

_STAT = Path("/proc/stat")


def cores_to_keep(busy: Mapping[int, float], own: float, threads: int, kept: Set[int] | None) -> set[int] | None:
    """Return the cores to which the threads should move, or None if each can have one of its own.

    `busy` has the share of the time for which each core was in use, and `own` the part of their sum that was this
    process's. It ran on the cores in `kept`, or on any.
    """
    room = len(busy) - max(sum(busy.values()) - own, 0)
    if room > min(threads, len(busy)) - TOLERANCE:
        return None
    ours = kept or busy.keys()
    others = {core: share - (own / len(ours) + TOLERANCE / 2) * (core in ours) for core, share in busy.items()}
    return set(sorted(busy, key=others.__getitem__)[: max(int(room + TOLERANCE), 1)])


class CrowdingWatch:
    """Moves a process's threads out of other processes' way while it learns. It does so on Linux alone."""

    def __init__(self, threads: int, must_spin: Callable[[], bool] = lambda: False) -> None:
        self._threads, self._must_spin, self._rng = threads, must_spin, random.Random()
        self._kept: set[int] | None = None
        self._busy: Counter[int] = Counter()  # This and the next two are the seconds since the last judgement.
        self._own = self._elapsed = 0.0
        self.crowded_seconds = 0.0
        """For so long, the last block ran on fewer cores than it has threads."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch during a block. Between blocks the cores are the env actors', whose load is no reason to move."""
        self.crowded_seconds = 0.0
        if self._threads == 1 or sys.platform != "linux" or not torch.backends.openmp.is_available():
            yield
            return
        allowed, is_over = os.sched_getaffinity(0), threading.Event()
        watcher = threading.Thread(target=self._watch, args=(allowed, _team(self._threads), is_over), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            is_over.set()
            watcher.join()

    def _watch(self, allowed: set[int], team: list[int], is_over: threading.Event) -> None:
        before, applied, is_apart = _clocks(allowed), None, False
        try:
            while not is_over.is_set():
                kept = self._kept and self._kept & allowed
                if (wanted := (kept, bool(kept) and self._must_spin())) != (applied, is_apart):
                    applied, is_apart = wanted
                    _stop_spinning()
                    _move_threads(applied or allowed)
                    if applied and is_apart:
                        for thread, core in zip(team, [*applied, *allowed - applied], strict=False):
                            _move_thread(thread, {core})
                is_over.wait(max(self._rng.uniform(*WINDOW_SECONDS) - self._elapsed, 0))
                (busy_before, own_before, then), (busy, own, now) = before, (before := _clocks(allowed))
                self.crowded_seconds += (now - then) * bool(applied)
                if not is_apart:  # Otherwise the load says nothing of which cores are free.
                    self._busy.update({core: busy[core] - busy_before.get(core, busy[core]) for core in busy})
                    self._own, self._elapsed = self._own + own - own_before, self._elapsed + now - then
                if self._elapsed >= WINDOW_SECONDS[0]:
                    self._judge()
        finally:
            if applied:
                _move_threads(allowed)

    def _judge(self) -> None:
        shares = {core: seconds / self._elapsed for core, seconds in self._busy.items()}
        self._kept = cores_to_keep(shares, self._own / self._elapsed, self._threads, self._kept)
        self._busy, self._own, self._elapsed = Counter(), 0.0, 0.0


def _clocks(cores: set[int]) -> tuple[dict[int, float], float, float]:
    """Return the seconds for which each core has been busy, those of this process, and the time."""
    busy, per_second = {}, os.sysconf("SC_CLK_TCK")
    for line in _STAT.read_text().splitlines():
        name, _, ticks = line.partition(" ")
        if name[:3] == "cpu" and name[3:].isdecimal() and int(name[3:]) in cores:
            user, nice, system, _idle, _waiting, hard, soft = map(int, ticks.split()[:7])
            busy[int(name[3:])] = (user + nice + system + hard + soft) / per_second
    return busy, time.process_time(), time.monotonic()


def _move_threads(cores: Set[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        _move_thread(int(thread.name), cores)


def _move_thread(thread: int, cores: Set[int]) -> None:
    with suppress(OSError):  # It has just ended.
        os.sched_setaffinity(thread, cores)


def _team(size: int) -> list[int]:
    """Return the ids of the threads among which PyTorch splits the calling thread's operations, its own first."""
    ids: list[int] = []
    _in_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: ids.append(threading.get_native_id())), size)
    return sorted(ids, key=threading.get_native_id().__ne__)


def _in_parallel(function: object, threads: int) -> None:
    ctypes.CDLL(torch._C.__file__).GOMP_parallel(function, None, threads, 0)


def _stop_spinning() -> None:
    """Make PyTorch's threads sleep when they wait, until the calling thread ends.

    GNU's OpenMP reads its policy only at start-up, but hardly spins while it has more threads than there are cores
    (see GOMP_SPINCOUNT in its manual). So this thread starts a team of that size, which then sleeps.
    """
    _in_parallel(ctypes.CDLL(None).getpid, (os.cpu_count() or 1) + 1)
