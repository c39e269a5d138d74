"""Reading the files of a run in a report, with its frames counted as the report counts them."""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from oppo_dist.errors import Damaged
from oppo_dist.report.runs import FoundRun
from oppo_dist.store.reader import StoredRun, read_run

Content = TypeVar("Content")


def read_table(run: FoundRun, name: str) -> pa.Table:
    """Return one of the run's tables. Its `frames` include those of any search in whose states the run restarts."""
    table = read_stored(run, lambda stored: stored.table(name))
    if not run.search_frames:
        return table
    return table.set_column(table.column_names.index("frames"), "frames", pc.add(table["frames"], run.search_frames))


def read_stored(run: FoundRun, read: Callable[[StoredRun], Content]) -> Content:
    assert run.stored is not None
    try:
        return read(run.stored)
    except Damaged:  # A live run may have gone back to its checkpoint since it was opened.
        return read_run(run.folder, read)
