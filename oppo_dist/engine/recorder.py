"""Writing a run's folder while it trains: its tables, its summary and its checkpoints."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, Self

from oppo_actors.arrays import Arrays
from oppo_dist.engine.evaluating import Evaluation
from oppo_dist.engine.finished_round import FinishedRound
from oppo_dist.engine.history import RunHistory
from oppo_dist.engine.launch import Launch
from oppo_dist.engine.locking import FolderLock
from oppo_dist.engine.tally import RoundRows, RunTally
from oppo_dist.engine.trackers import RunTrackers
from oppo_dist.errors import RunFailed
from oppo_dist.loggers.tensorboard import TensorBoardLogger
from oppo_dist.store.checkpoints import Checkpoints, ReplayDelta, RunState
from oppo_dist.store.config_file import write_settings
from oppo_dist.store.names import INHERITED, RESTART_POINTS
from oppo_dist.store.record import FORMAT, Extent, Record
from oppo_dist.store.summary_file import write_summary
from oppo_dist.store.tables import OF_EVALUATIONS, SCHEMAS, TableWriter, evaluation_means, read_table
from oppo_dist.store.totals import Totals

FLUSH_SECONDS = 30  # Between checkpoints, the new rows and the summary are written this often.


class Recorder:
    """The only writer of a run's folder.

    Building one takes the folder back to the plan's checkpoint, and leaving its `with` block records how the run ended.

    Readers and a killed driver's successor rely on the order of the writes. Rows are written before the summary that
    counts them, and that before their checkpoint. Rows and checkpoints are deleted only once the summary omits them.
    """

    def __init__(self, launch: Launch, lock: FolderLock, trackers: RunTrackers) -> None:
        plan = launch.plan
        self.checkpoint = plan.checkpoint
        self.history = RunHistory(launch)
        self._plan = plan
        self._folder = plan.folder
        self._lock = lock
        self._trackers = trackers
        self._checkpoints = Checkpoints(plan.folder)
        self._settings = launch.stored_settings
        self._env_names = plan.config.envs.interface_names()

        for name in plan.outdated_files:
            self._folder.delete(name)
        self._go_to_checkpoint()
        self._write_experiment_files()
        trackers.notify()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if not self._lock.is_taken_over():
                self._record_end(error)
        finally:
            self.tally.close()
            self._tensorboard.close()

    @property
    def totals(self) -> Totals:
        return self.tally.totals

    @property
    def saved_frames(self) -> int:
        """The frames of the newest checkpoint, or 0."""
        return self.checkpoint.totals.frames if self.checkpoint else 0

    def record_round(self, round_: FinishedRound, seconds: float) -> RoundRows:
        """Add a round that took `seconds`, and return its rows. They reach the folder with the next flush."""
        self.history.add_actor_processors(round_.processors, self.totals.frames)
        self.history.add_warnings(round_.warnings)
        rows = self.tally.add(round_, seconds)
        stored_episodes = [{key: value for key, value in row.items() if key != "step"} for row in rows.episodes]
        self._tables["episodes"].append(stored_episodes)
        self._tables["metrics"].append([rows.metrics])
        self._tensorboard.add(self.totals.frames, rows.scalars)
        self._publish_to_redis(rows.metrics)
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self._flush()
        return rows

    def record_evaluation(self, evaluation: Evaluation) -> None:
        """Add a pending evaluation's rows, and make them part of the newest checkpoint.

        A driver that is killed before the manifest is rewritten leaves rows that its successor drops and plays again.
        """
        assert self.checkpoint is not None and self.checkpoint.record is not None
        extents = dict(self.checkpoint.record.tables)
        for name, rows in evaluation.rows_by_table().items():
            self._tables[name].append(rows)
        for name in OF_EVALUATIONS:
            self._tables[name].flush()
            extents[name] = self._tables[name].extent
        self.pending_evaluations.remove(evaluation.frames)
        self._flush()
        record = replace(self.checkpoint.record, tables=extents, pending_evaluations=list(self.pending_evaluations))
        self.checkpoint = replace(self.checkpoint, record=record)
        self._checkpoints.write_manifest(self.checkpoint)
        self._tensorboard.add(evaluation.frames, evaluation_means(evaluation.rows))
        self._tensorboard.flush()
        self._trackers.notify()

    def record_loss(self, cause: str) -> None:
        """Record the loss of a worker that costs no round. It is written at once, as the driver may be next."""
        self.history.add_failure(cause, frames=self.totals.frames, back_to=self.totals.frames)
        self._flush()

    def save(self, state: RunState, replay: ReplayDelta, to_evaluate: Mapping[int, Arrays]) -> None:
        """Save a checkpoint. It also holds the pending evaluations' weights, which `to_evaluate` has by frames."""
        self.pending_evaluations = sorted(to_evaluate)
        versions = {frames // self._plan.frames_per_round: weights for frames, weights in to_evaluate.items()}
        state = replace(state, weights=versions | state.weights)
        self._flush()
        self._tensorboard.flush()
        for budget in self._plan.budgets_kept_by(state.rounds):
            self._kept_files |= self._checkpoints.keep(budget, state.weights[state.rounds])
        record = self._make_record(self._extents())
        self.checkpoint = self._checkpoints.save(state, replay, self.totals, record, self.checkpoint)
        self._flush()
        self._prune_checkpoints()
        self._trackers.notify()

    def roll_back(self, cause: str) -> None:
        """Record a loss, and forget every round since the checkpoint."""
        self._check_lock()
        self.history.add_failure(cause, frames=self.totals.frames, back_to=self.saved_frames)
        self._tensorboard.close()
        self._go_to_checkpoint()

    def _go_to_checkpoint(self) -> None:
        """Set the counts, the tables and the folder to their state at the checkpoint, or at the run's beginning."""
        checkpoint = self.checkpoint
        record = checkpoint.record if checkpoint else None
        extents = {name: record.extent(name) if record else {} for name in SCHEMAS}
        episodes = read_table(self._folder, "episodes", extents["episodes"])
        self.tally = RunTally(self._plan, checkpoint.totals if checkpoint else Totals(), episodes)
        self.pending_evaluations = self._plan.pending_evaluations(checkpoint)
        self._kept_files = dict(record.kept) if record else {}  # The checksums of the weights that `keep_at` saved.

        self._check_lock()
        self._checkpoints.withdraw_after(self.totals.frames)
        self._write_summary(extents, "running")
        self._prune_checkpoints()
        self._tables = {name: TableWriter(self._folder, name, extents[name]) for name in SCHEMAS}
        times_gone_back = self._plan.restarts + self.history.recoveries
        self._tensorboard = TensorBoardLogger(self._folder, self.totals.frames, times_gone_back)
        self._publish_to_redis({})

    def _write_experiment_files(self) -> None:
        """Write the run's copies of the user's code and of what it takes from other runs, and `config.yaml`."""
        plan = self._plan
        for file, source in plan.config.sources.items():
            for path, text in source.files(file).items():
                self._folder.write(path, text.encode())
        if plan.inheritance is not None:
            self._folder.write(INHERITED, plan.inheritance.file)
        if plan.restart_states is not None:
            self._folder.write(RESTART_POINTS, plan.restart_states.file)
        if plan.file_settings != self._settings:  # Otherwise the user's comments stay.
            write_settings(self._folder, self._settings, plan.config.pinned)

    def _record_end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            with suppress(OSError):  # The error may be a full disk, and must not be hidden by a second one.
                self._flush("failed", str(error) or type(error).__name__)
        else:
            is_saved = self.saved_frames == self.totals.frames
            is_done = self.totals.rounds >= self._plan.rounds and is_saved and not self.pending_evaluations
            self._flush("done" if is_done else "interrupted")
        self._trackers.notify()

    def _flush(self, status: str = "running", error: str | None = None) -> None:
        """Write the rows that are waiting, and then the summary that counts them."""
        self._check_lock()
        for table in self._tables.values():
            table.flush()
        self._write_summary(self._extents(), status, error)

    def _write_summary(self, extents: dict[str, Extent], status: str, error: str | None = None) -> None:
        write_summary(self._folder, self._summary(status, error) | {"record": asdict(self._make_record(extents))})
        self._flushed_at = time.monotonic()

    def _publish_to_redis(self, metrics: dict[str, float]) -> None:
        """Show the summary and the last round's metrics to `oppo-dist status` on other machines."""
        if self._lock.lease is not None:
            self._lock.lease.publish_summary(self._summary("running") | {"metrics": metrics})

    def _prune_checkpoints(self) -> None:
        self._checkpoints.prune(self.checkpoint, self._plan.config.placement.keep_checkpoints)

    def _summary(self, status: str, error: str | None = None) -> dict[str, Any]:
        checkpoint = self.checkpoint
        return {
            "format": FORMAT,
            "status": status,
            "error": error,
            **self.tally.summary_fields(),
            "checkpoint_frames": checkpoint.totals.frames if checkpoint else None,
            "weights_sha256": checkpoint.weights_sha256 if checkpoint else None,
            **self.history.summary_fields(),
        }

    def _extents(self) -> dict[str, Extent]:
        return {name: table.extent for name, table in self._tables.items()}

    def _make_record(self, extents: dict[str, Extent]) -> Record:
        return Record(
            settings=self._settings,
            tables=extents,
            kept=dict(self._kept_files),
            parent=self._plan.parent,
            search=self._plan.search,
            env_names=self._env_names,
            pending_evaluations=list(self.pending_evaluations),
        )

    def _check_lock(self) -> None:
        if self._lock.is_taken_over():
            raise RunFailed(f"another driver has taken over {self._folder}, so this one stops")
