"""What a start would do, worked out from the config and the folder without changing either."""

import hashlib
import json
import os
import re
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from oppo_actors.bonuses.catalogue import build_bonus
from oppo_actors.bonuses.state import StateGuard
from oppo_dist.config.keys import Flat, flatten, refusals
from oppo_dist.config.placement import NOT_STORED
from oppo_dist.config.resolve import Resolved, experiment_of
from oppo_dist.errors import InputError
from oppo_dist.setup import Setup, settle
from oppo_dist.store.checkpoints import Checkpoint, Checkpoints
from oppo_dist.store.folder import Folder
from oppo_dist.store.run_files import CONFIG, library_versions, read_settings, read_summary

_ROUNDING = ("precision", "learner_threads", "learners")


@dataclass(frozen=True)
class Plan:
    config: Resolved
    folder: Folder
    setup: Setup
    checkpoint: Checkpoint | None
    summary: dict[str, Any]
    """As the last start left it; empty for a new run."""
    new_changes: list[dict[str, Any]]
    """How the libraries and the learner's set-up differ from the last start's. Each can change the rounding."""

    @property
    def frames_per_round(self) -> int:
        return self.config.experiment.steps_per_round * self.config.envs.info.frames_per_step

    @property
    def rounds_done(self) -> int:
        return self.checkpoint.totals.rounds if self.checkpoint else 0

    @property
    def rounds(self) -> int:
        """The budget, rounded up to a whole round. A run never shrinks."""
        return max(-(-self.config.frames // self.frames_per_round), self.rounds_done)

    def budgets_kept_by(self, rounds: int) -> list[int]:
        """Those of `keep_at` that the last of so many rounds reaches."""
        return [budget for budget in self.config.placement.keep_at if -(-budget // self.frames_per_round) == rounds]

    def checkpoint_follows(self, rounds: int) -> bool:
        frames, every = rounds * self.frames_per_round, self.config.placement.checkpoint_every
        is_due = frames // every > (frames - self.frames_per_round) // every
        return is_due or rounds >= self.rounds or bool(self.budgets_kept_by(rounds))

    @property
    def restarts(self) -> int:
        return self.summary.get("restarts", -1) + 1

    @property
    def changes(self) -> list[dict[str, Any]]:
        return self.summary.get("changes", []) + self.new_changes

    @property
    def stored_settings(self) -> Flat:
        done_before_last_round = (self.rounds - 1) * self.frames_per_round
        frames = (
            self.config.frames if self.config.frames > done_before_last_round else self.rounds * self.frames_per_round
        )
        settled = {"frames": frames, "precision": self.setup.precision, "learner_threads": self.setup.learner_threads}
        return {key: value for key, value in (self.config.settings | settled).items() if key not in NOT_STORED}


def run_folder(config: Resolved, out: str | os.PathLike[str] | None) -> Folder:
    """By default a folder named for the experiment, so that the same command resumes and another does not collide."""
    if out is not None:
        return Folder(out)
    experiment = config.experiment
    changed = json.dumps(experiment.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    words = experiment.algo, experiment.bonus.name.rpartition(":")[2], experiment.env, f"seed{experiment.seed}"
    name = re.sub(r"[^\w-]+", "_", "-".join(words))
    return Folder(f"runs/{name}-{hashlib.sha256(changed.encode()).hexdigest()[:6]}")


def make_plan(config: Resolved, folder: Folder) -> Plan:
    _try_bonus(config)
    if not folder.exists(CONFIG):
        if folder.is_local and Path(str(folder)).is_file():
            raise InputError(f"{folder} is a file; choose an empty or a new folder for --out")
        if folder.names():
            raise InputError(f"{folder} holds other files, and no run; choose an empty or a new folder for --out")
        return Plan(config, folder, settle(config), None, {}, [])

    summary, stored = read_summary(folder), read_settings(folder)
    if not summary and not folder.exists("checkpoints") and "learner_threads" not in stored:
        raise InputError(f"{folder} holds a {CONFIG} that is not a run's; choose an empty or a new folder for --out")
    check_same_experiment(config, stored, folder)
    setup = settle(config, stored.get("precision"), stored.get("learner_threads"))
    checkpoint = Checkpoints(folder).newest()

    before = summary.get("versions", {}) | {"device": summary.get("device")}
    before |= {key: stored.get(key) for key in _ROUNDING}
    now = library_versions() | {key: getattr(setup, key) for key in ("device", *_ROUNDING)}
    changes = [
        {"frames": checkpoint.totals.frames, "what": key, "from": before[key], "to": value}
        for key, value in now.items()
        if checkpoint and before.get(key) not in (None, value)
    ]
    return Plan(config, folder, setup, checkpoint, summary, changes)


def _try_bonus(config: Resolved) -> None:
    """Build the bonus once here, so that what its constructor refuses is refused before any process starts."""
    if config.bonus_source is not None or config.experiment.bonus.name == "count":
        with refusals():
            StateGuard(build_bonus(config.experiment, config.bonus_source, config.envs.info, torch.device("cpu")))


def check_same_experiment(config: Resolved, stored: Flat, folder: Folder) -> None:
    there, here = (flatten(each.model_dump(mode="json")) for each in (experiment_of(stored), config.experiment))
    different = [key for key in there | here if there.get(key) != here.get(key)]
    if not different:
        return
    in_both = [key for key in different if key in stored and key in config.settings]
    lines = [
        "  the bonus file was edited; the run's own copy is bonus.py"
        if key == "bonus.sha256"
        else f"  {key}: {reprlib.repr(there.get(key))} there, {reprlib.repr(here.get(key))} now"
        for key in in_both or different
    ]
    raise InputError("\n".join([f"{folder} holds a different experiment; choose another --out, or match it:", *lines]))
