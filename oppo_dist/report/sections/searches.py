"""The section on searches: their maps, and the rooms, the best score and the cells that they found in time."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from oppo_dist.report.curves import AxisKind, curve_figure, curve_panels, line_words
from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.page import DataFile, Item, Plot, Table
from oppo_dist.report.results import Results
from oppo_dist.report.searches import RUNNING_METRICS
from oppo_dist.report.sections.search_maps import search_maps
from oppo_dist.report.statistics import spread
from oppo_dist.report.tables import Better, Cell, Rivals, csv_bytes


class _Measure(NamedTuple):
    """A running figure of a search, which gets curves and a table."""

    curve: str  # Its key in `LoadedRun.curves`, and the name of its files.
    title: str
    y_label: str  # It names the search, since a figure may be used without its caption.
    definition: str
    kind: AxisKind
    better: Better


_MEASURES = (
    _Measure(
        "rooms", "Rooms found", "Rooms found by search", "Distinct rooms that a search has entered", "count", "higher"
    ),
    _Measure(
        "score",
        "Best score",
        "Score of the search's best path",
        "The raw score of the best path that a search has replayed from a true reset. It is no policy's score",
        "score",
        "higher",
    ),
    _Measure(
        "archive_cells",
        "Cells",
        "Cells in the search's archive",
        "The cells in a search's archive. Their number depends on what counts as a cell",
        "count",
        "neither",
    ),
)


def section(results: Results) -> Iterator[Item]:
    yield from search_maps(results)
    for measure in _MEASURES:
        yield from _curves_and_table(results, measure)
    rows = (row for run in results.loaded for row in _curve_rows(results, run))
    yield DataFile("tables/curves.csv", csv_bytes(["env", "method", "point", "seed", "frames", *RUNNING_METRICS], rows))


def _curves_and_table(results: Results, measure: _Measure) -> Iterator[Item]:
    by_task = results.by_task(lambda run: measure.curve in run.curves)
    if not by_task:
        return
    methods = results.methods_in(by_task.values())
    yield Plot(
        name=measure.curve,
        title=measure.title,
        caption=f"{measure.definition}. Every emulated frame counts. {line_words(results)}",
        draw=partial(curve_figure, results, curve_panels(results, measure.curve), measure.y_label, measure.kind),
        colours={method: results.styles[method]["color"] for method in methods},
    )
    rows: list[list[Cell]] = []
    for task, by_method in by_task.items():
        timeline = results.timelines[task]
        seeds = (by_method.get(method, []) for method in methods)
        finals = (spread([run.curves[measure.curve][timeline.final_index] for run in runs]) for runs in seeds)
        rows.append([task.title, timeline.final, *finals])
    header = ["Task", "Frames", *methods]
    yield Table(measure.curve, measure.title, measure.definition, header, rows, rivals=Rivals(2, measure.better))


def _curve_rows(results: Results, run: LoadedRun) -> Iterator[list[Cell]]:
    points = results.timelines[run.task].points
    for at in np.flatnonzero(~np.isnan(run.curves["archive_cells"])):
        values = (float(run.curves[name][at]) if name in run.curves else None for name in RUNNING_METRICS)
        yield [run.task.name, run.method, run.grid_point, run.seed, int(points[at]), *values]
