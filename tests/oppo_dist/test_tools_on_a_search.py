"""A search in studies, in `status`, in the Python API and in the doctor. Reports and `eval` have their own files."""

import json
import subprocess
import sys

import numpy as np
import pytest
import yaml

from oppo_dist import Config, InputError, train
from oppo_dist.doctor import training_checks
from oppo_dist.doctor.agents import all_agents
from oppo_dist.doctor.request import request_before
from oppo_dist.resources.reservations import needs_of
from oppo_dist.store.folder import Folder
from oppo_dist.store.study_index import write_index
from tests.command_line import invoke, start
from tests.oppo_dist.report.made_runs import planned, results_of, tables_of
from tests.searches import CELLS, SEA, SIZE, SMALL, TREASURE, search

ALL_CELLS = SIZE * (SIZE + 1) // 2
READER = """\
import sys
from oppo_dist import load_run
from tests.command_line import invoke
from tests.oppo_dist.report.made_runs import results_of, tables_of

study, run = sys.argv[1:]
assert "search_runs" in tables_of(results_of(study))
stored = load_run(run)
stored.archive(), stored.best_path(), stored.make_env()
for command in (["status", run], ["status", study], ["eval", run, "--trust"]):
    result = invoke(*command)
    assert result.exit_code == 0, result.output
"""


@pytest.fixture(scope="module")
def sea(tmp_path_factory):
    return search(tmp_path_factory.mktemp("sea"), keep_at=[100])


