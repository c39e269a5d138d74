"""The arguments of a user's bonus are typed settings."""

import pickle

import pytest

from oppo_dist import Config
from tests.command_line import invoke

SOURCE = """\
from typing import Literal

import torch
from oppo_dist import OnlineBonus

class Mine(OnlineBonus):
    def __init__(self, env, {arguments}):
        super().__init__(env)

    def update(self, batch):
        return torch.ones(len(batch))
"""
MINE = ("--env", "bandit_tile", "--bonus", "code/my.py:Mine")


@pytest.fixture
def write_bonus(tmp_path):
    def write(arguments):
        (tmp_path / "code").mkdir(exist_ok=True)
        (tmp_path / "code/my.py").write_text(SOURCE.format(arguments=arguments))

    return write


@pytest.mark.parametrize(
    ("argument", "text", "value"),
    [
        ("x: int = 1", "10k", 10_000),
        ("x: int", "1e3", 1000),
        ("x=0.5", "1e-4", 0.0001),
        ("x: float = 1", "2", 2.0),
        ("x=True", "off", False),
        ("x='a'", "007", "007"),
        ("x='a'", "none", "none"),
        ("x: int | None = 1", "none", None),
        ("x: int = None", "3", 3),
        ("x: Literal[32, 64] = 32", "64", 64),
        ("x: int | str = 'all'", "3", 3),
        ("x: tuple[int, ...] = (8, 8)", "[16, 1k]", [16, 1000]),
        ("x: list[str] = []", "[1, a]", ["1", "a"]),
    ],
)
def test_a_setting_takes_its_type_and_survives_a_dry_run(write_bonus, dry_run, tmp_path, argument, text, value):
    write_bonus(argument)
    assert repr(dry_run(*MINE, "--set", f"bonus.x={text}")["bonus.x"]) == repr(value)
    for extra in [["--set", f"bonus.x={text}"], *([[]] if "=" in argument else [])]:
        printed = invoke("train", *MINE, *extra, "--dry-run").stdout
        assert "bonus:" in printed
        (tmp_path / "config.yaml").write_text(printed)
        assert invoke("train", "config.yaml", "--dry-run").stdout == printed


@pytest.mark.parametrize(
    ("argument", "assignment", "cause"),
    [
        ("bits=8", "bonus.bitz=4", "the nearest is bonus.bits"),
        ("bits=8", "bonus.bits=1.5", "bonus.bits cannot be '1.5'"),
        ("bits=8", "bonus.bits=true", "should be a number"),
        ("bits=8", "bonus.lr=0.1", "bonus.lr would be ignored, because the bonus is Mine"),
        ("norm: Literal['l1', 'l2'] = 'l1'", "bonus.norm=l22", "the nearest is l2"),
        ("bits: int", "seed=0", "Mine needs a value for bonus.bits"),
        ("bits", "seed=0", "needs a type annotation"),
        ("beta=1.0", "seed=0", "bonus.beta has a meaning already"),
        ("K=8", "seed=0", "call it k"),
        ("x: torch.device = 'cpu'", "seed=0", "annotate it as bool, int"),
        ("x: 'Missing' = 1", "seed=0", "'Missing' is not defined"),
        ("(", "seed=0", "SyntaxError"),
    ],
)
def test_a_bad_setting_or_signature_is_refused(write_bonus, refused, argument, assignment, cause):
    write_bonus(argument)
    assert cause in refused(*MINE, "--set", assignment)


@pytest.mark.parametrize("algo", ["oppo", "ppo", "rainbow"])
def test_the_constructors_learning_rate_is_the_default(write_bonus, dry_run, algo):
    write_bonus("lr=0.03")
    assert dry_run(*MINE, "--algo", algo)["bonus.lr"] == 0.03


def test_the_experiment_is_the_source_and_not_its_path(write_bonus, tmp_path):
    write_bonus("sizes: tuple[int, ...] = (8, 8)")
    config = Config(env="bandit_tile", bonus="code/my.py:Mine")
    (tmp_path / "copy.py").write_bytes((tmp_path / "code/my.py").read_bytes().replace(b"\n", b"\r\n"))
    assert config == config.replace(bonus="copy.py:Mine") == Config(**config.to_dict())
    assert config == pickle.loads(pickle.dumps(config))
    write_bonus("sizes: tuple[int, ...] = (8, 8), ")
    assert config != Config(env="bandit_tile", bonus="code/my.py:Mine")


def test_a_stored_config_runs_the_runs_own_copy_and_an_edited_file_is_refused(write_bonus, refused, tmp_path):
    write_bonus("bits=8")
    command = [*MINE, "--runtime", "inline", "--frames", "1", "--out", "run"]
    assert invoke("train", *command).exit_code == 0
    write_bonus("bits=8, ")
    assert "edited" in refused(*command)
    assert "edited" in refused("run/config.yaml", "--bonus", "code/my.py:Mine", "--out", "run")
    assert "already trained" in invoke("train", "run/config.yaml", "--out", "run").stdout
    (tmp_path / "run/bonus.py").write_text("raise SystemExit")
    assert "does not match bonus.sha256" in refused("run/config.yaml")
