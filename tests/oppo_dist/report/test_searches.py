import shutil
from functools import cache

import pytest
import yaml

from oppo_dist import Config, InputError
from oppo_dist.report.build import make_sections, page_title
from oppo_dist.report.metrics import read_metric
from oppo_dist.report.page import Plot, Table
from tests.command_line import invoke
from tests.oppo_dist.report.legibility import check_plot
from tests.oppo_dist.report.made_runs import (
    BUDGET,
    csv_rows,
    files_of,
    make_planned_study,
    make_run,
    plots_of,
    results_of,
    tables_of,
    warnings_of,
)
from tests.searches import SIZE, TREASURE, search

GAME = "montezuma_revenge"


@cache
def _search_settings():
    resolved = Config(algo="go_explore", env=GAME, frames=BUDGET).resolved
    return resolved.portable(resolved.settings)


def searched(best):
    """Four rounds, after which the best path scores nothing, 0, half of `best`, and `best`."""
    scores = [float("nan"), 0.0, best / 2, float(best)]
    rounds = [
        {"round": at, "frames": 1000 * (at + 1), "best_score": score, "best_length": score / 10}
        | {"archive_cells": 10 * (at + 1), "rooms": at + 1, "frames_per_second": 5.0}
        for at, score in enumerate(scores)
    ]
    return {"scores": [], "metrics": rounds, "summary": {"best_score": best, "rounds": 4, "rooms": 4}}


def make_search(path, best, seed=0, **settings):
    return make_run(path, whole_settings=_search_settings() | {"seed": seed} | settings, **searched(best))


@pytest.fixture
def mixed(tmp_path):
    """Five seeds of two policies and of a search, all on one task."""
    for seed in range(5):
        for name, preset, score in (("plain", "taiga-epsilon-greedy", 100), ("cts", "taiga-cts", 400)):
            more = {"preset": preset, "settings": {"atari.sticky": 0.0}, "columns": {"room_ids": [[1]] * 100}}
            make_run(tmp_path / name / str(seed), score + seed, env=GAME, seed=seed, **more)
        make_search(tmp_path / "search" / str(seed), 5000 + 100 * seed, seed)
    return tmp_path


def test_a_search_changes_nothing_in_the_policies_tables_and_is_in_none(mixed):
    alone = tables_of(results_of(mixed / "plain", mixed / "cts"))
    together = tables_of(results_of(mixed))
    assert {name: repr(rows) for name, rows in together.items() if not name.startswith("search_")} == {
        name: repr(rows) for name, rows in alone.items()
    }
    (row,) = together["search_score"]
    assert list(row) == ["Task", "Frames", "Go-Explore"]
    assert row["Go-Explore"] == pytest.approx((5200, 100 * 2.5**0.5, 5))
    assert together["search_rooms"][0]["Go-Explore"].mean == 4
    assert together["search_archive_cells"][0]["Go-Explore"].mean == 40


def test_the_pages_title_names_an_environment_once_whatever_its_variants(tmp_path):
    make_run(tmp_path / "policy", 100, env=GAME)
    make_search(tmp_path / "search", 5000)
    results = results_of(tmp_path)
    assert len({task for part in results.parts for task in part.timelines}) == 2
    assert page_title(results) == "Montezuma's Revenge"


def test_a_users_cells_are_labelled_by_their_name_and_never_as_the_built_in_ones(tmp_path):
    make_search(tmp_path / "built-in", 100)
    make_search(tmp_path / "own", 200, cells="cells.py:ram")
    (row,) = tables_of(results_of(tmp_path))["search_score"]
    assert list(row)[2:] == ["Go-Explore (cells=own ram)", "Go-Explore (cells=ram)"]


def test_every_figure_and_table_of_searches_says_so(mixed):
    sections = make_sections(results_of(mixed / "search", targets={"": 2000}))
    shown = [item for section in sections for item in section.items if isinstance(item, Plot | Table)]
    assert sections[0].title == "Searches"
    assert [item.name for item in shown if not item.title.startswith("Search: ")] == ["tasks"]
    assert not [item.name for item in shown if "episode" in (item.caption if isinstance(item, Plot) else item.unit)]


