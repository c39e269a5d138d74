"""A run's `config.yaml` spells out its defaults, and they still follow what they were derived from."""

import numpy as np
import pytest
import yaml

from oppo_dist import Config, InputError
from tests.command_line import invoke


def spelled_out(tmp_path, **settings):
    """Return a file such as a run with these settings stores."""
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(settings))
    printed = invoke("train", tmp_path / "short.yaml", "--dry-run")
    assert printed.exit_code == 0, printed.stderr
    (tmp_path / "config.yaml").write_text(printed.stdout)
    return tmp_path / "config.yaml"


def test_oppos_bonus_gamma_follows_gamma_from_a_runs_own_file(tmp_path, dry_run):
    command = "train", "--env", "bandit_tile", "--frames", 1, "--runtime", "inline", "--out", tmp_path / "run"
    assert invoke(*command).exit_code == 0
    assert dry_run(tmp_path / "run/config.yaml", "--set", "gamma=0.9")["bonus.gamma"] == 0.81
    assert Config.from_file(tmp_path / "run/config.yaml").replace(gamma=0.9)["bonus.gamma"] == 0.81


@pytest.mark.parametrize("given", [0.5, 0.9801])
def test_a_value_that_was_given_stays_even_if_it_was_the_default(tmp_path, given):
    command = "train", "--env", "bandit_tile", "--frames", 1, "--runtime", "inline", "--out", tmp_path / "run"
    assert invoke(*command, "--set", f"bonus.gamma={given}").exit_code == 0
    assert invoke("train", tmp_path / "run/config.yaml", "--frames", "3k", "--out", tmp_path / "run").exit_code == 0
    assert Config.from_file(tmp_path / "run/config.yaml", gamma=0.9)["bonus.gamma"] == given


def test_a_value_that_was_edited_in_the_file_stays(tmp_path):
    file = spelled_out(tmp_path, env="bandit_tile")
    file.write_text(file.read_text().replace("gamma: 0.9801", "gamma: 0.7"))
    assert Config.from_file(file, gamma=0.9)["bonus.gamma"] == 0.7


CHOICES = {
    "env": ["bandit_tile", "CartPole-v1", "MiniGrid-Empty-5x5-v0", "Pong"],
    "algo": ["oppo", "ppo", "rainbow"],
    "bonus": ["rnd", "count", "icm", "ngu", "drnd"],
    "gamma": [0.9, 0.99],
    "num_envs": [8, 12, 32],
    "lr": [1e-3, 1e-4],
    "clip_rewards": [True, False],
    "bonus.scaling": ["none", "return"],
}


@pytest.mark.parametrize("seed", range(25))
def test_a_change_to_a_stored_file_gives_what_the_same_change_to_the_command_gives(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def draw(keys):
        return {str(key): CHOICES[key][rng.integers(len(CHOICES[key]))] for key in keys}

    command = draw(["env", "algo", "bonus", *rng.choice(list(CHOICES)[3:], 2)]) | {"frames": "1M", "num_envs": 8}
    changes = draw(rng.choice(list(CHOICES), 2))
    try:
        expected = Config(**command | changes)
    except InputError:
        with pytest.raises(InputError):
            Config.from_file(spelled_out(tmp_path, **command), **changes)
    else:
        changed = Config.from_file(spelled_out(tmp_path, **command), **changes)
        assert changed.resolved.experiment == expected.resolved.experiment


@pytest.mark.parametrize(
    ("command", "changes", "key", "expected"),
    [
        ({"env": "Pong"}, {"atari.protocol": "rnd"}, "atari.max_frames", 18_000),
        ({"env": "bandit_tile"}, {"ppo.epochs": 2}, "bonus.epochs", 2),
        ({"env": "bandit_tile"}, {"num_envs": 24}, "group_size", 12),
        ({"env": "bandit_tile", "preset": "rnd-tile"}, {"gamma": 0.9}, "bonus.gamma", 0.9801),
    ],
)
def test_other_derived_values(tmp_path, command, changes, key, expected):
    assert Config.from_file(spelled_out(tmp_path, **command), **changes)[key] == expected


def test_a_change_that_would_be_ignored_is_still_refused(tmp_path):
    with pytest.raises(InputError, match="rnn_width would be ignored"):
        Config.from_file(spelled_out(tmp_path, env="bandit_tile"), rnn_width=128)
    with pytest.raises(InputError, match="eval_episodes would be ignored"):
        Config.from_file(spelled_out(tmp_path, env="bandit_tile"), eval_episodes=16)
