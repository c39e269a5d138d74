"""`FoundRun`: what a report knows of a run before it reads the run's tables, and how much of that it may show."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.fields import Flat
from oppo_actors.sources import split_reference
from oppo_dist.config.experiment import experiment_settings, stored_algorithm
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.privacy import WITHHELD, shareable_setting, shareable_settings, without_secrets
from oppo_dist.config.references import checksum_key, is_file, map_references
from oppo_dist.config.task import WRAPPERS, is_task_key
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import assignments
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class CsvCurve(NamedTuple):
    """All that a CSV file says of one run."""

    method: str  # As the file spells it.
    frames: np.ndarray  # Sorted.
    scores: np.ndarray
    envs: np.ndarray | None = None  # If the scores are of single episodes, the environment that played each.
    has_every_episode: bool = False  # A download may have only a sample of them.

    @property
    def is_given(self) -> bool:
        """Whether the scores are taken as they are, since whoever made the file has already averaged them."""
        return self.envs is None


@dataclass(frozen=True, eq=False)
class FoundRun:
    """One seed of one method on one task: a run's folder, a run that a study has yet to begin, or rows of a CSV file.

    `folder`, `settings`, `planned`, `failure` and `damage` may hold secrets, and must not be shown. `location`,
    `method_settings` and `problem` are their safe versions.
    """

    folder: Folder  # For a run from a CSV file, the file's path.
    task: ReportedTask
    method: str  # The label under which runs with the same settings are averaged.
    seed: int
    budget: int  # The frames that it is meant to take, with its `search_frames`.
    grid: dict[str, Any] = field(default_factory=dict)  # Its value of each key of its method's grid, secrets marked.
    planned: Flat = field(default_factory=dict)  # The settings that its study gave it.
    own_wrappers: int = 0  # How many of the last wrappers are the method's, and not the task's.
    failure: str | None = None  # The error that its study recorded for it.
    damage: str | None = None  # What is wrong with its files.
    stored: StoredRun | None = field(default=None, repr=False)  # None unless it has a folder that could be opened.
    csv: CsvCurve | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.task.name}, {self.label}, seed {self.seed}"

    @property
    def settings(self) -> Flat:
        return self.stored.settings if self.stored else {}

    @property
    def summary(self) -> dict[str, Any]:
        return self.stored.summary if self.stored else {}

    @cached_property
    def is_search(self) -> bool:
        return stored_algorithm(self.settings or self.planned).is_search

    @property
    def search_frames(self) -> int:
        """The frames of the search in whose states it restarts, if any. A report counts them as its first frames."""
        return self.summary.get("search_frames") or 0

    @property
    def frames(self) -> int:
        """The frames taken, up to the budget only: a last round may pass it, and methods' rounds differ in length."""
        if self.csv:
            return int(self.csv.frames[-1])
        if self.damage or not self.summary.get("frames"):
            return 0
        return min(self.search_frames + self.summary["frames"], self.budget)

    @property
    def state(self) -> str:
        if self.damage:
            return "damaged"
        if self.frames == self.budget:
            return "done"
        if self.failure or self.summary.get("status") == "failed":
            return "failed"
        return "unfinished" if self.stored or self.csv else "missing"

    @property
    def problem(self) -> str:
        """Why the run is damaged or has failed, in one short line. It is empty for any other run."""
        if self.damage:
            reason = first_line(self.damage)
        elif self.state == "failed":
            reason = str(self.failure or self.summary.get("error") or "")
        else:
            return ""
        return " ".join(self._shareable(reason).split())[:300]

    @property
    def location(self) -> str:
        return self._shareable(str(self.folder))

    @cached_property
    def grid_point(self) -> str:
        """The run's point in its method's grid, such as `lr=0.1`. It is empty if there is no grid."""
        return assignments(sorted(self.grid.items()))

    @property
    def label(self) -> str:
        """The method's label, with the run's point in its grid."""
        return f"{self.method} ({self.grid_point})" if self.grid_point else self.method

    @cached_property
    def method_settings(self) -> Flat:
        """The experiment's settings without the task and the seed, with a mark in place of each secret.

        A run's parent, or the search in which it restarts, counts by how it was made: each seed may have its own.
        """
        settings = {
            key: value
            for key, value in experiment_settings(self.settings).items()
            if key not in ("seed", "parent_sha256", "search_sha256") and not is_task_key(key)
        }
        if self.stored:
            settings[WRAPPERS] = self._method_wrappers() if self.own_wrappers else []
            if self.stored.record and self.stored.record.parent:
                settings = {"parent": self.stored.record.parent.method_sha256[:8]} | settings
            if self.stored.record and self.stored.record.search:
                settings = {"search": self.stored.record.search.method_sha256[:8]} | settings
        return shareable_settings(settings, self.task.share)

    @cached_property
    def signature(self) -> str:
        """A text that is equal for two runs exactly if their methods' settings are."""
        return repr(sorted(without_defaults(self.method_settings).items()))

    def _method_wrappers(self) -> list[Any]:
        """Return the method's own wrappers. A file is named by its checksum, since its stored name follows the task."""

        def by_checksum(stored_as: str, name: Any) -> Any:
            checksum = self.settings.get(checksum_key(stored_as), "")
            return f"{checksum[:8]}:{split_reference(name)[1]}" if is_file(stored_as, name) else name

        return map_references({WRAPPERS: self.settings.get(WRAPPERS, [])}, by_checksum)[WRAPPERS][-self.own_wrappers :]

    def _shareable(self, text: str) -> str:
        """Return a message or a path without the values that this run's settings withhold.

        A study may have named a folder after such a value, in other letters, so any `KEY=.../` of a path goes too.
        """
        settings = self.planned | self.settings
        for key, value in settings.items():
            if WITHHELD in repr(shareable_setting(key, value, self.task.share)):
                name = re.escape(key.rpartition(".")[2])
                text = re.sub(rf"(?i)(?<={name}=)(?!\d{{1,3}}[,/])[^/\s]+(?=/)", f"{WITHHELD}>", text)
        return without_secrets(text, settings | {"share": list(self.task.share)})


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items that have each key. The keys and the items keep the order in which they came."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def shareable_entry(entry: dict[str, Any], share: Collection[str]) -> dict[str, Any]:
    """Return a study file's base, one of its methods or one of its tasks, with a mark in place of each secret."""
    shown = dict(entry)
    for key, value in entry.items():
        if key == "grid":
            shown[key] = shareable_grid(value, share)
        elif key not in ("name", "start_from_method"):  # These name no setting, and the report shows them anyway.
            shown[key] = shareable_setting(key, value, share)
    return shown


def shareable_grid(grid: dict[str, list[Any]], share: Collection[str]) -> dict[str, list[Any]]:
    return {key: [shareable_entry({key: value}, share)[key] for value in values] for key, values in grid.items()}


def without_defaults(settings: Flat) -> Flat:
    """Drop each setting that has its default, so that a run which lacks the setting compares as equal."""
    fields = setting_fields()
    return {key: value for key, value in settings.items() if key not in fields or value != fields[key].default}


def first_line(damage: str) -> str:
    """Return the first line of a message on damage. The other lines may quote the run's settings."""
    return damage.partition("\n")[0].rstrip(":")


def exploration_labels(settings: Flat) -> list[str]:
    """Return a label for each way in which a run explores, such as noisy nets or its bonus."""
    bonus = settings["bonus.name"]
    bonuses = [] if bonus == "none" else [BUILT_IN_BONUSES.get(bonus) or split_reference(bonus)[1]]
    return stored_algorithm(settings).exploration(settings) + bonuses


def agent_label(settings: Flat) -> str:
    """Return a run's learner and its ways of exploring, as in `Rainbow + CTS`."""
    return " + ".join([stored_algorithm(settings).title, *exploration_labels(settings)])
