"""Reports go task by task: what tells tasks apart, their scales, and what attaches to which."""

from pathlib import Path

import numpy as np
import pytest

from oppo_dist import Config, train
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.task import Task
from oppo_dist.report import published
from oppo_dist.report.build import make_sections
from oppo_dist.report.latex import as_latex
from oppo_dist.report.tables import as_csv
from tests.oppo_dist.report.legibility import check_plot
from tests.oppo_dist.report.made_runs import (
    make_planned_study,
    make_run,
    make_study,
    plots_of,
    results_of,
    tables_of,
    warnings_of,
)

STORED = Path(__file__).parents[2] / "stored"
MINIGRID = "MiniGrid-Empty-5x5-v0", "MiniGrid-DoorKey-5x5-v0"
CLIPPED = {"gymnasium.wrappers:ClipReward": {"min_reward": 0, "max_reward": 2}}


def means_of(results):
    return {row["Method"]: row["Mean"].value for row in tables_of(results)["aggregates"]}


def test_each_size_of_deep_sea_has_a_panel_a_row_and_a_place_on_the_targets_axis(tmp_path, monkeypatch):
    document = {
        "envs": "deep_sea",
        "seeds": 1,
        "frames": 4000,
        "base": {"algo": "ppo", "num_envs": 1, "ppo.minibatches": 1},
        "grid": {"env_kwargs.size": [10, 15, 20]},
        "methods": {"count": {"bonus": "count"}, "ppo": {"grid": {"env_kwargs.size": [10, 15]}}},
    }

    def outcome(method, settings):
        size = settings["env_kwargs.size"]
        return {"scores": [0] * (size - 1) + [int(method == "count" or size == 10)] * (101 - size)}

    study = make_planned_study(tmp_path / "sea", document, outcome)
    results = results_of(study, window=40, targets={"deep_sea": 0.9})
    tables = tables_of(results)
    plots = plots_of(results)
    expected = {"Deep Sea size=10": (1, 1), "Deep Sea size=15": (1, 0), "Deep Sea size=20": (1, np.nan)}
    rows = {row["Task"]: (row["count"].mean, row["ppo"].mean) for row in tables["scores_final"]}
    np.testing.assert_equal(rows, expected)
    assert [panel.get_title() for panel in plots["curves"].draw().axes] == list(expected)
    assert not results.tunings and "grid" not in tables

    (panel,) = plots["target_episodes"].draw().axes
    assert [label.get_text() for label in panel.get_xticklabels()] == ["10", "15", "20"]
    medians = [list(line.get_ydata()) for line in panel.lines if line.get_marker() == "None"]
    assert medians == [[10, 15, 20], [10, np.inf]]
    check_plot(plots["target_episodes"], monkeypatch)


@pytest.mark.parametrize(
    ("preset", "env", "change", "titles"),
    [
        ("ppo-atari", "pong", {"atari.sticky": 0.0}, ["Pong sticky=0.25", "Pong sticky=0.0"]),
        (
            "ppo-tile",
            "bandit_tile",
            {"tile.high_mean": 0.9},
            ["Bandit Tile high_mean=0.5", "Bandit Tile high_mean=0.9"],
        ),
        (
            "ppo-atari",
            "FrozenLake-v1",
            {"env_kwargs.map_name": "8x8"},
            ["FrozenLake-v1 map_name=4x4", "FrozenLake-v1 map_name=8x8"],
        ),
        ("ppo-atari", "Taxi-v3", {"env_wrappers": ["my.module:Noisy"]}, ["Taxi-v3", "Taxi-v3 + Noisy"]),
    ],
)
def test_loose_runs_of_two_tasks_are_one_method_in_two_rows(tmp_path, preset, env, change, titles):
    make_run(tmp_path / "a", 1, env=env, preset=preset)
    make_run(tmp_path / "b", 2, env=env, preset=preset, settings=change)
    results = results_of(tmp_path)
    (method,) = results.methods
    assert [(row["Task"], row[method].mean) for row in tables_of(results)["scores_final"]] == list(
        zip(titles, (1, 2), strict=True)
    )