def study_text(root):
    """A policy, and a grid of two searches of which one has a user's cells. Most of `base` suits only the policy."""
    (root / "mine.py").write_text(CELLS)
    document = {
        "envs": [{"env": "deep_sea", "env_kwargs.size": SIZE, "eval_envs": [{"env_kwargs.mapping_seed": 1}]}],
        "seeds": 1,
        "frames": SEA["frames"],
        "base": SMALL | {"lr": 0.01, "eval_every": 1000, "eval_episodes": 2, "ppo.epochs": 1},
        "grid": {"cells": ["state", "mine.py:row_and_column"]},
        "methods": {"policy": {"algo": "ppo"}, "search": {"algo": "go_explore"}},
    }
    return yaml.safe_dump(document, sort_keys=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its runs are trained in this process, which is quicker than the study's driver."""
    root = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELLS_MARK", str(root / "trained"))
        plan = planned(root / "study.yaml", study_text(root))
        for run in plan.runs:
            train(run.config, root / "out" / run.path)
    write_index(Folder(root / "out"), plan.index)
    return root / "out"


@pytest.mark.long
def test_a_studys_driver_runs_searches_beside_policies(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLS_MARK", str(tmp_path / "mark"))
    (tmp_path / "study.yaml").write_text(study_text(tmp_path))
    process = start("study", tmp_path / "study.yaml", "--out", tmp_path / "out")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert output.count(f"done at 1,500 frames, {ALL_CELLS} cells, best path {TREASURE}") == 2


def test_the_best_path_repeats_in_the_runs_environment(sea):
    path = sea.best_path()
    env = sea.make_env()
    env.reset(seed=path.seed)
    steps = [env.step(action) for action in path.actions]
    assert sum(step[1] for step in steps) == path.score == pytest.approx(TREASURE)
    assert steps[-1][2] and path.ends_episode
    assert sea.best_path(at=100) is None


def test_the_best_paths_seed_gives_the_searchs_random_start(tmp_path):
    run = train(Config(algo="go_explore", env="CartPole-v1", frames=1_000, **SMALL), tmp_path)
    path = run.best_path()
    env = run.make_env()
    env.reset(seed=path.seed)
    ends = [env.step(action)[2] for action in path.actions]
    assert ends == [False] * (len(ends) - 1) + [path.ends_episode]
    assert run.archive()["place"].null_count == run.summary["archive_cells"]


def test_the_archive_has_a_row_for_each_cell(sea):
    archive = sea.archive()
    assert len(archive) == sea.summary["archive_cells"] == ALL_CELLS
    assert np.array_equal(archive["length"], archive["place"].to_numpy() // SIZE)  # Each step goes down a row.
    assert len(sea.archive(at=100)) == sea.metrics["archive_cells"][0].as_py()


def test_a_search_has_no_policy_and_a_policy_no_archive(sea, tmp_path):
    with pytest.raises(InputError, match="is a search"):
        sea.policy()
    with pytest.raises(InputError, match="is a search"):
        train(Config(**SEA, algo="ppo", start_from=sea.path), tmp_path / "branch")
    policy = train(Config(**SEA | {"algo": "ppo", "frames": 100}), tmp_path / "policy")
    for method in (policy.archive, policy.best_path):
        with pytest.raises(InputError, match="is no search"):
            method()


def test_status_shows_the_best_path_and_no_score(sea):
    assert f"{ALL_CELLS} cells, best path {TREASURE} (raw, and no policy's score)" in invoke("status", sea.path).stdout
    status = json.loads(invoke("status", sea.path, "--json").stdout)
    assert status["score"] is None
    assert status["search"] == {"best_score": pytest.approx(TREASURE), "archive_cells": ALL_CELLS, "rooms": None}


def test_the_last_line_of_train_gives_the_best_path(sea):
    shown = invoke("train", f"{sea.path}/config.yaml", "--out", sea.path).stdout
    assert f"done: 1,500 frames, {ALL_CELLS} cells, best path {TREASURE}" in shown


def test_a_policy_with_restarts_says_so_in_every_tool(sea, tmp_path):
    run = train(Config(**SEA | {"algo": "ppo", "frames": 500, "restart_from": sea.path}), tmp_path)
    assert "with restarts from a search of 1,500 frames" in invoke("status", run.path).stdout
    assert "from a search of another 1,500 frames" in invoke("eval", run.path, "--episodes", 2).stdout
    tables = tables_of(results_of(run.path, sea.path))
    (row,) = tables["runs"]
    assert (row["Method"], row["Frames"], row["Search frames"]) == ("PPO with restarts", 2_000, 1_500)
    assert 0 < row["Restarted episodes"] == run.summary["restarted_episodes"] == len(run.episodes) - row["Episodes"]


def test_a_probe_refuses_a_search():
    result = invoke("probe", "--bonus", "count", "--env", "deep_sea", "--set", "algo=go_explore")
    assert result.exit_code == 2 and "takes no bonus" in result.stderr


def test_the_doctor_tries_a_search_and_asks_no_gpu_for_one(tmp_path):
    (usual,) = (agent for agent in all_agents() if agent.is_search)
    request = request_before([Config(algo="go_explore", env="deep_sea")], Folder(tmp_path), None, is_study=False)
    assert (request.device, request.may_use_bf16) == ("cpu", False)
    for agent in (usual, *request.agents):
        assert "the same archive" in training_checks.check_search(agent)


def test_a_study_reserves_no_gpu_for_a_search():
    assert needs_of(Config(algo="go_explore", env="Pong", runtime="inline").resolved, has_gpus=True).gpus == 0


def test_a_study_skips_what_only_the_other_kind_uses(tmp_path):
    text = "{envs: [deep_sea], seeds: 1, frames: 1000, base: {lr: 0.1, %s}, methods: %s}"
    methods = "{policy: {algo: ppo}, search: {algo: go_explore}}"
    plan = planned(tmp_path / "study.yaml", text % ("rnn: gru, cells: state, go_explore.repeat: 0.5", methods))
    skipped = {(skip.method, skip.key) for skip in plan.skips}
    assert skipped == {("search", "lr"), ("search", "rnn"), ("policy", "cells"), ("policy", "go_explore.repeat")}
    with pytest.raises(InputError, match="both searches and policies"):
        planned(tmp_path / "study.yaml", text % ("", "{both: {grid: {algo: [ppo, go_explore]}}}"))


def test_a_study_keeps_its_searches_apart_in_status_and_eval(study):
    rows = json.loads(invoke("status", study, "--json").stdout)["runs"]
    assert [(row["score"] is None, row["search"] is None) for row in rows] == [(False, True)] + [(True, False)] * 2
    assert "best path" in invoke("status", study).stdout

    evaluation = json.loads(invoke("eval", study, "--episodes", 2, "--json").stdout)
    assert [record["method"] for record in evaluation["runs"]] == ["policy"]
    assert [record["best_score"] for record in evaluation["searches"]] == pytest.approx([TREASURE] * 2)
    shown = invoke("eval", study, "--episodes", 2).stdout
    assert f"search cells=state, a search of deep_sea: {TREASURE}, 1 seed" in shown


def test_a_study_of_searches_goes_on_from_its_folder(study, monkeypatch, tmp_path):
    monkeypatch.setenv("CELLS_MARK", str(tmp_path / "mark"))
    result = invoke("study", study, "--frames", 2000, "--dry-run")
    assert result.exit_code == 0, result.output
    assert "left to train: 3 runs, 1,500 frames" in result.stdout


def test_reading_a_search_never_executes_its_cells(study, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLS_MARK", str(tmp_path / "mark"))
    (run,) = (file.parent for file in study.rglob("cells.py"))
    assert (study.parent / "trained").exists()
    subprocess.run([sys.executable, "-c", READER, study, run], check=True)
    assert not (tmp_path / "mark").exists()
