"""Loading a search, which has no episodes. Its curves are running figures, and its score is its best path's."""

import math
from collections.abc import Sequence

import numpy as np

from oppo_actors.search.briefing import Briefing
from oppo_actors.search.entries import ENDED
from oppo_dist.errors import InputError
from oppo_dist.report.loading import LoadedRun, Timeline, fields_of
from oppo_dist.report.metrics import ColumnCurve, Metric, filled_columns, round_curve
from oppo_dist.report.reading import read_stored, read_table
from oppo_dist.report.runs import FoundRun
from oppo_dist.report.statistics import latest_values
from oppo_dist.report.visits import ArchivePlaces, has_map
from oppo_dist.store.reader import StoredRun

RUNNING_METRICS = ("best_score", "best_length", "archive_cells", "rooms", "levels_finished")
"""The metrics that say how far a search has come. A point of a curve has the last round's value, and no mean."""


def load_search(run: FoundRun, timeline: Timeline, metrics: Sequence[Metric]) -> LoadedRun:
    """Read a search's metrics. Its curves are those of `RUNNING_METRICS` that it has, and `score` is `best_score`."""
    table = read_table(run, "metrics")

    def latest(name: str, points: np.ndarray) -> np.ndarray:
        values = latest_values(table["frames"].to_numpy(), table[name].to_numpy(), points)
        return np.where(points <= run.frames, values, np.nan)

    curves = {name: latest(name, timeline.points) for name in RUNNING_METRICS if name in table.column_names}
    curves["score"] = curves["best_score"]
    final_score = float(curves["score"][timeline.final_index])

    columns = filled_columns("metrics", table)
    asked = {}
    for column in filter(None, (metric.column_among(columns, scores_only_success=False) for metric in metrics)):
        if column.name in RUNNING_METRICS and not column.condition:
            asked[column] = ColumnCurve(curves[column.name], is_count=True)
        else:
            asked[column] = round_curve(column, table, run.frames, timeline.points, timeline.window)
        curves[str(column)] = np.where(timeline.points <= run.frames, asked[column].values, np.nan)
    return LoadedRun(
        **fields_of(run),
        curves=curves,
        final_score=final_score,
        area_scores=None if math.isnan(final_score) else latest("best_score", timeline.area_points),
        first_reward=float(run.summary.get("first_reward_frames") or math.inf),
        columns=columns,
        column_curves=asked,
        archive=_archive_places(run) if has_map(run) else None,
    )


def _archive_places(run: FoundRun) -> ArchivePlaces | None:
    """Return None if the checkpoint cannot be read, since a copy without checkpoints can still be reported on."""
    try:
        return read_stored(run, _count_cells)
    except InputError:
        return None


def _count_cells(stored: StoredRun) -> ArchivePlaces:
    """The best finished episode is no cell. Its end counts only in a place that has none, such as a goal."""
    checkpoint = stored.newest_checkpoint()
    index = Briefing.from_arrays(stored.checkpoints.weights(checkpoint)).index
    index = index[index["place"] >= 0]
    places, place_of_entry = np.unique(index["place"], return_inverse=True)
    counts = np.bincount(place_of_entry, index["cell"] != ENDED).clip(min=1)
    return ArchivePlaces(places, counts, checkpoint.totals.frames)
