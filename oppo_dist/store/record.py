"""The record of a run's settings and files. Its checkpoints and summary hold it, and the rest is checked by it."""

from dataclasses import dataclass, field

from oppo_actors.fields import Flat

FORMAT = 2
"""This release writes run folders and studies in this version of the format."""


@dataclass(frozen=True)
class Part:
    """The count and checksum of the rows that a run recorded in one file of a table. The file may have grown since."""

    rows: int
    checksum: str


Extent = dict[str, Part]
"""An extent says which rows a table has: it maps the name of each of the table's files to its `Part`."""


@dataclass(frozen=True)
class Record:
    settings: Flat
    """These are the same settings as in `config.yaml`."""
    tables: dict[str, Extent]
    kept: dict[str, str] = field(default_factory=dict)
    """This maps the name of each file of weights that `keep_at` saved to its checksum."""
    first_format: int = FORMAT
    """The run began in this format, and keeps the defaults of the release that wrote it."""
