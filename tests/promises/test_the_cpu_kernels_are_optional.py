"""`cpu_kernels: off` trains and evaluates with plain torch layers, and needs nothing from `accel/`."""

import shutil

import pytest

from oppo_dist import Config, load_run, train
from tests.small_runs import assert_same_result, small, train_until
from tests.source_copy import SourceCopy


@pytest.fixture(scope="module")
def without_kernels(tmp_path_factory):
    product = SourceCopy(tmp_path_factory.mktemp("without-kernels"))
    shutil.rmtree(product.root / "oppo_actors/accel")
    return product


@pytest.mark.parametrize(("algo", "bonus"), [("oppo", "rnd"), ("rainbow", "icm")])
@pytest.mark.long
def test_off_gives_the_same_run_with_the_folder_deleted(without_kernels, tmp_path, algo, bonus):
    expected = train(small(algo, "pong", bonus, rounds=3, cpu_kernels="off"), tmp_path / "with")
    without_kernels.succeed("train", tmp_path / "with/config.yaml", "--out", tmp_path / "without")
    assert_same_result(load_run(tmp_path / "without"), expected)
    without_kernels.succeed("eval", tmp_path / "without", "--episodes", 1)


def test_auto_breaks_at_the_one_import_with_the_folder_deleted(without_kernels, tmp_path):
    result = without_kernels.run("train", "--env", "pong", "--runtime", "inline", "--frames", 1, "--out", tmp_path)
    assert result.returncode == 1
    assert "accel" in result.stdout.splitlines()[-1]


def test_a_resume_that_switches_them_records_a_change_of_rounding(tmp_path, caplog):
    config = small("ppo", "bandit_tile", "none", rounds=2)
    train_until(config, tmp_path, rounds=1)
    run = train(config.replace(cpu_kernels="off"), tmp_path)
    assert run.summary["changes"] == [{"frames": 256, "what": "cpu_kernels", "from": "on", "to": "off"}]
    assert "cpu_kernels was on and is now off" in caplog.text
    assert Config.from_file(tmp_path / "config.yaml")["cpu_kernels"] == "off"


def test_off_stays_on_a_resume(tmp_path):
    config = small("ppo", "Pong", "none", rounds=2)
    expected = train(config.replace(cpu_kernels="off"), tmp_path / "whole")
    train_until(config.replace(cpu_kernels="off"), tmp_path / "resumed", rounds=1)
    run = train(config, tmp_path / "resumed")
    assert run.settings["cpu_kernels"] == "off" and run.summary["changes"] == []
    assert run.summary["weights_sha256"] == expected.summary["weights_sha256"]
