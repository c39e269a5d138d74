"""Which runs are pooled, which are named, and which are refused."""

import math
import shutil

import pytest

from oppo_dist import InputError
from oppo_dist.report.options import ReportOptions
from oppo_dist.report.results import load_results
from oppo_dist.report.sources import find_runs
from oppo_dist.store.folder import Folder
from oppo_dist.store.study_progress import write_failures
from tests.bucket_servers import s3_server
from tests.oppo_dist.report.made_runs import make_run, make_study, results_of, tables_of, warnings_of


def warning(results, beginning):
    return "\n".join(text for text in warnings_of(results) if text.startswith(beginning))


def test_single_runs_are_labelled_by_what_tells_them_apart(tmp_path):
    changes = [{"lr": 0.1, "adam_epsilon": 1.0}, {"lr": 0.2, "adam_epsilon": 2.0}]
    for number, settings in enumerate(changes):
        make_run(tmp_path / f"cts{number}", 1, preset="taiga-cts", settings=settings)
    make_run(tmp_path / "noisy", 1, preset="taiga-noisy")
    make_run(tmp_path / "plain0", 1)
    make_run(tmp_path / "plain1", 1, seed=1, budget=8000, settings={"actors": 7, "runtime": "inline"})
    make_run(tmp_path / "plain2", 1, env="alien")
    results = results_of(tmp_path)
    assert {label: sum(map(len, by_task.values())) for label, by_task in results.methods.items()} == {
        "Rainbow": 3,
        "Rainbow + CTS (lr=0.1)": 1,
        "Rainbow + CTS (lr=0.2)": 1,
        "Rainbow + noisy nets": 1,
    }
    assert results.baseline == "Rainbow"
    assert [row["Setting"] for row in tables_of(results)["methods"]][:2] == ["lr", "adam_epsilon"]


def test_seeds_with_different_settings_are_refused(tmp_path):
    make_study(tmp_path, {"a": {"pong": [1, {"scores": 1, "settings": {"lr": 0.5}}]}})
    with pytest.raises(InputError, match=r"seeds of a(.|\n)*lr: 6\.25e-05 and 0\.5"):
        results_of(tmp_path)


def test_a_run_named_twice_or_copied_is_one_seed(tmp_path):
    short, long = make_run(tmp_path / "a", 1, budget=2000), make_run(tmp_path / "b", 1)
    results = results_of(short, long, tmp_path / "a" / ".." / "b")
    assert [run.budget for run in results.sources.runs] == [4000]
    assert str(short) in warning(results, "Left out 1 run")


def test_a_run_inside_a_named_study_is_not_read_twice(tmp_path):
    study = make_study(tmp_path, {"a": {"pong": [1]}})
    assert list(results_of(study / "pong/0/0", study).methods) == ["a"]


def test_studies_share_a_label_only_if_they_share_its_settings(tmp_path):
    first = make_study(tmp_path / "1", {"a": {"pong": [1]}, "b": {"pong": [1]}})
    other = {"scores": 1, "settings": {"lr": 0.5}}
    second = make_study(tmp_path / "2", {"a": {"alien": [1]}, "b": {"alien": [other]}}, name="retuned")
    methods = {label: [task.name for task in by_task] for label, by_task in results_of(first, second).methods.items()}
    assert methods == {"a": ["pong", "alien"], "b": ["pong"], "b (retuned)": ["alien"]}


def test_missing_failed_and_damaged_runs_are_named_and_the_rest_reported(tmp_path):
    failed = {"scores": 50, "reach": 3000, "summary": {"status": "failed", "error": "the loss is NaN"}}
    study = make_study(tmp_path, {"a": {"pong": [1, 3, None, failed, None, 50, 50, 50, 50]}})
    write_failures(Folder(study), {"pong/0/4": "out of memory"})
    next((study / "pong/0/5/episodes").iterdir()).write_bytes(b"PAR1")
    shutil.rmtree(study / "pong/0/6/episodes")
    (study / "pong/0/7/summary.json").write_text("{")
    (study / "pong/0/8/config.yaml").write_text("[")
    with pytest.raises(InputError, match="4 runs are damaged; --skip-damaged"):
        results_of(study)
    results = results_of(study, skip_damaged=True)
    tables = tables_of(results)
    assert (tables["scores_final"][0]["Frames"], tables["scores_final"][0]["a"]) == (4000, (2, math.sqrt(2), 2))
    assert warning(results, "Missing") == "Missing, 1 of 9 runs: pong, a, seed 2."
    assert "seed 3, at 3k of 4k frames (the loss is NaN); pong, a, seed 4 (out of memory)" in warning(results, "Failed")
    assert [row["Seed"] for row in tables["runs"] if row["State"] == "damaged"] == [5, 6, 7, 8]


