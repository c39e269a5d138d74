"""`tests/stored` holds tiny runs of each format, as the release that brought it in wrote them. Never regenerate one."""

import shlex
import shutil
from pathlib import Path

import pytest

from oppo_actors.search.entries import Entry
from oppo_actors.search.paths import replayed
from oppo_dist import Config, load_run, train
from oppo_dist.config.experiment import differences
from oppo_dist.store.checkpoints import weights_sha256
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun
from oppo_dist.store.record import FORMAT
from tests.command_line import invoke
from tests.promises.damage import report, status
from tests.searches import stored_search

STORED = Path(__file__).parents[1] / "stored"


def test_there_is_a_stored_run_of_the_present_format():
    assert list(STORED.glob(f"format-{FORMAT}/*/summary.json"))


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_stored_run_opens_whole_and_goes_on(tmp_path, stored):
    out = shutil.copytree(stored, tmp_path / "run")
    run = load_run(out)
    summary, episodes, stored = run.summary, run.episodes, StoredRun(Folder(out))
    assert len(episodes) == summary["episodes"] > 0 and len(run.metrics) == summary["rounds"]
    assert weights_sha256(stored.checkpoints.weights(stored.resume_point())) == summary["weights_sha256"]
    env = run.make_env()
    assert run.policy().act(env.reset(seed=0)[0]) in env.action_space

    longer = train(Config.from_file(out / "config.yaml", frames=2 * summary["frames"]), out)
    assert longer.episodes[: len(episodes)].equals(episodes)
    assert longer.summary["warnings"] == []  # Every episode in progress went on.
    assert not differences(longer.settings, run.settings)
    assert longer.summary["updates"] > summary["updates"] > 0
    assert longer.summary["weights_sha256"] != summary["weights_sha256"]


@pytest.mark.parametrize("stored", sorted(STORED.glob("search-*/*")), ids=lambda path: path.name)
def test_a_stored_search_replays_its_paths_and_goes_on(tmp_path, stored):
    out = shutil.copytree(stored, tmp_path / "run")
    summary = load_run(out).summary
    config = Config.from_file(out / "config.yaml", frames=3 * summary["frames"])
    archive, best = stored_search(config, out)
    longest = Entry._make(archive.index[archive.index["length"].argmax()].tolist())
    for path, score in (best, summary["best_score"]), (archive.path_to(longest), longest.score):
        *_, end = replayed(config.resolved.envs, path)
        assert end.score == score
    longer = train(config, out)
    assert longer.summary["archive_cells"] > summary["archive_cells"]
    assert not any(longer.metrics["cells_dropped"].to_pylist())


def test_a_run_with_the_kernels_of_an_earlier_release_goes_on_with_todays(tmp_path):
    out = shutil.copytree(STORED / "format-1/rainbow", tmp_path / "run")
    file = out / "config.yaml"
    file.write_text(file.read_text() + "cpu_kernels: layers\n")
    assert train(Config.from_file(file, frames=768), out).config["cpu_kernels"] == "on"


def test_an_old_command_whose_default_has_changed_is_refused_with_the_command_that_continues_the_run(tmp_path):
    (stored,) = shutil.copytree(STORED / "default-folder-1", tmp_path / "my runs").iterdir()
    old_command = "train", "--algo", "rainbow", "--bonus", "icm", "--env", "bandit_tile", "--runtime", "inline"
    refused = invoke(*old_command, "--out", stored)
    assert refused.exit_code == 2 and "bonus.alpha: 0.2 there, 0.005 now" in refused.stderr

    advised = shlex.split(refused.stderr.rpartition("continue that run with: oppo-dist")[2])
    assert invoke(*advised, "--frames", 512).exit_code == 0
    assert (load_run(stored).summary["frames"], load_run(stored).config["bonus"]["alpha"]) == (512, 0.2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_study_opens(tmp_path, version):
    out = shutil.copytree(STORED / f"study-{version}", tmp_path / "study")
    assert [run["state"] for run in status(out)["runs"]] == ["done", "interrupted"]
    assert b"counts" in report(out)["scores_final.csv"]
    planned = invoke("study", out, "--dry-run")
    assert "left to train: 1 run" in planned.stdout and ("bonus.alpha=0.2" in planned.stderr) == (version == 1)
    refused = invoke("study", STORED / "study.yaml", "--out", out, "--dry-run")  # Rainbow's defaults have changed.
    assert refused.exit_code == 2 and f"oppo-dist study {out}" in refused.stderr


def test_a_stored_study_of_tasks_opens(tmp_path):
    out = shutil.copytree(STORED / "study-3", tmp_path / "study")
    runs = status(out)["runs"]
    assert [(run["task"], run["state"]) for run in runs] == [("deep_sea size=3", "done"), ("deep_sea size=4", "done")]
    assert "left to train: 2 runs" in invoke("study", out, "--frames", 256, "--dry-run").stdout


def test_the_status_of_format_1_says_that_its_score_is_of_the_last_episodes():
    assert "the mean of the last 37 training episodes" in invoke("status", STORED / "format-1/rainbow").stdout


@pytest.mark.long
@pytest.mark.parametrize(("version", "alpha"), [(1, 0.2), (2, 0.005)])
def test_a_stored_studys_new_seeds_are_of_the_same_methods(local_ray, tmp_path, version, alpha):
    out = shutil.copytree(STORED / f"study-{version}", tmp_path / "study")
    assert invoke("study", out, "--seeds", 2).exit_code == 0
    assert [load_run(run).config["bonus"]["alpha"] for run in out.glob("*/icm/*")] == [alpha, alpha]
    assert b"icm seeds" in report(out)["scores_final.csv"]


def test_a_stored_branch_has_its_parents_record_and_its_evaluations():
    run = load_run(STORED / "format-2/branch")
    assert run.summary["parent"]["weights_sha256"] == run.config["parent_sha256"]
    assert run.evaluations["frames"].to_pylist() == [128, 128, 256, 256]
