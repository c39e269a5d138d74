import numpy as np
import pytest

from oppo_dist.report.metrics import read_metric
from oppo_dist.report.page import Plot, Table
from oppo_dist.store.record import SourceSearch
from tests.oppo_dist.report.made_runs import BUDGET, items_of, make_run, make_study, results_of, tables_of

GAME = "montezuma_revenge"
SEARCH_FRAMES = 1000
PLAIN = "Rainbow"


def with_restarts(seed, kind="a"):
    """Every other episode is restarted, scores 5,000 and sees room 20. Of the others, the second half scores 100."""
    restarted = [True, False] * 50
    scores = np.where(restarted, 5000.0, [0.0] * 50 + [100.0] * 50)
    return {
        "scores": scores,
        "columns": {"restarted": restarted, "room_ids": [[20], [1]] * 50, "rooms": [7, 1] * 50},
        "search": SourceSearch(f"archive {seed}", SEARCH_FRAMES, f"experiment {seed}", kind * 64, file_sha256=""),
        "summary": {"first_reward_frames": 2080, "rooms": 1},
        "metrics": [{"round": at, "frames": 1000 * (at + 1), "rooms": at + 1} for at in range(4)],
        "evaluations": [{"frames": 2000, "greedy": False, "score": 3.0, "length": 10}],
    }


@pytest.fixture
def runs(tmp_path):
    for seed in range(2):
        make_run(tmp_path / f"restarts{seed}", env=GAME, seed=seed, **with_restarts(seed))
        make_run(tmp_path / f"plain{seed}", 1, env=GAME, seed=seed, budget=BUDGET + SEARCH_FRAMES)
    return tmp_path


def test_restarted_episodes_enter_no_score_map_or_metric(runs):
    results = results_of(runs, metrics=[read_metric("episodes.rooms")])
    run = results.first_run(*results.restarted_methods)
    assert run.final_score == np.nanmax(run.curves["score"]) == 100
    assert run.visits.places.tolist() == [1]
    assert np.nanmax(run.curves["episodes.rooms"]) == 1
    assert (run.episodes, run.restarted) == (50, 50)
    assert "restarted" not in {column.name for column in run.columns}


def test_the_searchs_frames_come_first_on_every_axis(runs):
    results = results_of(runs, targets={"": 100}, window=50)
    (method,) = results.restarted_methods
    run = results.first_run(method)
    points = results.timelines[run.task].points
    assert (run.state, run.frames, points[-1]) == ("done", 5000, 5000)
    assert points[~np.isnan(run.curves["score"])][0] == 1100  # The first true episode ends at 80 frames of its own.
    assert run.curves["rooms"][points.searchsorted([1950, 2000, 5000])] == pytest.approx([np.nan, 1, 4], nan_ok=True)
    assert run.first_reward == 3080
    assert [each.frames for each in run.evaluations] == [3000]
    assert [row["Frames"].median for row in tables_of(results)["target"] if row["Method"] == method] == [3100]


def test_a_policy_with_restarts_is_compared_at_equal_frames_in_all(tmp_path):
    make_run(tmp_path / "restarts", env=GAME, **with_restarts(0))
    make_run(tmp_path / "plain", 1, env=GAME, budget=2800)
    (row,) = tables_of(results_of(tmp_path))["scores_final"]
    assert (row["Frames"], row[f"{PLAIN} with restarts"].mean) == (2800, 0)


def test_seeds_are_grouped_by_their_kind_of_search(runs):
    assert list(results_of(runs).methods) == [PLAIN, f"{PLAIN} with restarts"]
    make_run(runs / "other", env=GAME, **with_restarts(0, kind="b"))
    results = results_of(runs)
    seeds = {method: len(*results.methods[method].values()) for method in results.restarted_methods}
    assert seeds == {f"{PLAIN} with restarts (search={kind * 8})": count for kind, count in (("a", 2), ("b", 1))}


def test_a_studys_method_is_labelled_and_answers_to_both_names(tmp_path):
    make_study(tmp_path, {"backward": {GAME: [with_restarts(0), with_restarts(1)]}, "plain": {GAME: [1, 2]}})
    results = results_of(tmp_path)
    assert (list(results.methods), results.baseline) == (["backward with restarts", "plain"], "plain")
    for name in ("backward", "backward with restarts"):
        assert results_of(tmp_path, baseline=name).baseline == "backward with restarts"

    renamed = results_of(tmp_path, renames=["backward=Ours"])
    texts = [plot.caption for plot in items_of(renamed, Plot)] + [table.unit for table in items_of(renamed, Table)]
    assert all("Trained with restarts, and counted with their searches' frames: Ours" in text for text in texts)
