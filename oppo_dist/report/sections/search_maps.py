"""Maps of where the cells of each search's archive lie."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from oppo_dist.errors import many
from oppo_dist.report import drawing
from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.maps import MAP_COLOURS, aspect_of, bare_grid_words, draw_map, map_keys, place_word
from oppo_dist.report.page import DataFile, Item, PageWarning, Plot
from oppo_dist.report.results import Results
from oppo_dist.report.tables import Cell, csv_bytes
from oppo_dist.report.visits import TaskMap, has_map, task_map
from oppo_dist.report.wording import abbreviate, abbreviate_range, file_name, listing


class _ArchiveMap(NamedTuple):
    """One method's archives in one task."""

    layout: TaskMap
    places: np.ndarray  # [places] The number of each place that any seed reached.
    cells: np.ndarray  # [places] The mean number of cells there.
    frames: list[int]  # For each seed.


def search_maps(results: Results) -> Iterator[Item]:
    """Yield a figure for each task, of the searches that got as far as its final frame, and the numbers as CSV."""
    if lacking := [run for run in results.loaded if has_map(run) and not run.archive]:
        yield PageWarning(f"On no map, for want of a checkpoint, {many(len(lacking), 'run')}: {listing(lacking, 4)}.")
    plots: dict[str, Plot] = {}
    rows: list[list[Cell]] = []
    by_task = results.by_task(lambda run: run.archive and run.frames >= results.timelines[run.task].final)
    for task, by_method in by_task.items():
        archives = {run: run.archive for runs in by_method.values() for run in runs if run.archive}
        reached = np.concatenate([archive.places for archive in archives.values()])
        if not len(reached):
            continue
        maps = {method: _mean_cells(runs, reached) for method, runs in by_method.items()}
        place = place_word(task)
        name = file_name("map", task.name, plots)
        plots[name] = Plot(name, f"The archive in {task.title}", _caption(maps, place), partial(_figure, maps, place))
        rows += [
            [task.name, run.method, run.seed, archive.frames, number, int(cells)]
            for run, archive in archives.items()
            for number, cells in zip(archive.places.tolist(), archive.counts.tolist(), strict=True)
        ]
    if plots:
        yield from plots.values()
        header = ["env", "method", "seed", "frames", "cell_or_room", "archive_cells"]
        yield DataFile("tables/map.csv", csv_bytes(header, rows))


def _mean_cells(runs: list[LoadedRun], reached: np.ndarray) -> _ArchiveMap:
    seeds = [run.archive for run in runs if run.archive]
    places, place_of_count = np.unique(np.concatenate([seed.places for seed in seeds]), return_inverse=True)
    cells = np.bincount(place_of_count, np.concatenate([seed.counts for seed in seeds])) / len(seeds)
    return _ArchiveMap(task_map(runs[0], reached), places, cells, [seed.frames for seed in seeds])


def _caption(maps: dict[str, _ArchiveMap], place: str) -> str:
    where = "in each room, on any level" if place == "room" else "at each position"
    seeds = (f"{method}, {len(each.frames)} at {abbreviate_range(each.frames)} frames" for method, each in maps.items())
    return (
        f"How many cells the archive has {where}, as of the newest checkpoint: the mean over seeds, on a logarithmic "
        f"scale.{bare_grid_words([each.layout for each in maps.values()])} Seeds: {'; '.join(seeds)}."
    )


def _figure(maps: dict[str, _ArchiveMap], place: str) -> Figure:
    """Draw a map for each method, all on one scale of colours."""
    layouts = [each.layout for each in maps.values()]
    aspect = max(map(aspect_of, layouts))
    figure, axes = drawing.panels([f"Search: {method}" for method in maps])
    grid = axes[0].get_gridspec()
    assert grid is not None
    rows, columns = grid.get_geometry()
    width = min((figure.get_figwidth() - 1) / columns, (figure.get_figheight() / rows - 0.5) / aspect)
    size = drawing.GIVEN_SIZE.get()
    if not (size and size.height):  # A flat map needs less than a panel's usual height.
        figure.set_figheight(max(rows * (width * aspect + 0.6), 1.6))

    cells = np.concatenate([each.cells for each in maps.values()])
    high = cells.max()
    low = min(cells.min(), high / 2)  # Where all are equal, they get the darkest colour.
    scale = ScalarMappable(LogNorm(low, high), MAP_COLOURS)
    for panel, each in zip(axes, maps.values(), strict=True):
        draw_map(panel, each.layout, each.places, each.cells, scale, width, place)
        panel.set(xticks=[], yticks=[], frame_on=False, box_aspect=aspect_of(each.layout))
    bar = figure.colorbar(scale, ax=axes, shrink=0.8, pad=0.02, label="Archived cells")
    ticks = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)).tick_values(low, high)
    ticks = [tick for tick in ticks if low <= tick <= high] or [high]
    bar.set_ticks(ticks, labels=list(map(abbreviate, ticks)))
    bar.minorticks_off()
    return drawing.add_legend(figure, map_keys(layouts, place, "Not reached"))