@pytest.mark.parametrize("part", ["", "search"])
def test_searches_draw_no_warning_about_episodes(mixed, part):
    (warning,) = warnings_of(results_of(mixed / part))
    assert warning.startswith("On no map, for want of a checkpoint, 5 runs")


def test_a_searchs_curves_hold_the_last_rounds_figures(mixed):
    rows = csv_rows(files_of(results_of(mixed / "search"))["tables/search_curves.csv"])
    best = {int(row["frames"]): row["best_score"] for row in rows if row["seed"] == "0"}
    assert min(best) == 1000
    assert [best[frames] for frames in (1960, 2000, 3960, 4000)] == ["", "0.0", "2500.0", "5000.0"]


def test_a_metric_is_shown_for_those_that_have_it(mixed):
    results = results_of(mixed, metrics=[read_metric("archive_cells"), read_metric("best_score")], window=4000)
    tables = tables_of(results)
    assert tables["search_metric_archive_cells"][0]["Go-Explore"].mean == 40
    assert tables["search_metric_best_score"][0]["Go-Explore"].mean == 5200
    assert not [warning for warning in warnings_of(results) if "Without" in warning]
    with pytest.raises(InputError, match="the nearest is archive_cells"):
        tables_of(results_of(mixed, metrics=[read_metric("archive_cell")]))


def test_flags_that_a_search_cannot_follow_are_refused(mixed):
    with pytest.raises(InputError, match="is a search"):
        results_of(mixed, baseline="Go-Explore")
    with pytest.raises(InputError, match="a search plays none"):
        results_of(mixed / "search", time_unit="episodes")
    assert results_of(mixed, time_unit="episodes").searches.time_axis.unit is None


def test_each_grid_has_its_own_winner(tmp_path):
    methods = {
        "search": {"algo": "go_explore", "grid": {"cells": ["ram", "downscale"]}},
        "policy": {"algo": "ppo", "num_envs": 1, "ppo.minibatches": 1, "grid": {"lr": [0.1, 0.2]}},
    }
    document = {"envs": [GAME], "seeds": 2, "frames": BUDGET, "baseline": "search", "methods": methods}

    def outcome(method, settings):
        if method == "search":
            return searched(900 if settings["cells"] == "downscale" else 500)
        return {"scores": settings["lr"]}

    results = results_of(make_planned_study(tmp_path / "study", document, outcome))
    tables = tables_of(results)
    assert results.baseline == "policy"
    assert [row["Point"] for row in tables["search_grid"]] == ["cells=downscale", "cells=ram"]
    assert [row["Point"] for row in tables["grid"]] == ["lr=0.2", "lr=0.1"]
    winners = yaml.safe_load(files_of(results)["winners.yaml"])["methods"]
    assert (winners["search"]["cells"], winners["policy"]["lr"]) == ("downscale", 0.2)


def test_a_real_search_is_reported_as_its_summary_has_it(tmp_path, monkeypatch):
    run = search(tmp_path / "run", frames=1_450)

    results = results_of(run.path)
    (row,) = tables_of(results)["search_runs"]
    assert (row["Frames"], row["Steps"], row["Cells"]) == (1_500, SIZE, run.summary["archive_cells"])
    assert row["Best score"] == pytest.approx(TREASURE)
    on_map = {
        int(row["cell_or_room"]): row["archive_cells"] for row in csv_rows(files_of(results)["tables/search_map.csv"])
    }
    assert on_map == {row * SIZE + column: "1" for row in range(SIZE) for column in range(row + 1)}
    check_plot(plots_of(results)["search_map_deep_sea"], monkeypatch)

    shutil.rmtree(tmp_path / "run" / "checkpoints")
    assert invoke("report", run.path, "--out", tmp_path / "report").exit_code == 0
    assert "no policy" in (tmp_path / "report" / "index.html").read_text()
