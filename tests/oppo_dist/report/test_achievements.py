"""Crafter's official score, and its achievements' success rates."""

import math

import numpy as np
import pytest

from oppo_actors.envs.measures import achievements_among
from oppo_actors.envs.registry import family_of
from oppo_dist.report.achievements import achievement_score
from oppo_dist.report.statistics import spread
from oppo_dist.report.tables import Table, as_csv
from tests.oppo_dist.report.legibility import check_plot
from tests.oppo_dist.report.made_runs import make_run, plots_of, results_of, tables_of

ACHIEVEMENTS = achievements_among(family_of("crafter").measures)


def crafter_run(path, counts, **arguments):
    """The first eleven achievements have these counts in the episodes, and the others are never unlocked."""
    columns = {name: counts if number < 11 else [0] * len(counts) for number, name in enumerate(ACHIEVEMENTS)}
    return make_run(path, [0] * len(counts), env="crafter", columns=columns, **arguments)


def scores(results):
    return {row.pop("Method"): row for row in tables_of(results)["achievement_score"]}


def test_the_score_is_the_geometric_mean_of_the_rates_offset_by_one_percent():
    assert achievement_score(np.array([[99] * 11 + [0] * 11, [100] * 22, [0] * 22])) == pytest.approx([9, 100, 0])


def test_each_seed_is_scored_by_itself_on_all_of_its_episodes(tmp_path, monkeypatch):
    crafter_run(
        tmp_path / "0", [0] + [3] * 99, budget=1_000_000
    )  # An episode counts once, however often it does a thing.
    crafter_run(tmp_path / "1", [1] * 15 + [0] * 85, budget=1_000_000, seed=1)  # The root of 16 is 4, so it scores 3.
    results = results_of(tmp_path)
    assert scores(results)["Rainbow"] == {"Crafter at 1M": pytest.approx((6, math.sqrt(18), 2))}
    assert scores(results)["Published PPO"] == {"Crafter at 1M": 4.6}
    assert [row["Rainbow"].mean for row in tables_of(results)["achievements"]] == [57] * 11 + [0] * 11
    plots = plots_of(results)
    assert plots["achievement_score"].draw().axes[0].lines[0].get_ydata()[-1] == pytest.approx(6)
    assert [bar.get_height() for bar in plots["achievements"].draw().axes[0].patches] == [57] * 11 + [0] * 11
    assert "Collectwood" in check_plot(plots["achievements"], monkeypatch)


def test_the_published_scores_stand_only_beside_the_first_million_steps(tmp_path):
    longer = scores(results_of(crafter_run(tmp_path / "long", [0] + [1] * 99 + [0] * 100, budget=2_000_000)))
    assert [cell.mean for cell in longer["Rainbow"].values()] == pytest.approx([9, math.sqrt(50.5) - 1])
    assert longer["Published PPO"] == {"Crafter at 1M": 4.6, "Crafter at 2M": None}
    shorter = scores(results_of(crafter_run(tmp_path / "short", [1] * 100)))
    assert list(shorter) == ["Rainbow"] and list(shorter["Rainbow"]) == ["Crafter at 4k"]


def test_a_published_score_has_no_deviation_and_no_seeds_in_the_csv_file():
    table = Table("scores", "Scores", "percent", ["Method", "Crafter"], [["ppo", spread([7, 8, 9])], ["Theirs", 4.6]])
    assert as_csv(table).decode("utf-8-sig").splitlines()[1:] == ["ppo,8.0,1.0,3,percent", "Theirs,4.6,,,percent"]
