"""The one reader of run folders. It changes nothing, executes nothing, and loads neither torch nor Ray.

It returns only what the run wrote. A file that is missing or has changed raises `Damaged`, which names the file.
Each method reads only the files that it needs. So a copy without checkpoints can still be reported on, and a copy
without tables can still be evaluated.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from oppo_actors.arrays import Arrays
from oppo_actors.fields import Flat
from oppo_actors.sources import Source, modules_folder
from oppo_dist.config.experiment import difference_lines, differences, experiment_of
from oppo_dist.config.references import stored_files
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store import tables
from oppo_dist.store.checkpoints import KEPT, MANIFEST, ROOT, Checkpoint, Checkpoints, checkpoint_path, kept_budgets
from oppo_dist.store.config_file import read_settings
from oppo_dist.store.folder import Folder
from oppo_dist.store.inventory import open_inventory
from oppo_dist.store.migrations.runs import pooled_score_episodes, upgraded_checkpoint
from oppo_dist.store.migrations.settings import upgraded_record_settings
from oppo_dist.store.names import CONFIG, SUMMARY, SUMMARY_ADVICE
from oppo_dist.store.record import Record
from oppo_dist.store.summary_file import read_summary
from oppo_learners.settings import Experiment

T = TypeVar("T")

READ_ATTEMPTS = 6
"""How many times `read_run` tries to read a run whose driver keeps changing it."""

log = logging.getLogger(__name__)


def holds_run(folder: Folder) -> bool:
    """Return whether the folder holds a run, or what is left of one."""
    summary = folder.read_if_there(SUMMARY)
    # A run that is just starting has only its summary. The key tells that from another program's `summary.json`.
    if summary is not None and (folder.exists(CONFIG) or b'"budget_frames"' in summary):
        return True
    return _has_tables_or_checkpoints(folder)


def read_run(folder: Folder, read: Callable[["StoredRun"], T]) -> T:
    """Open the run and return `read(run)`. Try again if the run's driver changed the folder meanwhile.

    A live run can look damaged, because its driver deletes old checkpoints. But a driver rewrites the summary before
    it deletes anything. So the damage is real if two attempts in a row fail and the summary has not changed.
    """
    summaries: list[bytes | None] = []
    while True:
        try:
            return read(StoredRun(folder))
        except Damaged:
            summaries.append(folder.read_if_there(SUMMARY))
            is_unchanged = len(summaries) > 1 and summaries[-1] == summaries[-2]
            if is_unchanged or len(summaries) == READ_ATTEMPTS:
                raise


class StoredRun:
    """A run's folder. Opening it checks the summary, the newest manifest and `config.yaml` against each other.

    Open it through `read_run`, unless this process holds the folder's lock.
    """

    settings: Flat
    """The settings of the run's last start, even if `config.yaml` has been edited since."""
    file_settings: Flat | None
    """The settings that `config.yaml` has now, or None if the file is missing."""
    last_summary: dict[str, Any]
    """The summary as the last start left it, or an empty dict if the file is missing. See also `summary`."""
    record: Record | None
    """The run's newest record, if it stored one."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.checkpoints = Checkpoints(folder)
        # The checkpoints are read before the summary, so that a live run's summary is never the older of the two.
        self._checkpoint_frames = self.checkpoints.finished()
        self._newest = next(self.checkpoints.readable(self._checkpoint_frames), None)
        stored_summary = read_summary(folder)
        if not (stored_summary or self._checkpoint_frames or _has_tables_or_checkpoints(folder)):
            raise InputError(f"{folder} is not a run: it has no {SUMMARY}, no checkpoint and no table")

        self._inventory = open_inventory(folder, stored_summary, self._newest)
        self.last_summary = self._inventory.summary
        self.record = self._inventory.record
        self._check_summary()
        self.file_settings = read_settings(folder)
        self.settings = self._inventory.settings(self.file_settings, self.has_work)

    @cached_property
    def experiment(self) -> Experiment:
        return experiment_of(self.settings)

    @cached_property
    def has_work(self) -> bool:
        """Whether the run ever finished a round. If it did not, another experiment may take over its folder."""
        if self.last_summary.get("frames") or self._checkpoint_frames:
            return True
        return _has_tables_or_checkpoints(self.folder)

    @property
    def saved_frames(self) -> int:
        """The frames of the newest checkpoint that the run is known to have saved, even if that one is now gone."""
        in_summary = self.last_summary.get("checkpoint_frames") or 0
        in_manifest = self._newest.totals.frames if self._newest else 0
        return max(in_summary, in_manifest)

    @property
    def lacks_checkpoint(self) -> bool:
        """Whether the newest checkpoint that the run saved has lost its manifest, or its whole folder."""
        return self.saved_frames > 0 and self.saved_frames not in self._checkpoint_frames

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The summary, which names the newest checkpoint even if the driver was killed just after saving that.

        Raises `Damaged` if the run has no summary.
        """
        self._require_summary()
        newest = self._newest
        named_frames = self.last_summary.get("checkpoint_frames") or 0
        if newest is None or newest.totals.frames <= named_frames:
            return self.last_summary
        return self.last_summary | {"checkpoint_frames": newest.totals.frames, "weights_sha256": newest.weights_sha256}

    @property
    def pooled_score_episodes(self) -> int | None:
        """How many of the run's last episodes the summary's `score` is the plain mean of.

        None for the usual score, which weighs the environments equally: see `RecentScores`.
        """
        return pooled_score_episodes(self.last_summary)

    def table(self, name: str) -> pa.Table:
        """Return the rows that the summary counts. A killed driver may have left a few more in the files."""
        self._require_summary()
        if name in tables.OF_EVALUATIONS:
            return self._evaluations[name]
        rows = self._inventory.read_table(name)
        return tables.with_evaluation_means(rows, list(self._evaluations.values())) if name == "metrics" else rows

    def newest_checkpoint(self) -> Checkpoint:
        """Return the newest checkpoint. If it is damaged, no earlier one is used, as that would be another agent."""
        frames = max([self.saved_frames, *self._checkpoint_frames])
        if not frames:
            raise InputError(f"{self.folder} has no checkpoint yet")
        return self.checkpoints.manifest(frames)

    def kept_weights(self, budget: int) -> Arrays:
        """Return weights that `keep_at` saved. They can be read even if the run's checkpoints were deleted."""
        checksums = self._inventory.kept_checksums()
        budgets = kept_budgets(checksums)
        if budget not in budgets:
            listed = "; ".join(f"{frames:,}" for frames in budgets)
            choices = f"it kept them at {listed}" if budgets else "it has kept none"
            raise InputError(f"{self.folder} has no weights at {budget:,} frames in {KEPT}: {choices} (keep_at)")
        return self.checkpoints.kept_weights(checksums, budget)

    def source(self, file: str) -> Source | None:
        """Return the run's copy of a user's file, such as `bonus.py`, or None if the run uses no such file.

        The caller may execute it only if the user has asked for that.
        """
        checksum = stored_files(self.settings).get(file)
        if checksum is None:
            return None
        texts = self.code_texts(file)
        if file in texts:
            for source in Source.from_files(file, texts), Source(texts[file], file):
                if source.checksum == checksum:
                    return source
        problem = f"{file} in {self.folder} is missing, or is not the file that the run trained with"
        if file in texts:
            problem += f"; the same goes for any module that it imports from {modules_folder(file)}/"
        raise Damaged(problem)

    def code_texts(self, file: str) -> dict[str, str]:
        """Return what the folder holds now of a user's file and of its modules, by path. Nothing is checked."""
        texts = {}
        for path in file, *self._python_files(modules_folder(file)):
            data = self.folder.read_if_there(path)
            if data is not None:
                texts[path] = data.decode(errors="replace")
        return texts

    def _python_files(self, subfolder: str) -> list[str]:
        paths = []
        for name in self.folder.names(subfolder):
            if name.endswith(".py"):
                paths.append(f"{subfolder}/{name}")
            elif name.isidentifier():
                paths += self._python_files(f"{subfolder}/{name}")
        return paths

    def resume_point(self) -> Checkpoint | None:
        """Return the checkpoint to resume from, after checking all that resuming would read, overwrite or delete.

        The checkpoint always has a `record`. None means that the run has not saved one yet, and begins again.
        """
        for candidate in self.checkpoints.readable(self._checkpoint_frames):
            self._check_same_run(candidate)
        checkpoint = self._newest_undamaged_checkpoint()
        if checkpoint is None:
            self._check_tables(Record(settings={}, tables={}), frames=0)
            return None
        checkpoint = upgraded_checkpoint(self.folder, checkpoint, self.settings)
        assert checkpoint.record is not None
        self._check_tables(checkpoint.record, checkpoint.totals.frames)
        return checkpoint

    @cached_property
    def _evaluations(self) -> dict[str, pa.Table]:
        """The tables of the evaluations, by name. They are cached, since they are small and the metrics need them."""
        return {name: self._inventory.read_table(name) for name in tables.OF_EVALUATIONS}

    def _require_summary(self) -> None:
        if self.last_summary:
            return
        missing = [f"{name}/" for name in tables.OF_EVERY_RUN if not tables.part_names(self.folder, name)]
        also_missing = f", and the rows of {' and '.join(missing)} are missing" if missing else ""
        advice = "Copy the whole run folder" if "metrics/" in missing else "Resuming the run writes it anew"
        raise Damaged(f"{self.folder} has no {SUMMARY}{also_missing}. {advice}")

    def _newest_undamaged_checkpoint(self) -> Checkpoint | None:
        """Return the newest checkpoint whose files all match their checksums. The run recomputes any later ones.

        If the newest checkpoint's folder is absent, the run was probably copied without it, and is refused.
        """
        if self.saved_frames and self.saved_frames not in self.checkpoints.begun():
            way_back = ""
            if self._checkpoint_frames:
                way_back = f", or delete {SUMMARY} to go back to {self._checkpoint_frames[-1]:,} frames"
            raise Damaged(
                f"{checkpoint_path(self.saved_frames)} in {self.folder} is missing, and the run cannot go on without "
                f"it. Restore it{way_back}, or choose another --out"
            )
        candidates = {*self._checkpoint_frames, self.saved_frames} - {0}
        problems = []
        for frames in sorted(candidates, reverse=True):
            try:
                checkpoint = self.checkpoints.manifest(frames)
                self.checkpoints.verify(checkpoint)
            except Damaged as error:
                problems.append(str(error))
                continue
            if problems:
                log.warning("%s; going back to the checkpoint at %s frames", problems[0], f"{frames:,}")
            return checkpoint
        if problems:
            raise Damaged(f"{problems[0]}, and no earlier checkpoint is whole. Restore it, or choose another --out")
        if not self.last_summary:
            raise Damaged(
                f"{self.folder} holds a run's tables, but no {SUMMARY} and nothing in {ROOT}/ to go on from. "
                "Restore them, or choose another --out"
            )
        return None

    def _check_tables(self, record: Record, frames: int) -> None:
        """Check the rows that a resume from `frames` keeps, and that the files which it deletes hold later rows."""
        for name in tables.SCHEMAS:
            complete_until = frames
            if name in tables.OF_EVALUATIONS and record.pending_evaluations:
                # The rows of a pending evaluation may have been written after the checkpoint.
                complete_until = record.pending_evaluations[0] - 1
            tables.read_table(self.folder, name, record.extent(name))
            tables.check_other_parts(self.folder, name, record.extent(name), complete_until)

    def _check_summary(self) -> None:
        """Check that the summary is not older than the newest checkpoint. A driver always writes the summary first."""
        newest = self._newest
        if not self.last_summary or newest is None:
            return
        has_fewer_frames = self.last_summary["frames"] < newest.totals.frames
        lacks_record = newest.record is not None and not self.last_summary.get("record")
        if has_fewer_frames or lacks_record:
            raise Damaged(f"{SUMMARY} in {self.folder} is older than {newest.path}. {SUMMARY_ADVICE}")
        self._check_same_run(newest)

    def _check_same_run(self, checkpoint: Checkpoint) -> None:
        """Refuse a checkpoint of another experiment than the one in the run's record."""
        if self.record is None or checkpoint.record is None:
            return
        run_settings = upgraded_record_settings(self.record.settings)
        checkpoint_settings = upgraded_record_settings(checkpoint.record.settings)
        if found := differences(run_settings, checkpoint_settings):
            raise Damaged(
                f"{SUMMARY} and {checkpoint.path}/{MANIFEST} in {self.folder} are of different runs; move away the one "
                "that does not belong:" + difference_lines(found, "in the summary", "in the checkpoint")
            )


def _has_tables_or_checkpoints(folder: Folder) -> bool:
    has_tables = any(tables.part_names(folder, name) for name in tables.SCHEMAS)
    return has_tables or bool(Checkpoints(folder).finished())
