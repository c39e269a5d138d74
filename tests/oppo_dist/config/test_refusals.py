"""Each refusal names its cause and the nearest valid choice. The `refused` fixture checks the rest."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from oppo_dist.resources import machine
from tests.command_line import invoke

TILE = "--env bandit_tile "
RAINBOW = "--env Pong --algo rainbow "

REFUSALS = [
    # Unknown names.
    ("--algo ppo", "no environment", "--env"),
    ("--env MontezumaRevange", "'MontezumaRevange'", "montezuma_revenge"),
    ("--env CartPole", "'CartPole'", "CartPole-v1"),
    ("--env Warlords", "two players", "single-player"),
    ("--env ''", "env is empty", "give it a value"),
    (TILE + "--algo rainbo", "'rainbo'", "the nearest is rainbow"),
    (TILE + "--bonus pixel_cnn", "'pixel_cnn'", "the nearest is pixelcnn"),
    (TILE + "--bonus my.py", "'my.py'", "FILE.py:Class"),
    (TILE + "--bonus my.py:Mine", "my.py", "No such file"),
    (TILE + "--runtime local", "'local'", "'ray' or 'inline'"),
    ("--preset taiga-ctss", "'taiga-ctss'", "the nearest is taiga-cts"),
    (TILE + "--set num_env=4", "'num_env'", "the nearest is num_envs"),
    (TILE + "--set sticky=0", "'sticky'", "the nearest is atari.sticky"),
    (TILE + "--set beta=2", "'beta'", "bonus.beta or oppo.beta"),
    (TILE + "--set learning_rate=1e-3", "'learning_rate'", "the nearest is lr"),
    (TILE + "--set presets=oppo-tile", "'presets'", "the nearest is preset"),
    (TILE + "--set out=runs/a", "'out'", "--out"),
    (TILE + "--set self=1", "unknown setting", "'self'"),
    (TILE + "--set ppo=1", "ppo is a section", "ppo.epochs"),
    (TILE + "--set bonus.alpha=0.1", "'bonus.alpha'", "The bonus is rnd"),
    (TILE + "--bonus icm --set bonus.alfa=0.1", "'bonus.alfa'", "the nearest is bonus.alpha"),
    # Malformed and out of range.
    (TILE + "--set lr", "'lr'", "KEY=VALUE"),
    (TILE + "--seed 1 --set seed=2", "seed", "is given twice"),
    (TILE + "--frames 0", "frames", "equal to 1"),
    (TILE + "--frames 10G", "'10G'", "10M"),
    (TILE + "--frames 1.5", "'1.5'", "whole number"),
    (TILE + "--frames 1,000", "'1,000'", "10_000_000"),
    (TILE + "--frames 10.000", "'10.000'", "10_000_000"),
    (TILE + "--frames 1e30", "frames", "less than"),
    (TILE + "--seed -1", "seed", "equal to 0"),
    (TILE + "--set gamma=1.01", "gamma", "equal to 1"),
    (TILE + "--set gamma=0,99", "'0,99'", "0.25"),
    (TILE + "--set lr=0", "lr", "greater than 0"),
    (TILE + "--set lr=nan", "lr", "finite"),
    (TILE + "--set lr=null", "lr cannot be empty", "number"),
    (TILE + "--set lr=[1e-3,1e-4]", "lr cannot be", "a number"),
    (TILE + "--set oppo.c=0", "oppo.c", "greater than 0"),
    (TILE + "--set policy_lag=2", "policy_lag", "equal to 1"),
    (TILE + "--set clip_rewards=maybe", "'maybe'", "true or false"),
    (TILE + "--set keep_at=10,000", "keep_at", "[10M, 50M]"),
    (TILE + "--set tile.map=S.#G", "tile.map", "row 1, column 4"),
    (TILE + "--set tile.map=~nobody-at-all/map.txt", "cannot read", "map.txt"),
    (TILE + "--bonus icm --set bonus.alpha=2", "bonus.alpha", "equal to 1"),
    ("--env Pong --set atari.sticky=1", "atari.sticky", "less than 1"),
    ("--env Pong --set atari.max_frames=1001", "atari.max_frames", "1004"),
    ("--env Pong --bonus count --set bonus.side=85", "bonus.side", "84"),
    # Settings that do not go together.
    (TILE + "--set num_envs=32 --set group_size=7", "group_size (7)", "is 8"),
    (TILE + "--set num_envs=6", "ppo.minibatches (4)", "is 3"),
    (TILE + "--algo oppo --bonus none", "OPPO needs a bonus", "algo ppo"),
    (TILE + "--bonus cts", "cts bonus needs images", "count, rnd and most others"),
    ("--env CartPole-v1 --bonus pixelcnn", "pixelcnn bonus needs images", "CartPole-v1"),
    (TILE + "--set network=nature", "network nature", "use mlp"),
    (RAINBOW + "--set network=mlp", "network mlp", "use dopamine, nature or impala"),
    (RAINBOW + "--set network=rnd", "network rnd", "dopamine"),
    (RAINBOW + "--set rainbow.v_min=10", "rainbow.v_min", "rainbow.v_max"),
    (RAINBOW + "--set rainbow.replay_capacity=100", "rainbow.replay_capacity", "at least"),
    (TILE + "--bonus count --set bonus.online=false", "bonus.online", "one model"),
    (TILE + "--set bonus.scaling=released", "released", "the nearest is return"),
    ("--preset ppo-atari --env Pong --frames 50M", "anneal_frames (40,000,000)", "raise"),
    ("--preset taiga-cts --env Pong --algo ppo", "made for algo rainbow", "use rnd-atari"),
    ("--preset oppo-atari --env bandit_tile", "made for an Atari game", "use oppo-tile"),
    # Settings that would have no effect.
    (TILE + "--set atari.sticky=0", "atari.sticky would be ignored", "not an Atari game"),
    ("--env Pong --set tile.variance=0", "tile.variance would be ignored", "bandit_tile"),
    (TILE + "--set tile.map=S.G --set tile.low_mean=0", "tile.low_mean would be ignored", "no g"),
    (RAINBOW + "--set ppo.clip=0.2", "ppo.clip would be ignored", "algo is rainbow"),
    (TILE + "--algo ppo --set oppo.beta=2", "oppo.beta would be ignored", "algo is ppo"),
    (TILE + "--set rainbow.noisy=true", "rainbow.noisy would be ignored", "algo is oppo"),
    (TILE + "--set bonus.beta=2", "bonus.beta would be ignored", "use oppo.beta"),
    (TILE + "--algo ppo --set bonus.beta=2", "bonus.beta would be ignored", "--bonus"),
    (RAINBOW + "--set rainbow.noisy=on --set rainbow.epsilon=0.1", "rainbow.epsilon would be ignored", "noisy is on"),
    (TILE + "--bonus count --set bonus.lr=1e-3", "bonus.lr would be ignored", "the bonus is count"),
    (TILE + "--bonus count --set bonus_device=cuda", "bonus_device cuda would be ignored", "use auto"),
    (TILE + "--set precision=bf16", "bf16 would be ignored", "use auto"),
    (TILE + "--runtime inline --actors 2", "actors would be ignored", "inline"),
    # More than the machine can hold.
    ("--env Pong --actors 16", "16 actors", "--actors 4"),
    (TILE + "--actors 3", "2 groups", "--actors 2"),
    ("--env Pong --set num_envs=8192", "32.0 GB", "num_envs"),
]


@pytest.mark.parametrize(("command", "cause", "choice"), REFUSALS, ids=[command for command, *_ in REFUSALS])
def test_a_refusal_names_the_cause_and_the_way_out(refused, command, cause, choice):
    message = refused(*shlex.split(command))
    assert cause in message
    assert choice in message
    assert message.count("\n") == 1


def test_a_missing_gpu_is_refused(refused):
    assert "use cpu or auto" in refused("--env", "Pong", "--device", "cuda")


def test_a_replay_that_cannot_fit_is_refused_with_a_capacity_that_does(refused, dry_run, monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 4_000_000_000)
    command = [*RAINBOW.split(), "--device", "cpu"]
    message = refused(*command)
    assert "7.1 GB" in message
    [advice] = re.findall(r"rainbow.replay_capacity=\d+", message)
    assert 10_000 < dry_run(*command, "--set", advice)["rainbow.replay_capacity"] < 4e9 / 7056


def test_another_experiment_at_the_same_folder_is_refused_with_what_differs(refused, dry_run):
    run = [*TILE.split(), "--algo", "ppo", "--runtime", "inline", "--frames", "1", "--out", "run"]
    assert invoke("train", *run).exit_code == 0
    out = Path("run").resolve()
    assert refused(*run, "--seed", "1", "--set", "ppo.clip=0.2").splitlines()[1:] == [
        "  seed: 0 there, 1 now",
        "  ppo.clip: 0.1 there, 0.2 now",
        f"Choose another --out, or continue that run with: oppo-dist train {out}/config.yaml --out {out}",
    ]
    assert "bonus.name: 'none' there, 'count' now" in refused(*run, "--bonus", "count")
    assert dry_run(*run, "--set", "checkpoint_every=1k")["checkpoint_every"] == 1000  # A placement may differ.


def test_a_folder_of_other_files_is_not_taken_over(refused, tmp_path):
    (tmp_path / "thesis.tex").write_text("...")
    assert "other files" in refused(*TILE.split(), "--out", tmp_path)


def test_a_mistyped_setting_is_refused_without_loading_ray_or_torch():
    code = "import sys, tests.command_line as c; print(c.invoke(*sys.argv[1:]).exit_code, *sys.modules)"
    command = [sys.executable, "-c", code, "train", "--env", "Pongg"]
    status, *modules = subprocess.check_output(command, cwd=__file__.rpartition("/tests/")[0], text=True).split()
    assert status == "2"
    assert not {"ray", "torch"} & set(modules)


@pytest.mark.parametrize(
    "arguments",
    [
        "--env MiniHack-Room-5x5-v0",
        *(TILE + f"--set {key}=1" for key in ("curriculum", "wandb", "rainbow.dueling", "rnn")),
        *(TILE + flag for flag in ("--bonus empowerment", "--algo sac", "--preset impala", "--device metal")),
    ],
)
def test_nothing_is_suggested_unless_it_is_near(refused, arguments):
    assert "nearest" not in refused(*arguments.split())


@pytest.mark.parametrize("sizes", ["rollout_steps=1 num_envs=4", "rollout_steps=2 num_envs=2 ppo.shuffle=true"])
def test_normalising_a_minibatch_of_one_step_is_refused(refused, sizes):
    flags = [part for each in [*sizes.split(), "ppo.normalize_advantages=true"] for part in ("--set", each)]
    assert "minibatch of one step" in refused(*TILE.split(), *flags)