def test_a_bucket_that_stops_answering_fails_the_report_and_drops_no_seed():
    with s3_server() as server:
        sources = find_runs([make_run(f"s3://runs/{seed}", seed, seed=seed) for seed in range(2)])
        server.denied = ("HEAD", "GET")
        with pytest.raises(OSError, match="cannot read s3://runs/0/episodes"):
            load_results(sources, ReportOptions())


def test_unfinished_runs_are_compared_where_all_have_been(tmp_path):
    behind, just_begun = {"scores": range(60), "reach": 2400}, {"scores": [0], "reach": 40}
    study = make_study(tmp_path, {"a": {"pong": [range(100), just_begun]}, "b": {"pong": [range(100), behind]}})
    results = results_of(study)
    (row,) = tables_of(results)["scores_final"]
    assert (row["Frames"], row["a"].mean, row["a"].seeds, row["b"]) == (2400, 57, 1, (57, 0, 2))
    assert tables_of(results)["improvement"][0]["b"] == (0, 0)
    assert "Pong at 2.4k of 4k frames" in warning(results, "Not every run")
    assert "pong, a, seed 1" in warning(results, "Without a score")


def test_aggregates_compare_methods_on_the_same_tasks(tmp_path):
    begun = {"scores": 0, "reach": 400}
    scores = {
        "a": {"freeway": [29.6], "venture": [1187.5], "enduro": [1e6], "pong": [1e6], "alien": [begun]},
        "b": {"freeway": [0], "venture": [0], "enduro": [None], "pong": [None], "alien": [begun]},
        "c": {"freeway": [0], "venture": [0], "enduro": [0], "pong": [None], "alien": [None]},
    }
    results = results_of(make_study(tmp_path, scores))
    assert [row["Mean"].value for row in tables_of(results)["aggregates"]] == [1, 0, 0]
    assert "unfinished: Alien" in warning(results, "Aggregates")
    assert "Enduro; Pong" in warning(results, "Aggregates")


@pytest.mark.parametrize(("seeds", "warned"), [(4, True), (5, False)])
def test_fewer_than_five_seeds_are_warned_of(tmp_path, seeds, warned):
    assert bool(warning(results_of(make_study(tmp_path, {"a": {"pong": [1] * seeds}})), "Too few seeds")) == warned


def test_the_baseline_is_matched_in_any_case_or_refused_with_the_nearest(tmp_path):
    study = make_study(tmp_path, {"Greedy": {"pong": [1]}, "Noisy": {"pong": [2]}}, baseline="Greedy")
    assert results_of(study, baseline="noisy").baseline == "Noisy"
    with pytest.raises(InputError, match="the nearest is 'Noisy'"):
        results_of(study, baseline="nosy")


def test_what_holds_no_results_is_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match="is not a run, a study or a folder of them"):
        results_of(tmp_path / "absent")
    with pytest.raises(InputError, match="pong, a, seed 0 is missing"):
        results_of(make_study(tmp_path / "study", {"a": {"pong": [None]}}))
    (make_run(tmp_path / "run", 1) / "config.yaml").write_text("env: pong\n")
    with pytest.raises(InputError, match="not as a run writes it"):
        results_of(tmp_path / "run")


def test_a_folder_of_runs_is_searched_past_other_files(tmp_path):
    make_run(tmp_path / "top", 1)
    make_run(tmp_path / "older/pong/seed1", 1, seed=1)
    make_study(tmp_path / "older/study", {"a": {"alien": [1]}})
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/config.yaml").write_text("theme: dark")
    found = [str(run) for run in results_of(tmp_path).sources.runs]
    assert found == ["alien, a, seed 0", "pong, Rainbow, seed 0", "pong, Rainbow, seed 1"]


@pytest.mark.parametrize(("window", "warned"), [(160, True), (200, False)])
def test_a_final_score_from_fewer_than_five_episodes_is_warned_of(tmp_path, window, warned):
    assert bool(warning(results_of(make_run(tmp_path, 1), window=window), "Fewer than 5 episodes")) == warned
