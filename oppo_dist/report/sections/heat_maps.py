"""Heat maps of where each method went in each quarter of training. A place is one of the task's cells or rooms."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from oppo_dist.errors import many
from oppo_dist.report import drawing
from oppo_dist.report.drawing import wrap_to_inches
from oppo_dist.report.loading import LoadedRun
from oppo_dist.report.maps import MAP_COLOURS, aspect_of, bare_grid_words, draw_map, map_keys, place_word
from oppo_dist.report.page import DataFile, Item, PageWarning, Plot
from oppo_dist.report.results import Results
from oppo_dist.report.tables import csv_bytes
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.visits import PERIODS, TaskMap, period_edges, task_map
from oppo_dist.report.wording import abbreviate, file_name, listing


class _HeatMap(NamedTuple):
    """One method's visits in one task."""

    layout: TaskMap
    places: np.ndarray  # [places] The number of each place that any seed visited.
    shares: np.ndarray  # [PERIODS, places] The share of episodes that visited each place, as a mean over seeds.
    seeds: np.ndarray  # [PERIODS] How many seeds each period's shares average.


def heat_maps(results: Results) -> Iterator[Item]:
    """Yield a figure for each task, of the runs that got as far as its final frame, and the numbers as CSV."""
    if lacking := [run for run in results.loaded if run.lacks_visits]:
        yield PageWarning(
            f"In no heat map or count of cells, since some episodes were stored without their cells or rooms, "
            f"{many(len(lacking), 'run')}: {listing(lacking, 4)}."
        )
    plots: dict[str, Plot] = {}
    rows = []
    by_task = results.by_task(lambda run: run.visits and run.frames >= results.timelines[run.task].final)
    for task, by_method in by_task.items():
        visited = np.concatenate([run.visits.places for runs in by_method.values() for run in runs if run.visits])
        if not len(visited):
            continue
        maps = {method: _mean_visits(runs, visited) for method, runs in by_method.items()}
        if unmapped := {place for each in maps.values() for place in np.setdiff1d(each.places, each.layout.numbers)}:
            yield PageWarning(f"The map of {task.title} has no place for these numbers: {listing(sorted(unmapped))}.")
        name = file_name("visits", task.name, plots)
        plots[name] = Plot(name, f"Visits in {task.title}", _caption(task, maps), partial(_figure, results, task, maps))

        edges = period_edges(results.timelines[task].final).tolist()
        rows += [
            [task.name, method, edges[period], edges[period + 1], int(heat.seeds[period]), place, share]
            for (method, heat), period in itertools.product(maps.items(), range(PERIODS))
            for place, share in zip(heat.places.tolist(), heat.shares[period].tolist(), strict=True)
        ]
    if plots:
        yield from plots.values()
        header = ["env", "method", "after_frames", "to_frames", "seeds", "cell_or_room", "share_of_episodes"]
        yield DataFile("tables/visits.csv", csv_bytes(header, rows))


def _mean_visits(runs: list[LoadedRun], visited: np.ndarray) -> _HeatMap:
    """Average one method's seeds. A seed that ended no episode in a period is no part of that period's mean."""
    seeds = [run.visits for run in runs if run.visits]
    places = np.unique(np.concatenate([seed.places for seed in seeds]))
    total = np.zeros((PERIODS, len(places)))
    for seed in seeds:
        total[:, np.searchsorted(places, seed.places)] += seed.counts / seed.episodes.clip(min=1)[:, None]
    counted = np.count_nonzero([seed.episodes for seed in seeds], axis=0)
    return _HeatMap(task_map(runs[0], visited), places, total / np.where(counted, counted, np.nan)[:, None], counted)


def _caption(task: ReportedTask, maps: dict[str, _HeatMap]) -> str:
    caption = (
        "Of the training episodes that ended in each quarter of training, the share that visited a "
        f"{place_word(task)} at least once: the mean over seeds, on a logarithmic scale. It does not show how long "
        "the agent stayed."
    )
    caption += bare_grid_words([heat.layout for heat in maps.values()])
    return f"{caption} Seeds: {'; '.join(f'{method}, {heat.seeds.max()}' for method, heat in maps.items())}."


