"""`tests/stored` holds tiny runs of each format, as the release that brought it in wrote them. Never regenerate one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from oppo_dist import Config, InputError, load_run, train
from oppo_dist.store.checkpoints import weights_sha256
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun
from oppo_dist.store.record import FORMAT
from tests.command_line import invoke
from tests.promises.damage import report, status
from tests.small_runs import assert_same_result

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
    assert run.policy().act(np.eye(6, dtype=np.uint8)[2]) in range(4)

    longer = train(Config.from_file(out / "config.yaml", frames=2 * summary["frames"]), out)
    assert longer.episodes[: len(episodes)].equals(episodes)
    assert longer.summary["updates"] > summary["updates"] > 0
    assert longer.summary["weights_sha256"] != summary["weights_sha256"]


@pytest.mark.parametrize(("name", "kernels"), [("rainbow", "layers"), ("rnd", "auto")])
def test_an_online_bonus_of_format_1_keeps_the_rounding_that_it_began_with(tmp_path, name, kernels):
    out = shutil.copytree(STORED / "format-1" / name, tmp_path / "run")
    config, frames = Config.from_file(out / "config.yaml"), load_run(out).summary["frames"]
    for times in (2, 3):  # The second time from format 2.
        run = train(config.replace(frames=times * frames), out)
        assert run.config["cpu_kernels"] == kernels
        assert "cpu_kernels" not in [change["what"] for change in run.summary["changes"]]


def test_the_command_that_began_a_run_resumes_it_with_the_default_that_it_began_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (stored,) = shutil.copytree(STORED / "default-folder-1", tmp_path / "runs").iterdir()
    config = Config(algo="rainbow", bonus="icm", env="bandit_tile", runtime="inline", frames=512)
    assert config["bonus.alpha"] == 0.005
    for frames in (512, 1024):  # The second time from format 2.
        resumed = train(config.replace(frames=frames))
        assert resumed.path == str(stored) and resumed.config["bonus"]["alpha"] == 0.2
    assert_same_result(resumed, train(config.replace(frames=1024, bonus={"alpha": 0.2}), tmp_path / "named"))
    with pytest.raises(InputError, match=r"bonus\.alpha: 0\.2 there, 0\.005 now"):
        train(config.replace(bonus={"alpha": 0.005}), stored)


def test_a_new_run_that_names_the_former_default_is_not_taken_for_an_old_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = Config(algo="rainbow", bonus="icm", env="bandit_tile", runtime="inline", frames=1)
    named = train(config.replace(bonus={"alpha": 0.2}))
    assert train(config).config["bonus"]["alpha"] == 0.005
    with pytest.raises(InputError, match="different experiment"):
        train(config, named.path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_study_opens(tmp_path, version):
    out = shutil.copytree(STORED / f"study-{version}", tmp_path / "study")
    assert [run["state"] for run in status(out)["runs"]] == ["done", "interrupted"]
    assert b"counts" in report(out)["scores_final.csv"]
    planned = invoke("study", STORED / "study.yaml", "--out", out, "--dry-run")
    assert "left to train: 1 run" in planned.stdout and ("'bonus.alpha': 0.2" in planned.stderr) == (version == 1)


def test_the_status_of_format_1_says_that_its_score_is_of_the_last_episodes():
    assert "the mean of the last 37 training episodes" in invoke("status", STORED / "format-1/rainbow").stdout


@pytest.mark.long
@pytest.mark.parametrize(("version", "alpha"), [(1, 0.2), (2, 0.005)])
def test_a_stored_studys_new_seeds_are_of_the_same_methods(local_ray, tmp_path, version, alpha):
    out = shutil.copytree(STORED / f"study-{version}", tmp_path / "study")
    assert invoke("study", STORED / "study.yaml", "--seeds", 2, "--out", out).exit_code == 0
    assert [load_run(run).config["bonus"]["alpha"] for run in out.glob("*/icm/*")] == [alpha, alpha]
    assert b"icm seeds" in report(out)["scores_final.csv"]


def test_a_stored_branch_has_its_parents_record_and_its_evaluations():
    run = load_run(STORED / "format-2/branch")
    assert run.summary["parent"]["weights_sha256"] == run.config["parent_sha256"]
    assert run.evaluations["frames"].to_pylist() == [128, 128, 256, 256]
