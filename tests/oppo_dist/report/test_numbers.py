"""From run folders to the numbers in the tables."""

import math

import numpy as np
import pytest

from oppo_dist.report.page import Plot, Table
from oppo_dist.report.published import published_scores, random_and_human
from oppo_dist.report.typesetting import cell_text
from oppo_dist.report.warnings import general_warnings
from oppo_dist.study.game_sets import GAME_SETS
from tests.oppo_dist.report.made_runs import items_of, make_run, make_study, plots_of, results_of, tables_of


def parts(results):
    return {(type(part).__name__, part.name): part for part in items_of(results, Plot | Table)}


def test_a_budget_of_4000_frames_is_1000_steps_and_the_score_is_its_last_twentieth(tmp_path):
    (row,) = tables_of(results_of(make_run(tmp_path, range(1, 101))))["scores_final"]
    assert (row["Frames"], row["Steps"], row["Rainbow"].mean) == (4000, 1000, 98)  # The episodes 96 to 100.


def test_episodes_of_the_last_round_past_the_budget_do_not_count(tmp_path):
    make_run(tmp_path, [1] * 80 + [1000] * 20, reach=5000)
    assert tables_of(results_of(tmp_path))["scores_final"][0]["Rainbow"].mean == 1


def test_every_table_names_its_score_or_unit(tmp_path):
    study = make_study(tmp_path, {label: {"pong": [1, 2], "alien": [3, 4]} for label in "ab"}, budget=10_000_000)
    units = {name: part.unit for (kind, name), part in parts(results_of(study)).items() if kind == "Table"}
    assert len(units) == 9
    assert all("training" in unit for name, unit in units.items() if name != "tasks")
    assert "Raw score at 10M frames (2.5M steps)" in units["scores_10M"]


def test_scores_at_fixed_budgets_stand_beside_the_published_agent_of_the_same_kind(tmp_path):
    for seed, scale in enumerate((1, 3)):
        make_run(tmp_path / str(seed), np.arange(1, 121) * scale, seed=seed, budget=60_000_000, preset="taiga-cts")
    tables = tables_of(results_of(tmp_path))
    assert [name for name in tables if name.startswith("scores")] == ["scores_final", "scores_10M", "scores_50M"]
    # Two episodes end in each million frames: at 10M, numbers 19 and 20.
    expected = {"Task": "Pong", "Rainbow + CTS": pytest.approx((39, 39 / math.sqrt(2), 2)), "Published CTS": 9.8}
    assert tables["scores_10M"] == [expected]
    assert tables["scores_50M"][0]["Published CTS"] == 19.9


def test_the_published_scores_ship_whole():
    assert {game for game, _, _ in published_scores()} == set(GAME_SETS["atari-60"])
    assert len(published_scores()) == 60 * 6 * 4
    assert published_scores()["montezuma_revenge", "rnd", 200_000_000] == 5199.2
    assert len(random_and_human()) == 55


def test_improvement_is_in_area_and_not_in_final_score(tmp_path):
    scores = {
        "late": {"alien": [[0] * 50 + [30] * 50], "pong": [-10], "venture": [0], "pitfall": [0]},
        "base": {"alien": [8, 12], "pong": [-20], "venture": [0], "pitfall": [0]},
    }
    scores["late"]["venture"] = [5]
    rows = tables_of(results_of(make_study(tmp_path, scores, baseline="base"), window=40))["improvement"]
    assert {row["Task"]: (row["Class"], cell_text(row["late"])) for row in rows} == {
        "Alien": ("dense-reward", "+50.0%"),
        "Pong": ("human-optimal", "+50.0%"),
        "Venture": ("sparse-reward", "+5.00"),
        "Pitfall": ("sparse-reward", "0.0"),
    }


def test_curves_areas_and_targets_take_nothing_from_episodes_that_had_not_ended(tmp_path):
    """The slow method's first episode ends at 2,000 frames, which is also when the baseline starts to score 10."""
    scores = {"slow": {"alien": [[10, 10]]}, "base": {"alien": [[0] * 49 + [10] * 51]}}
    results = results_of(make_study(tmp_path, scores, baseline="base"), window=40, targets={"": 10})
    slow = results.first_run("slow").curves["score"]
    assert np.isnan(slow[:49]).all() and set(slow[49:]) == {10}
    tables = tables_of(results)
    (row,) = tables["improvement"]
    assert (row["First frame"], row["Baseline's area"], row["slow"].difference) == (2000, 10, 0)
    assert [row["Frames"].median for row in tables["target"]] == [2000, 2000]


def test_a_run_that_has_no_score_yet_does_not_hold_back_the_final_frame(tmp_path):
    waiting = {"scores": [1], "reach": 400, "settings": {"num_envs": 2}, "summary": {"score": None}}
    results = results_of(make_study(tmp_path, {"done": {"alien": [[3, 5]]}, "begun": {"alien": [waiting]}}))
    (row,) = tables_of(results)["scores_final"]
    assert (row["Frames"], row["done"].mean, row["begun"].seeds) == (4000, 5, 0)


