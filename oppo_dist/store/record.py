"""The record of a run's settings and files. The summary and each checkpoint hold one, and readers check by it."""

from dataclasses import dataclass, field

from oppo_actors.fields import Flat

FORMAT = 3
"""The version of the format in which this release writes run folders and studies."""
FIRST_FORMAT_WITH_CHECKSUMS = 2
"""A JSON document of this format or a later one is damaged if it has no checksum."""


@dataclass(frozen=True)
class PartChecksum:
    """The count and checksum of the rows that a run recorded in one file of a table. The file may have grown since."""

    rows: int
    checksum: str


Extent = dict[str, PartChecksum]
"""Which rows a table has: a `PartChecksum` for each of the table's files, by file name."""


@dataclass(frozen=True)
class Parent:
    """The run that a run started from with `start_from`, and what it took from there."""

    weights_sha256: str
    frames: int
    """How long the parent had trained when its weights were taken."""
    experiment_sha256: str
    method_sha256: str
    """A hash of how the parent was trained. It is the same for all seeds and tasks of one method."""
    carried: list[str]
    """The parts that the run took from the parent, such as "bonus" or "values"."""
    not_carried: dict[str, str]
    """The parts that the run started afresh, each with the reason."""
    file_sha256: str
    """The checksum of `parent.safetensors`, the run's own copy of what it took."""


@dataclass(frozen=True)
class SourceSearch:
    """The search in whose states a run restarts, which `restart_from` names."""

    archive_sha256: str
    frames: int
    """The frames that the search had emulated when its states were taken."""
    experiment_sha256: str
    method_sha256: str
    """A hash of the search's settings and frames. It is the same for all seeds of one method."""
    file_sha256: str
    """The checksum of `restarts.arrow`, the run's own copy of what it took."""


@dataclass(frozen=True)
class Record:
    """What a run was started with, and which rows and kept weights it had written at one moment."""

    settings: Flat
    """The settings that the run wrote to `config.yaml`."""
    tables: dict[str, Extent]
    kept: dict[str, str] = field(default_factory=dict)
    """The checksum of each file of weights that `keep_at` saved, by file name."""
    parent: Parent | None = None
    search: SourceSearch | None = None
    env_names: dict[str, list[str]] | None = None
    """The names of the observation's entries and of the actions, which a run that starts from this one must match."""
    pending_evaluations: list[int] = field(default_factory=list)
    """The frames at which an evaluation is due and has no rows yet. The checkpoint holds the weights for each."""

    def extent(self, table: str) -> Extent:
        return self.tables.get(table, {})
