"""Taking a study's runs through Ray, until all have ended or a stop is requested."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from oppo_dist.api.config import Config
from oppo_dist.errors import InputError
from oppo_dist.interrupts import stop_requests
from oppo_dist.resources import machine
from oppo_dist.resources.reservations import RunNeeds, needs_of
from oppo_dist.runtimes.on_ray.connection import connected, may_grow
from oppo_dist.runtimes.on_ray.run_pool import RunLost, RunPool
from oppo_dist.status.progress import Progress
from oppo_dist.store.folder import Folder
from oppo_dist.store.study_index import Reached, write_failures, write_index, write_reached
from oppo_dist.study.gpu_supply import gpu_supply
from oppo_dist.study.runs import PlannedRun, Study
from oppo_dist.study.survey import survey
from oppo_dist.study.worker import train_one

POLL_SECONDS = 0.5
RECORD_SECONDS = 30
QUEUED = 16
"""Runs handed to Ray beyond its room. They are the demand for which an autoscaler adds nodes."""
MAX_LOSSES = 3
"""How often in a row a run may lose its process without getting further than before."""

log = logging.getLogger(__name__)

Watcher = Callable[[dict[str, Progress]], None]


@dataclass(frozen=True)
class Packing:
    address: str | None = None
    parallel: int | None = None
    runs_per_gpu: int | None = None

    @property
    def on_cluster(self) -> bool:
        return self.address is not None or machine.in_ray_job()


def run_study(
    study: Study,
    folder: Folder,
    packing: Packing,
    watch: Watcher,
    before_work: Callable[[Collection[Config]], None] = lambda _: None,
) -> dict[str, Progress]:
    """Returns each run's progress by its path, as `watch` is shown it all along. A stop saves the runs under way.

    `before_work` is given the runs that are left to train, if there are any.
    """
    with folder.locked():
        found = survey(study, folder)
        study, progress = found.study, found.progress
        pending = [run for run in study.runs if progress[run.entry.path].state != "done"]
        for run in pending:
            progress[run.entry.path] = replace(progress[run.entry.path], state="waiting", error=None)
        if not pending:
            _record(study, folder, progress)
            return progress
        # The user's files are read now, so that an edit next week cannot reach the later runs.
        configs = {run.entry.path: _config(run, packing) for run in pending}
        before_work(configs.values())
        with stop_requests() as stop, connected(packing.address), closing(RunPool()) as pool:
            driver = _Driver(pool, folder, packing, configs, progress, study.index.revision)
            _record(study, folder, progress)
            driver.drive(stop, watch)
    return progress


def _config(run: PlannedRun, packing: Packing) -> Config:
    """An address tells a run with its own actors that nodes may yet join, so that it waits for them."""
    return run.config.replace(address="auto") if packing.on_cluster and run.config["runtime"] == "ray" else run.config


def _record(study: Study, folder: Folder, progress: dict[str, Progress]) -> None:
    write_index(folder, study.index)
    _record_progress(folder, study.index.revision, progress)


def _record_progress(folder: Folder, revision: int, progress: dict[str, Progress]) -> None:
    write_failures(folder, {path: each.error or "" for path, each in progress.items() if each.state == "failed"})
    saved = {path: each.checkpoint_frames for path, each in progress.items() if each.checkpoint_frames}
    write_reached(folder, Reached(revision, saved))


class _Driver:
    def __init__(
        self,
        pool: RunPool,
        folder: Folder,
        packing: Packing,
        configs: dict[str, Config],
        progress: dict[str, Progress],
        revision: int,
    ) -> None:
        self._revision, self._recorded, self._has_news = revision, time.monotonic(), False
        self._pool, self._folder, self._packing, self._progress = pool, folder, packing, progress
        self._configs, self._queue, self._active = configs, deque(configs), set[str]()
        self._losses: Counter[str] = Counter()
        self._furthest: Counter[str] = Counter()

        # A run with actors of its own is driven, and written, from this machine.
        if folder.is_local and any(config["runtime"] == "inline" for config in configs.values()):
            self._keep_to_the_folder()
        self._grows = may_grow(packing.address)
        if folder.is_local and self._grows:
            log.warning("unless %s is on shared storage, it is lost with this node; a bucket outlives it", folder)
        self._uses_new_nodes = self._grows and not folder.is_local
        supply = gpu_supply(pool, configs.values(), self._uses_new_nodes)
        self._needs = {
            path: needs_of(config.resolved, supply is not None, packing.runs_per_gpu, supply)
            for path, config in configs.items()
        }
        for path, needs in self._needs.items():
            if needs.own_actors and not needs.gpus and configs[path]["device"] == "auto":
                configs[path] = configs[path].replace(device="cpu")  # Or each would try the GPUs again, and warn.
        self._may_queue = self._uses_new_nodes and not any(needs.own_actors for needs in self._needs.values())
        for needs in set(self._needs.values()):
            self._check_room(needs)

    def drive(self, stop: threading.Event, watch: Watcher) -> None:
        try:
            self._drive(stop, watch)
        finally:
            self._record_news(at_once=True)

    def _drive(self, stop: threading.Event, watch: Watcher) -> None:
        stopping = False
        while True:
            self._folder.confirm_lock()  # Or the next run would make a folder that was moved again.
            if stop.is_set() and not stopping:
                stopping = True
                self._active.difference_update(self._pool.stop())
            if not stopping:
                self._admit()
            if not self._active:
                return
            reports, ended = self._pool.poll(POLL_SECONDS)
            self._progress.update(reports)
            for path, outcome in ended.items():
                self._end(path, outcome, stopping)
            self._record_news(at_once=any(self._progress[path].state == "failed" for path in ended))
            try:
                watch(self._progress)
            except OSError:  # The signal may also have ended whatever read the progress.
                if not stop.is_set():
                    raise

    def _record_news(self, at_once: bool) -> None:
        if self._has_news and (at_once or time.monotonic() - self._recorded > RECORD_SECONDS):
            with suppress(OSError):  # The other runs go on, and the command lists every failure at its end.
                _record_progress(self._folder, self._revision, self._progress)
            self._recorded, self._has_news = time.monotonic(), False

    def _keep_to_the_folder(self) -> None:
        if left_out := self._pool.keep_to_nodes_that_see(self._folder):
            log.warning(
                "%d of Ray's nodes cannot see %s, and will get no runs; to use them, give a bucket or a shared disk",
                *(left_out, self._folder),
            )

    def _check_room(self, needs: RunNeeds) -> None:
        nodes = self._pool.nodes()
        if needs.own_actors or any(node.cpus >= needs.cpus and node.gpus >= needs.gpus for node in nodes):
            return
        most = f"{max(node.cpus for node in nodes):g} cores and {max(node.gpus for node in nodes):g} GPUs"
        problem = f"some runs need {needs}, and no node that can write to {self._folder} has more than {most}"
        if not self._uses_new_nodes:
            raise InputError(problem)
        log.warning("%s; they wait for such a node to join", problem)

    def _admit(self) -> None:
        """At most one run with actors lacks room for them, lest several each get a part and wait for the rest."""
        nodes = self._pool.nodes()
        cpus = sum(node.cpus for node in nodes) - sum(self._needs[path].cpus for path in self._active)
        gpus = sum(node.gpus for node in nodes) - sum(self._needs[path].gpus for path in self._active)
        queued = sum(self._progress[path].state == "waiting" for path in self._active)
        while self._queue and len(self._active) < (self._packing.parallel or len(self._configs)):
            needs = self._needs[path := self._queue[0]]
            fits = needs.cpus <= cpus and (not needs.gpus or needs.gpus <= gpus + 1e-6)
            # With a learner on CPUs, another run would only crowd this node, however many others join.
            draws_nodes = self._grows and needs.own_actors and needs.gpus and min(cpus, gpus + 1e-6) >= 0
            if not (fits or draws_nodes or not self._active or (self._may_queue and queued < QUEUED)):
                return
            cpus, gpus, queued = cpus - needs.cpus, gpus - needs.gpus, queued + 1
            self._active.add(self._queue.popleft())
            location = self._folder.child(path)
            self._pool.start(path, needs, train_one, self._configs[path], location, self._progress[path])

    def _end(self, path: str, outcome: Progress | RunLost, stopping: bool) -> None:
        self._active.remove(path)
        cause = "something other than the study stopped it"
        if isinstance(outcome, RunLost):
            cause, outcome = outcome.cause, replace(self._progress[path], state="died")
        if outcome.state in ("died", "interrupted") and not stopping:
            self._losses[path] = 1 if outcome.frames > self._furthest[path] else self._losses[path] + 1
            self._furthest[path] = max(self._furthest[path], outcome.frames)
            if self._losses[path] < MAX_LOSSES:
                log.warning("%s lost its process, and will resume from its checkpoint: %s", path, cause)
                self._queue.appendleft(path)
                outcome = replace(outcome, state="waiting")
            else:
                outcome = replace(outcome, state="failed", error=f"it lost its process {MAX_LOSSES} times: {cause}")
        self._progress[path], self._has_news = outcome, True
