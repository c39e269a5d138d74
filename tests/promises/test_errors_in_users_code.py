"""A fault in a user's environment or bonus fails the run, and is told in the user's own frames."""

import json

import pytest

from oppo_dist import Config, RunFailed, load_run, train
from tests import user_envs
from tests.command_line import invoke

BONUS = """\
import sys
import oppo_dist

class OwnError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")

def helper():
    BODY

class Simple(oppo_dist.OnlineBonus):
    def __init__(self, env):
        super().__init__(env)
        CONSTRUCTOR

    def update(self, batch):
        return helper()
"""
SMALL = "--frames", 64, "--set", "num_envs=4", "--set", "rollout_steps=16"
RAY_IS_LONG = pytest.mark.parametrize("run", ["inline", pytest.param("ray", marks=pytest.mark.long)], indirect=True)


@pytest.fixture(params=["inline", "ray"])
def run(request, tmp_path):
    if request.param == "ray":
        request.getfixturevalue("local_ray")
    return lambda *more: invoke("train", *SMALL, "--runtime", request.param, "--out", tmp_path / "run", *more)


def bonus(folder, body="pass", constructor="pass", top=""):
    (folder / "simple.py").write_text(BONUS.replace("BODY", body).replace("CONSTRUCTOR", constructor) + top)
    return "--env", "bandit_tile", "--bonus", f"{folder}/simple.py:Simple"


def test_a_bonus_that_raises_is_shown_with_its_own_frames_and_name(run, tmp_path):
    result = run(*bonus(tmp_path, 'raise OwnError("this", "that")'))
    assert result.exit_code == 1 and result.stderr.endswith("OwnError: this and that\n")
    files = [line for line in result.stderr.splitlines() if line.startswith("  File")]
    assert [line.split(", ", 1)[1] for line in files] == ["line 17, in update", "line 9, in helper"]
    assert all('"simple.py' in line for line in files) and "\x1b" not in result.stderr
    assert "oppo with simple.py:Simple on" in result.stdout and "network mlp of width 64" in result.stdout


@RAY_IS_LONG
def test_a_broken_rule_needs_no_traceback(run, tmp_path):
    result = run(*bonus(tmp_path, "return [1.0]"))
    assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1
    assert "Simple.update (simple.py, line 17) gave novelty of shape (1,); expected the shape (64,)" in result.stderr


@RAY_IS_LONG
@pytest.mark.parametrize("place", ["body", "constructor", "top"])
def test_a_bonus_that_exits_with_0_is_a_failure(run, tmp_path, place):
    result = run(*bonus(tmp_path, **{place: "sys.exit(0)"}))
    assert result.exit_code == 1 and "sys.exit(0)" in result.stderr.splitlines()[-1]
    assert place != "body" or load_run(tmp_path / "run").summary["status"] == "failed"


def test_a_file_that_fails_to_load_is_refused_with_its_line(tmp_path):
    result = invoke("train", *bonus(tmp_path, top="undefined"), "--dry-run")
    assert result.exit_code == 2 and "NameError" in result.stderr and "(line 18)" in result.stderr


def test_an_environment_that_raises_is_shown_with_its_own_frames(tmp_path):
    result = invoke("train", *SMALL, "--runtime", "inline", "--env", "Faulty-v0", "--out", tmp_path)
    assert result.exit_code == 1 and result.stderr.endswith("error: KeyError: 'reward'\n")
    assert result.stderr.count("  File") == result.stderr.count(user_envs.__file__) == 1


def test_an_environment_that_exits_does_not_end_the_callers_program(tmp_path):
    with pytest.raises(RunFailed, match=r"sys\.exit\(0\)"):
        train(Config(env="Quitting-v0", algo="ppo", runtime="inline"), tmp_path)


@pytest.mark.parametrize(("env", "reward"), [("Infinite-v0", "inf"), ("NaN-v0", "nan"), ("Huge-v0", "-1e+39")])
def test_a_reward_that_is_not_finite_is_named_and_json_stays_valid(tmp_path, env, reward):
    command = "train", *SMALL, "--runtime", "inline", "--algo", "rainbow", "--env", env, "--out", tmp_path
    at_once = invoke(*command, "--set", "env_kwargs.after=0")
    assert at_once.exit_code == 2 and f"{env} gave a reward of {reward}" in at_once.stderr
    result = invoke(*[1024 if each == 64 else each for each in command])
    assert result.exit_code == 1 and f"{env} gave a reward of {reward}" in result.stderr
    for text in (tmp_path / "summary.json").read_text(), invoke("status", tmp_path, "--json").stdout:
        assert json.loads(text, parse_constant=pytest.fail)["score"] is None