def _figure(results: Results, task: ReportedTask, maps: dict[str, _HeatMap]) -> Figure:
    """Draw a map for each method and period, all on one logarithmic scale of colours."""
    place = place_word(task)
    edges = period_edges(results.timelines[task].final) / results.time_axis.frames_per_unit(task)
    unit = results.time_axis.unit_name([task])
    periods = [f"{abbreviate(start)}\N{EN DASH}{abbreviate(end)} {unit}" for start, end in itertools.pairwise(edges)]
    figure, grid, map_width = _grid(list(maps), periods, max(aspect_of(heat.layout) for heat in maps.values()))

    smallest_share = min(np.min(heat.shares, initial=1, where=heat.shares > 0) for heat in maps.values())
    decades = max(math.ceil(-math.log10(smallest_share)), 1)
    scale = ScalarMappable(LogNorm(10.0**-decades, 1), MAP_COLOURS)
    for panels, heat in zip(grid, maps.values(), strict=True):
        for panel, shares, seeds in zip(panels, heat.shares, heat.seeds, strict=True):
            if seeds:
                draw_map(panel, heat.layout, heat.places, shares, scale, map_width, place)
            else:
                text = wrap_to_inches("no episode ended", map_width)
                panel.text(0.5, 0.5, text, ha="center", va="center", color="0.4")
            panel.set(xticks=[], yticks=[], frame_on=False, box_aspect=aspect_of(heat.layout))
    _add_colour_bar(figure, scale, decades, place)
    return drawing.add_legend(figure, map_keys([heat.layout for heat in maps.values()], place, "Not visited"))


def _is_narrow() -> bool:
    """Return whether the figure is so narrow that its colour bar goes below the maps, and not beside them."""
    size = drawing.GIVEN_SIZE.get()
    return size is not None and size.width < 4.5


def _grid(methods: list[str], periods: list[str], aspect: float) -> tuple[Figure, np.ndarray, float]:
    """Return a figure, its labelled panels as `[methods, periods]`, and about how wide a map is. Lengths are inches."""
    size = drawing.GIVEN_SIZE.get()
    methods_across = 1 < len(methods) <= 6
    if size and size.height:  # The way round that gives the larger maps.
        width_if_across = min(size.width / len(methods), size.height / PERIODS / aspect)
        methods_across = width_if_across >= min(size.width / PERIODS, size.height / len(methods) / aspect)
    columns, rows = (methods, periods) if methods_across else (periods, methods)

    is_flat = aspect < 0.6  # Such a map is too low for an upright label beside it.
    label_width = 0.6 if methods_across or _is_narrow() else 1.6
    side_margins = (label_width + 0.1 if is_flat else 0.4) + (0 if _is_narrow() else 0.9)
    top_and_bottom = 0.9 if _is_narrow() else 0.4
    if size:
        width = max(size.width - side_margins, 0.5) / len(columns)
    elif is_flat:
        width = 2.4
    else:
        width = 1.7 if aspect < 1.5 else 1.1
    height = max(size.height - top_and_bottom - 0.3, 0.3) / len(rows) if size and size.height else width * aspect
    row_labels = [wrap_to_inches(row, label_width if is_flat else max(height, 0.7)) for row in rows]
    if is_flat:
        height = max(height, drawing.text_height(row_labels))

    figure = drawing.new_figure(width * len(columns) + side_margins, (height + 0.08) * len(rows) + top_and_bottom)
    figure.set_layout_engine("constrained", w_pad=0.03, h_pad=0.03, hspace=0, wspace=0)
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    for panel, title in zip(grid[0], columns, strict=True):
        panel.set_title(wrap_to_inches(title, width), fontsize="medium")
    for panel, label in zip(grid[:, 0], row_labels, strict=True):
        panel.set_ylabel(label, **({"rotation": 0, "ha": "right", "va": "center"} if is_flat else {}))
    return figure, grid.T if methods_across else grid, min(width, height / aspect)


def _add_colour_bar(figure: Figure, scale: ScalarMappable, decades: int, place: str) -> None:
    length = figure.get_figwidth() if _is_narrow() else figure.get_figheight()
    location = "bottom" if _is_narrow() else "right"
    bar = figure.colorbar(scale, ax=figure.axes, location=location, aspect=max(8 * length, 10), shrink=0.8, pad=0.02)
    ticks = [10.0**-power for power in range(0, decades + 1, math.ceil(decades / 4))]
    bar.set_ticks(ticks, labels=[f"{100 * tick:.{decades}f}".rstrip("0").rstrip(".") + "%" for tick in ticks])
    bar.minorticks_off()
    bar.set_label(wrap_to_inches(f"Episodes that visited the {place}", length - 0.3))