@pytest.mark.parametrize(
    ("env", "baseline", "method", "has_percent"),
    [
        ("MiniGrid-Empty-5x5-v0", [0.007, 0.009], 0.88, False),
        ("MiniGrid-Empty-5x5-v0", [0.007, 0.009], 0.016, False),  # Both are about 0 on a task that pays up to 1.
        ("MiniGrid-Empty-5x5-v0", [0.4, 0.5], 0.9, True),
        ("venture", [1.9, 2.1], 300, False),
        ("pong", [-6, 8], 3, False),  # The baseline's seeds do not even agree on its sign.
        ("asteroids", [950, 1050], 1500, True),  # That is far from 0, though a human scores 47,389.
    ],
)
def test_a_baseline_of_about_zero_gives_a_difference_and_no_percent(tmp_path, env, baseline, method, has_percent):
    results = results_of(make_study(tmp_path, {"base": {env: baseline}, "other": {env: [method]}}, baseline="base"))
    (row,) = tables_of(results)["improvement"]
    difference = method - np.mean(baseline)
    percent = 100 * difference / np.mean(baseline) if has_percent else math.nan
    assert row["other"] == pytest.approx((percent, difference), nan_ok=True)
    assert ("%" in cell_text(row["other"])) == has_percent
    (name,) = {"improvement", "difference"} & plots_of(results).keys()
    (bar,) = plots_of(results)[name].draw().axes[0].patches
    assert bar.get_height() == pytest.approx(percent if has_percent else difference)


def test_aggregates_are_human_normalised_and_name_the_games_without_a_human_score(tmp_path):
    # Freeway runs from 0 to 29.6, and Venture from 0 to 1187.5.
    scores = {
        "a": {"freeway": [0, 29.6], "venture": [2375, 11875], "air_raid": [0, 0]},
        "b": {"freeway": [0, 0], "venture": [0, 0], "air_raid": [1, 1]},
    }
    results = results_of(make_study(tmp_path, scores, baseline="b"))
    tables = tables_of(results)
    row = tables["aggregates"][0]
    assert (row["Runs"], row["Interquartile mean"].value, row["Mean"].value) == pytest.approx((4, 1.5, 3.25))
    assert "Air Raid" in parts(results)["Table", "aggregates"].note
    (row,) = tables["probability"]
    assert (row["Method"], row["Against"]) == ("a", "b")
    assert row["Probability"] == pytest.approx(((0.75 + 1 + 0) / 3, 1.5 / 3, 2 / 3))


def test_normalised_curves_end_at_the_aggregates(tmp_path):
    study = make_study(tmp_path, {"a": {"freeway": [np.linspace(0, 29.6, 100)] * 2, "venture": [1187.5] * 2}})
    figure = parts(results_of(study, window=40))["Plot", "normalised"].draw()
    frames, means = figure.axes[2].lines[0].get_data()
    assert (frames[[0, -1]].tolist(), means[[0, -1]].tolist()) == ([40, 4000], [0.5, 1])


def test_a_curve_shows_every_seed_and_their_mean_and_deviation(tmp_path):
    (panel,) = parts(results_of(make_study(tmp_path, {"a": {"pong": [1, 3, 8]}})))["Plot", "curves"].draw().axes
    band, seeds = panel.collections
    assert [line[-1, 1] for line in seeds.get_segments()] == [1, 3, 8]
    assert set(panel.lines[0].get_ydata()) == {4}
    assert np.unique(band.get_paths()[0].vertices[:, 1]) == pytest.approx([4 - math.sqrt(13), 4 + math.sqrt(13)])


def test_a_seed_that_never_found_a_reward_is_not_dropped_from_the_median(tmp_path):
    first_at = {"a": [10, 30, None], "b": [10, None, None]}
    scores = {
        label: {"venture": [[-1, 0] * 50 if at is None else [0] * (at - 1) + [1] * (101 - at) for at in seeds]}
        for label, seeds in first_at.items()
    }
    (row,) = tables_of(results_of(make_study(tmp_path, scores)))["first_reward"]
    assert (row["a"], row["b"]) == ((1200, 2, 3), (math.inf, 1, 3))


def test_rooms_are_those_found_by_the_budget(tmp_path):
    for seed in (0, 1):
        rounds = [{"frames": 1500 * at, "rooms": at * (seed + 1), "positions": 50 * at} for at in (1, 2, 3)]
        options = {"env": "pitfall", "seed": seed, "reach": 4500, "metrics": rounds, "summary": {"rooms": 3}}
        make_run(tmp_path / str(seed), 0, **options)
    assert tables_of(results_of(tmp_path))["rooms"][0]["Rainbow"] == (3, math.sqrt(2), 2)
    assert tables_of(results_of(tmp_path))["positions"][0]["Rainbow"] == (100, 0, 2)


def test_the_share_truncated_is_given_and_wrapped_scores_are_named(tmp_path):
    columns = {"truncated": [True, False, False, False], "wrapped": [False, True, False, False]}
    results = results_of(make_run(tmp_path, [7, -999_000, 7, 7], columns=columns))
    assert tables_of(results)["truncated"] == [{"Task": "Pong", "Rainbow": 25}]
    assert any("rolled over" in text and "pong, Rainbow, seed 0 (1)" in text for text in general_warnings(results))


def test_the_tile_shows_the_true_goal_and_the_ratio_of_the_bonus_to_counts(tmp_path):
    rounds = [{"frames": 40 * at, "novelty_count_ratio": 0.5, "bonus_count_ratio": 2.0} for at in range(1, 101)]
    tile = {"env": "bandit_tile", "columns": {"goal": [0.0] * 9 + [0.5] * 91, "truncated": [True] * 9 + [False] * 91}}
    make_run(tmp_path / "oppo", -1, preset="oppo-tile", metrics=rounds, **tile)
    make_run(tmp_path / "ppo", -1, preset="ppo-tile", metrics=[{"frames": 4000}], **tile)
    results = results_of(tmp_path)
    found = parts(results)
    assert [set(panel.lines[0].get_ydata()) for panel in found["Plot", "bonus_ratio"].draw().axes] == [{0.5}, {2}]
    assert found["Plot", "goal"].draw().axes[0].lines[0].get_ydata()[-1] == 0.5
    assert tables_of(results)["first_reward"][0]["PPO"].median == 400
    assert tables_of(results)["scores_final"][0]["Steps"] == 4000
