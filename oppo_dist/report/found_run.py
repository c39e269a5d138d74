"""A `FoundRun` holds what a report knows of a run before reading its tables, such as its method and its state."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import family_of
from oppo_actors.fields import Flat
from oppo_actors.sources import split
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.keys import FIELDS, SINCE_FORMAT_1
from oppo_dist.errors import Damaged
from oppo_dist.report.wording import assignments
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, read_run
from oppo_learners.registry import ALGORITHMS


@dataclass(frozen=True)
class FoundRun:
    folder: Folder
    env: str
    method: str  # The label under which runs with the same settings are pooled.
    seed: int
    budget: int
    grid: dict[str, Any] = field(default_factory=dict)
    settings: Flat = field(default_factory=dict)  # Empty if a study's run has not begun or cannot be opened.
    summary: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None  # The error that the run's study recorded for it.
    damage: str | None = None  # What is wrong with its files.
    stored: StoredRun | None = field(default=None, repr=False, compare=False)

    def table(self, name: str) -> pa.Table:
        assert self.stored is not None
        try:
            return self.stored.table(name)
        except Damaged:  # A live run may have gone back to its checkpoint since it was opened.
            return read_run(self.folder, lambda run: run.table(name))

    @property
    def reach(self) -> int:
        """The frames trained count up to the budget only: a last round may pass it, and methods' rounds differ."""
        return 0 if self.damage else min(self.summary.get("frames", 0), self.budget)

    @property
    def state(self) -> str:
        if self.damage:
            return "damaged"
        if self.reach == self.budget:
            return "done"
        if self.failure or self.summary.get("status") == "failed":
            return "failed"
        return "unfinished" if self.settings else "missing"

    @property
    def has_scores(self) -> bool:
        return bool(self.summary.get("episodes"))

    @property
    def problem(self) -> str:
        reason = self.damage or (self.state == "failed" and (self.failure or self.summary.get("error"))) or ""
        return " ".join(str(reason).split())[:300]

    @cached_property
    def family(self) -> type[EnvFactory]:
        return family_of(self.env)

    @property
    def protocol(self) -> Flat:
        """These are the settings that change the game itself, and so what a score means."""
        return {key: value for key, value in self.settings.items() if key.startswith(f"{self.family.kind}.")}

    @cached_property
    def point(self) -> str:
        """This names the run's point in its method's grid, such as `lr=0.1`, and is empty if there is no grid."""
        return assignments(sorted(self.grid.items()))

    @cached_property
    def method_settings(self) -> Flat:
        """These are the experiment's settings without the game and the seed, which all runs of a method share.

        Each seed may have a parent of its own, so a parent counts by how it was trained.
        """
        own = "env", "seed", "parent_sha256"
        settings = {key: value for key, value in experiment_settings(self.settings).items() if key not in own}
        if self.stored and self.stored.record and (parent := self.stored.record.parent):
            settings = {"parent": parent.method_sha256[:8]} | settings
        return {
            key: value for key, value in settings.items() if key not in SINCE_FORMAT_1 or value != FIELDS[key].default
        }

    @cached_property
    def signature(self) -> str:
        return repr(sorted(self.method_settings.items()))

    def __str__(self) -> str:
        return f"{self.env}, {self.method}{f' ({self.point})' if self.point else ''}, seed {self.seed}"


def exploration(settings: Flat) -> list[str]:
    """Return a label for each way in which a run explores, such as noisy nets or its bonus."""
    bonus = settings["bonus.name"]
    bonuses = [] if bonus == "none" else [BUILT_IN_BONUSES.get(bonus) or split(bonus)[1]]
    return ALGORITHMS[settings["algo"]].exploration(settings) + bonuses


def method_label(settings: Flat) -> str:
    return " + ".join([ALGORITHMS[settings["algo"]].title, *exploration(settings)])