def test_two_versions_of_one_file_are_two_tasks(tmp_path):
    for score, checksum in enumerate("ab"):
        make_run(tmp_path / checksum, score, env="env.py:Maze", settings={"sha256.env": 64 * checksum})
    assert [row["Rainbow"].mean for row in tables_of(results_of(tmp_path))["scores_final"]] == [0, 1]


def test_a_flag_names_one_task_or_all_of_an_environment(tmp_path):
    for size in (10, 20, 30):
        make_run(tmp_path / str(size), 1, env="deep_sea", settings={"env_kwargs.size": size})
    make_run(tmp_path / "pong", 1)
    results = results_of(tmp_path, targets={"Deep Sea size=20": 2, "deep-sea": 1, "": 0})
    assert {task.name: target for task, target in results.targets.items()} == {
        "deep_sea size=10": 1,
        "deep_sea size=20": 2,
        "deep_sea size=30": 1,
        "pong": 0,
    }


def test_methods_that_are_close_on_each_task_are_close_in_the_aggregates_whoever_else_is_there(tmp_path):
    levels = {"a": 0.90, "b": 0.91, "poor": 0.1}
    scores = {method: {env: [level - 0.002, level + 0.002] for env in MINIGRID} for method, level in levels.items()}
    study = make_study(tmp_path, scores)
    assert means_of(results_of(study)) == pytest.approx(levels)
    assert means_of(results_of(study, methods=["a", "b"])) == pytest.approx({"a": 0.90, "b": 0.91})


def test_tasks_without_a_range_are_averaged_only_once_the_user_gives_one(tmp_path):
    scores = {"a": {"air_raid": [10, 20], "pooyan": [7, 7]}, "b": {"air_raid": [30, 50], "pooyan": [7, 7]}}
    results = results_of(make_study(tmp_path, scores))
    assert {"aggregates", "profiles", "normalised", "probability"} & plots_of(results).keys() == {"probability"}
    assert any("--score-range gives: Air Raid; Pooyan" in text for text in warnings_of(results))

    results = results_of(tmp_path, score_ranges={"": (0, 100), "Pooyan": (5, 9)})
    assert means_of(results) == pytest.approx({"a": (0.15 + 0.5) / 2, "b": (0.4 + 0.5) / 2})
    assert [(row["Score of 0"], row["Score of 1"]) for row in tables_of(results)["tasks"]] == [(0, 100), (5, 9)]


def test_a_task_without_a_range_has_as_much_say_in_a_winner_as_any(tmp_path):
    scores = {
        ("a", 0.1): {"air_raid": [9000], "pooyan": [0.1], "pong": [1]},
        ("a", 0.2): {"air_raid": [1000], "pooyan": [0.2], "pong": [0]},
        ("a", 0.3): {"air_raid": [2000], "pooyan": [0.3], "pong": [0.5]},
    }
    tuning = results_of(make_study(tmp_path, scores)).tunings["a"]
    # Of three runs, the worst beats a sixth, the middle one a half and the best five sixths.
    assert {point.grid["lr"]: point.final_score for point in tuning.ranking} == pytest.approx(
        {0.1: 11 / 18, 0.2: 5 / 18, 0.3: 11 / 18}
    )


@pytest.mark.parametrize(
    ("change", "has_published", "has_human"),
    [
        ({}, True, True),
        ({"atari.sticky": 0.0}, False, True),
        ({"atari.protocol": "rnd", "atari.max_frames": 18_000}, False, True),
        ({"atari.sticky": 0.9}, False, False),
        ({"atari.max_frames": 400}, False, False),
        ({"env_wrappers": [CLIPPED]}, False, False),
    ],
)
def test_published_and_human_scores_attach_only_to_their_task(tmp_path, change, has_published, has_human):
    make_run(tmp_path / "pong", 1, budget=10_000_000, preset="taiga-cts", settings=change)
    make_run(tmp_path / "venture", 1, env="venture", budget=10_000_000, preset="taiga-cts")
    results = results_of(tmp_path)
    table = make_sections(results)[1].items[1]
    assert [row[2] is not None for row in table.rows] == [has_published, True]
    assert ("not shown for Pong" in table.note) != has_published
    assert [task.name for task in results.ranges] == ["pong"] * has_human + ["venture"]


