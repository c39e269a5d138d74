"""The examples and the rules in the reference of settings hold."""

import re
import shlex

import pytest

import oppo_dist
from oppo_dist import Config
from tests.manual import DOCS


def test_the_examples_do_what_they_say(dry_run, refused, tmp_path):
    page = (DOCS / "reference/settings.md").read_text(encoding="utf-8")
    command, file, python, session = re.findall(r"```\w*\n(.*?)```", page, re.DOTALL)
    (tmp_path / "run.yaml").write_text(file)
    exec(python, namespace := {"oppo_dist": oppo_dist})
    assert dry_run(*shlex.split(command)[2:]) == dry_run("run.yaml")
    assert Config.from_file("run.yaml") == namespace["config"]
    typed, message = session.split("\n", 1)
    assert refused(*shlex.split(typed)[3:]) == message


@pytest.mark.parametrize(
    ("given", "key", "default"),
    [
        ("anneal_frames=4M", "frames", 4_000_000),
        ("num_envs=12", "group_size", 6),
        ("atari.protocol=rnd", "atari.max_frames", 18_000),
        ("algo=rainbow clip_rewards=false", "rainbow.v_min", "auto"),
        ("algo=rainbow clip_rewards=false", "rainbow.v_max", "auto"),
        ("gamma=0.9", "bonus.gamma", 0.81),
        ("ppo.epochs=7", "bonus.epochs", 7),
        ("ppo.minibatches=64 ppo.shuffle=true", "bonus.minibatches", 32),
        ("algo=rainbow bonus=rnd num_envs=6", "bonus.minibatches", 2),
        ("algo=rainbow bonus=count clip_rewards=false", "bonus.clip_total", False),
        ("algo=rainbow bonus=count clip_rewards=false", "bonus.max_novelty", 1),
        ("algo=rainbow bonus=cts bonus.scaling=return", "bonus.beta", 0.1),
        ("algo=rainbow bonus=rnd bonus.scaling=released", "bonus.beta", 5e-5),
        ("algo=rainbow bonus=rnd bonus.scaling=released", "bonus.online", True),
        ("algo=rainbow bonus=rnd bonus.scaling=released", "bonus.warmup_steps", 0),
        ("algo=ppo bonus=drnd bonus.estimate=count", "bonus.capacity", 30_000),
    ],
)
def test_a_default_follows_other_settings_as_its_docstring_says(given, key, default):
    settings = dict(assignment.split("=") for assignment in given.split())
    assert Config(env="Pong", **settings)[key] == pytest.approx(default)
