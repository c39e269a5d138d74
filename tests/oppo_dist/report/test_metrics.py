"""`report --metric`: any column of the metrics or the episodes."""

import math

import numpy as np
import pytest

from oppo_dist import InputError, train
from oppo_dist.report.metrics import Condition, Metric, read_metric
from oppo_dist.report.page import Table
from tests.command_line import invoke
from tests.oppo_dist.report.made_runs import (
    csv_rows,
    items_of,
    make_run,
    plots_of,
    results_of,
    tables_of,
    warnings_of,
)
from tests.small_runs import small

GRID = "MiniGrid-Empty-5x5-v0"


def with_metrics(path, *texts, **options):
    return results_of(path, metrics=[read_metric(text) for text in texts], **options)


def final(path, text, **options):
    """The final value in the report's only task, of its only method."""
    (table,) = (rows for name, rows in tables_of(with_metrics(path, text, **options)).items() if "metric" in name)
    return table[0]["Rainbow"]


@pytest.mark.parametrize(
    ("text", "metric"),
    [
        ("entropy", Metric("entropy")),
        ("info_success", Metric("info_success", better="higher")),
        ("length:lower=Steps: all", Metric("length", better="lower", label="Steps: all")),
        ("length=lower", Metric("length", better="lower")),
        ("metrics.rooms:neither", Metric("rooms", "metrics")),
        ("score >= -2.5=Solved", Metric("score", None, Condition(">=", -2.5), "higher", "Solved")),
        ("score<0", Metric("score", None, Condition("<", 0))),
    ],
)
def test_a_metric_is_read_with_its_condition_direction_and_label(text, metric):
    assert read_metric(text) == metric


@pytest.mark.parametrize("text", ["", "score>", "score>high", "score==1", "score>1,5", "a=\x1b"])
def test_a_malformed_metric_is_refused(text):
    with pytest.raises(InputError, match="give NAME"):
        read_metric(text)


def test_the_command_shows_a_trained_runs_entropy_novelty_and_lengths(tmp_path):
    run = train(small("oppo", "bandit_tile", "rnd", 2), tmp_path / "run")
    flags = ["--metric", "entropy", "--metric", "novelty", "--metric", "length:lower", "--estimator", "papers"]
    assert invoke("report", tmp_path / "run", "--out", tmp_path / "out", "--window", "1M", *flags).exit_code == 0
    expected = {
        "entropy": run.metrics["entropy"],
        "novelty": run.metrics["novelty_mean"],
        "length": run.episodes["length"],
    }
    for name, column in expected.items():
        (row,) = csv_rows((tmp_path / f"out/tables/metric_{name}.csv").read_bytes())
        assert float(row["OPPO + RND mean"]) == pytest.approx(np.mean(column.to_numpy()))
        assert (tmp_path / f"out/figures/metric_{name}.pdf").exists()
    columns = {row["column"] for row in csv_rows((tmp_path / "out/tables/metrics.csv").read_bytes())}
    assert columns == {"metrics.entropy", "metrics.novelty_mean", "episodes.length"}


def test_an_episode_column_is_averaged_as_the_score_is(tmp_path):
    scores = np.random.default_rng(0).normal(size=100)
    columns = {"info_coins": scores.tolist(), "env": [0, 0, 0, 1] * 25}
    make_run(tmp_path, scores, columns=columns, settings={"num_envs": 2})
    plots = plots_of(with_metrics(tmp_path, "coins=Coins", y_limits={"coins": (-9, 9)}))
    coins, score = (plots[name].draw().axes[0] for name in ("metric_coins", "curves"))
    np.testing.assert_array_equal(coins.lines[0].get_xydata(), score.lines[0].get_xydata())
    assert (coins.get_ylabel(), coins.get_ylim()) == ("Coins", (-9, 9)) and score.get_ylim() != (-9, 9)


@pytest.mark.parametrize(
    ("values", "rate"),
    [
        ([1.0, 0.0, 0.0, 0.0], 1 / 4),
        ([None, 1.0, None, None], 1 / 4),  # The environment reports only its successes.
        ([1.0, 0.0, None, None], 1 / 4),  # It reports nothing when the time is up.
        ([None, None, 1.0, 0.0], 1 / 2),  # The key was added to log_info on a resume.
    ],
)
def test_an_episode_that_reports_no_success_has_failed(tmp_path, values, rate):
    make_run(tmp_path, [5] * 4, columns={"info_is_success": values})
    assert final(tmp_path, "success", window=4000).mean == rate


def test_a_seed_that_never_reported_a_success_counts(tmp_path):
    for seed, value in enumerate([1.0, None]):
        make_run(tmp_path / str(seed), 5, seed=seed, columns={"info_success": [value] * 100})
    assert final(tmp_path, "success") == (0.5, math.sqrt(0.5), 2)


def test_success_is_a_positive_score_only_where_the_task_pays_for_nothing_else(tmp_path):
    make_run(tmp_path / "grid", [0.9, 0, 0.1, 0, 0], env=GRID)
    make_run(tmp_path / "pole", 20, env="CartPole-v1")
    results = with_metrics(tmp_path, "success", window=4000)
    assert [(row["Task"], row["Rainbow"].mean) for row in tables_of(results)["metric_success"]] == [(GRID, 0.4)]
    assert "with score>0" in plots_of(results)["metric_success"].caption
    assert "The figure and the table of success leave out what never logged it: CartPole-v1." in warnings_of(results)
    with pytest.raises(InputError, match="say what a success is"):
        final(tmp_path / "pole", "success")
    assert final(tmp_path / "pole", "score>=20").mean == 1


def test_episodes_without_a_value_are_left_out_and_named(tmp_path):
    make_run(tmp_path, [0] * 4, columns={"info_coins": [2.0, None, 4.0, math.inf]})
    assert final(tmp_path, "coins", window=4000).mean == 3
    assert any("seed 0 (2 episodes)" in text for text in warnings_of(with_metrics(tmp_path, "coins")))


def test_a_count_gives_its_latest_value_and_the_last_round_counts_though_it_passes_the_budget(tmp_path):
    rounds = [{"frames": 1500 * at, "updates": at, "algo_weight": float(at)} for at in (1, 2, 3, 4)]
    make_run(tmp_path, 0, reach=6000, metrics=rounds)
    assert final(tmp_path, "updates", window=4000).mean == 2
    assert final(tmp_path, "weight", window=4000).mean == (1 + 2 + 3) / 3


def test_only_a_metric_with_a_better_end_has_a_best(tmp_path):
    make_run(tmp_path, 1, metrics=[{"frames": 4000, "entropy": 1.0}], columns={"length": [3] * 100})
    tables = items_of(with_metrics(tmp_path, "entropy", "length:lower", "score>0", "score<0"), Table)
    assert {table.name: table.rivals.better for table in tables if "metric" in table.name} == {
        "metric_entropy": "neither",
        "metric_length": "lower",
        "metric_score_0": "higher",
        "metric_score_0_2": "neither",
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("entrpy", "the nearest is entropy. The episodes have .*score.* The metrics have algo_x, entropy"),
        ("info_note", "is no column of numbers"),
        ("rooms", "is no column of numbers"),
        ("x", "could be info_x or algo_x"),
    ],
)
def test_an_unknown_or_ambiguous_name_is_refused_with_the_choices(tmp_path, name, message):
    columns = {"info_note": ["text"], "info_x": [1.0]}
    make_run(tmp_path, [1], columns=columns, metrics=[{"frames": 4000, "entropy": 1.0, "algo_x": 1.0}])
    with pytest.raises(InputError, match=message):
        final(tmp_path, name)