def test_the_published_protocol_is_the_default_one():
    assert not Task({"env": "pong"} | published.PROTOCOL).changed


def test_one_experiment_under_two_labels_is_named_in_every_table_and_caption(tmp_path):
    other = {"scores": 1, "settings": {"lr": 0.5}}
    scores = {"plain": {"pong": [1], "alien": [1]}, "noisy tv": {"pong": [1], "alien": [other]}}
    results = results_of(make_study(tmp_path, scores))
    words = "compare nothing: plain and noisy tv in Pong"
    assert any(f"{words}." in text for text in warnings_of(results))
    assert all(words in plot.caption for plot in plots_of(results).values())
    table = make_sections(results)[1].items[0]
    assert words in as_csv(table).decode() and words in as_latex(table).decode()


@pytest.mark.parametrize(("weights", "is_named"), [("aa", True), ("ab", False)])
def test_a_setting_without_effect_is_found_by_the_weights(tmp_path, weights, is_named):
    for number, checksum in enumerate(weights):
        summary = {"updates": 9, "weights_sha256": checksum}
        make_run(tmp_path / str(number), 1, settings={"lr": 1 + number}, summary=summary)
    assert any("One experiment" in text for text in warnings_of(results_of(tmp_path))) == is_named


def test_equal_weights_on_two_tasks_are_not_one_experiment(tmp_path):
    for mean in (0.5, 0.9):  # An agent that never finds the goal learns the same on both.
        summary = {"updates": 9, "weights_sha256": "a"}
        settings = {"tile.high_mean": mean}
        make_run(tmp_path / str(mean), 0, env="bandit_tile", preset="ppo-tile", settings=settings, summary=summary)
    assert not any("One experiment" in text for text in warnings_of(results_of(tmp_path)))


def test_a_run_that_lacks_a_setting_is_a_seed_beside_one_that_has_its_default(tmp_path):
    make_run(tmp_path / "0", 1)
    make_run(tmp_path / "1", 3, seed=1, settings={"rnn_width": setting_fields()["rnn_width"].default})
    assert tables_of(results_of(tmp_path))["scores_final"][0]["Rainbow"].seeds == 2


def test_a_methods_wrapper_makes_no_task_and_is_named_if_it_may_change_the_rewards(tmp_path):
    document = {
        "envs": "FrozenLake-v1",
        "seeds": 1,
        "frames": 4000,
        "base": {"algo": "ppo", "num_envs": 1, "ppo.minibatches": 1},
        "methods": {"plain": {}, "clipped": {"env_wrappers": [CLIPPED]}},
    }
    results = results_of(make_planned_study(tmp_path / "study", document, lambda *_: {"scores": 1}))
    assert [row["Task"] for row in tables_of(results)["scores_final"]] == ["FrozenLake-v1"]
    assert any("wrappers of their own: clipped." in text for text in warnings_of(results))
    assert not any("One experiment" in text for text in warnings_of(results))


@pytest.mark.parametrize("folder", ["format-1/oppo", "format-1/rainbow", "format-2/oppo"])
def test_a_run_of_an_older_format_pools_with_an_equal_new_one(tmp_path, folder):
    old = STORED / folder
    train(Config.from_file(old / "config.yaml", seed=77), tmp_path)
    results = results_of(old, tmp_path)
    ((runs,),) = (tasks.values() for tasks in results.methods.values())
    assert len(runs) == 2
