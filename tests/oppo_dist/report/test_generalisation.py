"""Training and held-out scores side by side."""

import numpy as np
import pytest

from oppo_dist.store.folder import Folder
from oppo_dist.store.held_out import EvaluationFile, write_evaluation
from tests.oppo_dist.report.legibility import check_plot, squeezed
from tests.oppo_dist.report.made_runs import csv_rows, files_of, make_run, plots_of, results_of, tables_of, warnings_of


def episodes(score):
    return [{"greedy": False, "episode": number, "score": score + offset} for number, offset in enumerate((-1.0, 1.0))]


def evaluated_run(path, held_out, own=None, other="breakout", **arguments):
    """A run whose training episodes score 7. `held_out` and `own` have its evaluations' means, by frames."""
    rows = [row | {"frames": frames} for frames, score in (own or {}).items() for row in episodes(score)]
    make_run(path, 7, evaluations=rows, **arguments)
    for frames, score in held_out.items():
        write_evaluation(Folder(path), EvaluationFile({"env": other}, frames, "", 0, False, episodes(score)))


def final_scores(results):
    return [(row["Task"], row["Score"], row["Rainbow"].mean) for row in tables_of(results)["generalisation"]]


def test_one_figure_has_every_tasks_training_and_held_out_curves(tmp_path, monkeypatch):
    evaluated_run(tmp_path / "a", {2000: 1, 4000: 2}, own={2000: 10, 4000: 20})
    evaluated_run(tmp_path / "b", {2000: 3, 4000: 4}, own={2000: 5, 4000: 6}, settings={"atari.sticky": 0.0})
    results = results_of(tmp_path)
    plot = plots_of(results)["generalisation"]
    first, second = plot.draw().axes
    assert [list(line.get_ydata()) for line in (*first.lines, *second.lines)] == [[10, 20], [1, 2], [5, 6], [3, 4]]
    assert [line.get_linestyle() for line in first.lines] == ["-", "--"] and first.get_ylim() == second.get_ylim()
    assert {squeezed("Rainbow, training task"), squeezed("Rainbow, held out: Breakout")} <= check_plot(
        plot, monkeypatch
    )
    assert final_scores(results) == [
        ("Pong sticky=0.25", "Training", 20),
        ("Pong sticky=0.25", "Held out", 2),
        ("Pong sticky=0.0", "Training", 6),
        ("Pong sticky=0.0", "Held out", 4),
    ]
    assert [row["Rainbow"].mean for row in tables_of(results)["scores_final"]] == [7, 7]
    assert [row["raw_evaluation_score"] for row in csv_rows(files_of(results)["tables/held_out.csv"])] == [
        "1.0",
        "2.0",
        "3.0",
        "4.0",
    ]


def test_an_evaluation_made_afterwards_stands_beside_the_training_episodes(tmp_path):
    evaluated_run(tmp_path, {4100: 2}, own={3000: 50}, reach=4100)  # The last round has passed the budget.
    results = results_of(tmp_path)
    assert final_scores(results) == [("Pong", "Training", pytest.approx(7)), ("Pong", "Held out", 2)]
    plot = plots_of(results)["generalisation"]
    training, held_out = plot.draw().axes[0].lines
    assert np.nanmax(training.get_ydata()) == 7 and held_out.get_visible() and "training episodes" in plot.caption


def test_held_out_tasks_are_never_pooled_and_a_seed_without_the_last_evaluation_is_named(tmp_path):
    evaluated_run(tmp_path / "0", {4000: 2})
    evaluated_run(tmp_path / "1", {1000: 100}, seed=1)
    evaluated_run(tmp_path / "2", {4000: 9}, seed=2, other="alien")
    results = results_of(tmp_path)
    assert [score for _, _, score in final_scores(results)] == [7, 2, 9]
    titles = [panel.get_title() for panel in plots_of(results)["generalisation"].draw().axes]
    assert titles == ["Pong → Breakout", "Pong → Alien"]
    assert any("last held-out evaluation: pong, Rainbow, seed 1 on Breakout" in text for text in warnings_of(results))


def test_a_panel_of_zeros_does_not_stretch_the_range_that_it_shares(tmp_path):
    evaluated_run(tmp_path / "a", {2000: 0, 4000: 0}, own={2000: 0, 4000: 0.1})
    evaluated_run(tmp_path / "b", {2000: 0, 4000: 0}, own={2000: 0, 4000: 0}, settings={"atari.sticky": 0.0})
    for panel in plots_of(results_of(tmp_path))["generalisation"].draw().axes:
        assert panel.get_ylim() == pytest.approx((-0.005, 0.105))
