"""What a run's checkpoints and its summary both say of it, so that the rest of its folder can be checked."""

from dataclasses import dataclass, field

from oppo_actors.fields import Flat
from oppo_dist.errors import InputError
from oppo_dist.store.documents import format_of

FORMAT = 2
"""Of run folders and of studies."""


@dataclass(frozen=True)
class Part:
    """The first so many rows of a table's file. The file may have grown since."""

    rows: int
    checksum: str


Extent = dict[str, Part]
"""A table's rows, by the names of its files."""


@dataclass(frozen=True)
class Record:
    settings: Flat
    """As in `config.yaml`."""
    tables: dict[str, Extent]
    kept: dict[str, str] = field(default_factory=dict)
    """The checksum of each file of kept weights, by its name."""
    first_format: int = FORMAT
    """The format in which the run began. It keeps the defaults of that release."""


def refuse_later_format(data: bytes, where: str) -> None:
    if (version := format_of(data)) > FORMAT:
        raise InputError(f"{where} has format {version}, and this release reads up to {FORMAT}; upgrade it")
