"""The plan of one start of a run: where it begins, how far it trains, and when it saves and evaluates.

`start/planning.py` makes it.
"""

from dataclasses import dataclass, field
from typing import Any

import safetensors.numpy

from oppo_actors.arrays import Arrays
from oppo_actors.fields import Flat
from oppo_actors.restarts.points import RestartPoints
from oppo_dist.config.resolve import Resolved
from oppo_dist.resources.compute_setup import ComputeSetup
from oppo_dist.store.checkpoints import Checkpoint
from oppo_dist.store.folder import Folder
from oppo_dist.store.record import Parent, SourceSearch


@dataclass(frozen=True)
class Inheritance:
    """What a run takes from the parent that its `start_from` names."""

    parent: Parent
    file: bytes = field(repr=False)
    """The inherited arrays as a safetensors file, of which the run keeps its own copy."""
    warnings: tuple[str, ...] = ()

    @property
    def arrays(self) -> Arrays:
        """The arrays, under `weights/`, `learner/` and `online/`, after the parts of a checkpoint that they replace."""
        return safetensors.numpy.load(self.file)

    @property
    def has_bonus(self) -> bool:
        return "bonus" in self.parent.carried


@dataclass(frozen=True)
class RestartStates:
    """What a run takes from the search that its `restart_from` names."""

    search: SourceSearch
    file: bytes = field(repr=False)
    """The bytes of the `RestartPoints`, of which the run keeps its own copy."""
    warnings: tuple[str, ...] = ()

    @property
    def points(self) -> RestartPoints:
        return RestartPoints.from_bytes(self.file)


@dataclass(frozen=True)
class Plan:
    """Where a start begins and how far it trains, whatever the placement. The defaults are those of a new run."""

    config: Resolved
    """The config that was asked for, with any `parent_sha256` and `search_sha256` filled in."""
    folder: Folder
    checkpoint: Checkpoint | None = None
    """The checkpoint to resume from."""
    highest_saved_frames: int = 0
    """The frames of the newest checkpoint ever saved. If that one is damaged, `checkpoint` has fewer."""
    summary: dict[str, Any] = field(default_factory=dict)
    """`summary.json` as the last start left it."""
    last_setup: ComputeSetup | None = None
    """The libraries, the hardware and the learner set-up of this experiment's last start."""
    file_settings: Flat | None = None
    """The settings that `config.yaml` holds at present."""
    outdated_files: tuple[str, ...] = ()
    """Files to delete, left by another experiment that never finished a round."""
    lacks_env_names: bool = False
    """Whether `Record.env_names` is missing, and only the run's own code can give them."""
    parent: Parent | None = None
    inheritance: Inheritance | None = None
    """The state to begin with, for a run that has a parent and no checkpoint."""
    search: SourceSearch | None = None
    restart_states: RestartStates | None = None
    """The states in which episodes may begin, for a run that has a `search` and needs workers."""
    warnings: tuple[str, ...] = ()
    """Messages for the user about this start alone. They are not stored."""

    @property
    def frames_per_round(self) -> int:
        return self.config.experiment.steps_per_round * self.config.envs.info.frames_per_step

    @property
    def rounds_done(self) -> int:
        return self.checkpoint.totals.rounds if self.checkpoint else 0

    @property
    def frames_done(self) -> int:
        return self.checkpoint.totals.frames if self.checkpoint else 0

    @property
    def rounds(self) -> int:
        """The rounds that the run has when it ends. The budget is rounded up, and a run never shrinks."""
        return self._rounds_to_reach(max(self.config.frames, self.highest_saved_frames))

    @property
    def budget_frames(self) -> int:
        return self.rounds * self.frames_per_round

    @property
    def restarts(self) -> int:
        """How many starts came before this one."""
        return self.summary["restarts"] + 1 if "restarts" in self.summary else 0

    @property
    def has_rounds_left(self) -> bool:
        return self.rounds_done < self.rounds

    @property
    def is_done(self) -> bool:
        """Whether there is nothing to train, and the folder already says so and lacks nothing."""
        is_recorded = self.summary.get("status") == "done" and self.summary["frames"] == self.highest_saved_frames
        is_complete = self.file_settings is not None and not self.lacks_env_names
        return not self.has_rounds_left and is_recorded and is_complete

    @property
    def needs_workers(self) -> bool:
        """Whether there are rounds to train or evaluations to play."""
        has_evaluations = not self.is_done and bool(self.pending_evaluations(self.checkpoint))
        return self.has_rounds_left or has_evaluations

    @property
    def budgets_missed(self) -> list[int]:
        """The budgets of `keep_at` that were asked for only after the run had passed them."""
        kept = self.checkpoint.kept_budgets if self.checkpoint else []
        return [budget for budget in self.config.placement.keep_at if budget <= self.frames_done and budget not in kept]

    def budgets_kept_by(self, rounds: int) -> list[int]:
        """Return the budgets of `keep_at` that the run reaches as it finishes its `rounds`-th round."""
        return [budget for budget in self.config.placement.keep_at if self._rounds_to_reach(budget) == rounds]

    def checkpoint_follows(self, rounds: int) -> bool:
        """Return whether a checkpoint is due after the `rounds`-th round."""
        is_periodic = self._passes_multiple(rounds, self.config.placement.checkpoint_every)
        return is_periodic or rounds >= self.rounds or bool(self.budgets_kept_by(rounds))

    def evaluation_follows(self, rounds: int) -> bool:
        """Return whether an evaluation is due after the `rounds`-th round."""
        every = self.config.placement.eval_every
        return every is not None and self._passes_multiple(rounds, every)

    def pending_evaluations(self, checkpoint: Checkpoint | None) -> list[int]:
        """Return the frames of the evaluations that a checkpoint has left to play. Without `eval_every`, none are."""
        if checkpoint is None or checkpoint.record is None or self.config.placement.eval_every is None:
            return []
        return list(checkpoint.record.pending_evaluations)

    def _rounds_to_reach(self, frames: int) -> int:
        return (frames + self.frames_per_round - 1) // self.frames_per_round

    def _passes_multiple(self, rounds: int, frames: int) -> bool:
        """Return whether the `rounds`-th round takes the run to or past a multiple of `frames`."""
        after = rounds * self.frames_per_round
        before = after - self.frames_per_round
        return after // frames > before // frames
