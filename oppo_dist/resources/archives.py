"""How much memory a search's archive takes. Nobody can know its cells beforehand, so a run also watches it grow."""

import math

import numpy as np

from oppo_actors.search.cells.base import DynamicCells
from oppo_actors.search.cells.registry import build_cells
from oppo_actors.search.rollouts import SAMPLED_SHARE
from oppo_actors.search.settings import SearchSettings
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import RunFailed
from oppo_dist.resources import machine
from oppo_learners.go_explore.archive import Archive
from oppo_learners.go_explore.refitting import MAX_SAMPLE

EXPECTED_CELLS = 100_000
"""The estimate is for this many cells, or for one at each step of a shorter run."""
GAME_BYTES_PER_CELL = 6_000  # A game's snapshot, frame and screen, compressed.
OTHER_BYTES_PER_CELL = 1_000  # Any other environment's actions so far, compressed, and the cell's own numbers.
FRAME_COMPRESSION = 4
PATH_BYTES_PER_STEP = 1
ARCHIVE_COPIES = 4  # The archive itself, and the copies on the way to a checkpoint that writes it whole.
SAMPLE_COPIES = 2  # A fit of dynamic cells gathers its sample into one array.


def archive_bytes(config: Resolved) -> int:
    """Return the expected size of the run's archive, or 0 if it has none."""
    if not config.algorithm.is_search:
        return 0
    envs = config.envs
    steps = config.frames // envs.info.frames_per_step
    other_bytes = OTHER_BYTES_PER_CELL + envs.info.frame_bytes // FRAME_COMPRESSION
    bytes_per_cell = GAME_BYTES_PER_CELL if envs.screen_shape else other_bytes
    return min(steps, EXPECTED_CELLS) * bytes_per_cell + steps * PATH_BYTES_PER_STEP


def search_memory_bytes(config: Resolved) -> int:
    """Return the most memory that the archive is expected to take, with its copies and the fits of its cells."""
    if not config.algorithm.is_search:
        return 0
    experiment = config.experiment
    assert isinstance(experiment, SearchSettings)
    cells = build_cells(experiment, config.envs, config.sources)
    fit_bytes = 0
    if isinstance(cells, DynamicCells):
        steps = min(config.frames // config.envs.info.frames_per_step, experiment.go_explore.refit_steps)
        sample = min(int(SAMPLED_SHARE * steps), MAX_SAMPLE)
        fit_bytes = SAMPLE_COPIES * sample * math.prod(cells.view_shape) * np.dtype(cells.view_dtype).itemsize
    return ARCHIVE_COPIES * archive_bytes(config) + fit_bytes


def check_archive_fits(archive: Archive) -> None:
    """Stop a search whose archive could no longer be saved, before the system ends it for lack of memory."""
    memory = machine.memory_bytes()
    if ARCHIVE_COPIES * archive.nbytes > memory:
        raise RunFailed(
            f"the archive has grown to {len(archive.index):,} cells and {archive.nbytes / 1e9:.1f} GB, and saving it "
            f"takes {ARCHIVE_COPIES} times that of this machine's {memory / 1e9:.1f} GB. Resume the run on a larger "
            "machine, or search with coarser cells"
        )
