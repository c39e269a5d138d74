"""However a setting is typed, it has one meaning."""

import numpy as np
import pytest

from oppo_dist import Config

TILE = ("--env", "bandit_tile")


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        *((text, 10_000_000) for text in ("10M", "10m", "10 M", "1e7", "1E+07", "10_000_000", "10,000,000", "0.01B")),
        ("1B", 10**9),
        ("2.5k", 2500),
        ("010", 10),
        ("9007199254740993", 2**53 + 1),
    ],
)
def test_a_budget_is_exact_in_a_flag_a_file_and_python(dry_run, tmp_path, text, frames):
    (tmp_path / "run.yaml").write_text(f"frames: {text}")
    assert dry_run(*TILE, "--frames", text)["frames"] == frames
    assert dry_run(*TILE, "run.yaml")["frames"] == frames
    assert Config(env="bandit_tile", frames=text)["frames"] == frames


@pytest.mark.parametrize("text", ["1e-4", "1.0e-4", "1E-4", ".0001", "'1e-4'", "!!float 1e-4"])
def test_a_learning_rate_in_yaml_is_a_number(dry_run, tmp_path, text):
    (tmp_path / "run.yaml").write_text(f"lr: {text}")
    assert dry_run(*TILE, "run.yaml")["lr"] == 0.0001


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *(
            (spelling, "montezuma_revenge")
            for spelling in (
                "montezuma_revenge",
                "MontezumaRevenge",
                "ALE/MontezumaRevenge-v5",
                "MontezumaRevengeNoFrameskip-v4",
                "Montezuma’s Revenge",  # noqa: RUF001 - As it is pasted from a paper.
            )
        ),
        ("Q*bert", "qbert"),
        ("Bandit-Tile", "bandit_tile"),
        (" cartpole-v1 ", "CartPole-v1"),
    ],
)
def test_an_environment_has_one_name(dry_run, spelling, name):
    assert dry_run("--env", spelling) == dry_run("--env", name)
    assert dry_run("--env", name)["env"] == name


@pytest.mark.parametrize(
    ("assignment", "key", "value"),
    [
        ("Num-Envs = 64", "num_envs", 64),
        ("algo=PPO", "algo", "ppo"),
        ("bonus=Count", "bonus.name", "count"),
        ("ppo={clip: 0.2}", "ppo.clip", 0.2),
        ("clip_rewards= yes ", "clip_rewards", True),
        ("bootstrap_truncated=False", "bootstrap_truncated", False),
        ("keep_at=[50M, 10M, 1e7]", "keep_at", [10_000_000, 50_000_000]),
        ("keep_at=10M,50M", "keep_at", [10_000_000, 50_000_000]),
        ("actors=AUTO", "actors", "auto"),
    ],
)
def test_set_takes_what_people_type(dry_run, assignment, key, value):
    assert dry_run(*TILE, "--set", assignment)[key] == value


@pytest.mark.parametrize("text", ["null", "~", "none", "None"])
def test_an_optional_setting_can_be_turned_off(dry_run, text):
    assert dry_run("--preset", "ppo-atari", "--env", "Pong", "--set", f"max_grad_norm={text}")["max_grad_norm"] is None


def test_numpy_values_are_settings():
    given = Config(env="bandit_tile", seed=np.int64(3), lr=np.float64(0.5), frames=1e7, clip_rewards=np.True_)
    assert given == Config(env="bandit_tile", seed=3, lr=0.5, frames=10_000_000, clip_rewards=True)


def test_flags_override_the_file_which_overrides_the_preset(dry_run, tmp_path):
    (tmp_path / "run.yaml").write_text("preset: ppo-atari\nenv: Pong\nlr: 0.5\ngamma: 0.5\nseed: 1")
    settings = dry_run("run.yaml", "--set", "gamma=0.25", "--seed", "2")
    assert [settings[key] for key in ("ppo.entropy", "lr", "gamma", "seed")] == [0.01, 0.5, 0.25, 2]


@pytest.mark.parametrize(("line", "name"), [("bonus: null", "none"), ("bonus: none", "none"), ("bonus:", "cts")])
def test_an_empty_bonus_section_keeps_the_bonus_and_null_removes_it(dry_run, tmp_path, line, name):
    (tmp_path / "run.yaml").write_text(f"preset: taiga-cts\nenv: Pong\n{line}\n#  beta: 0.1\n")
    assert dry_run("run.yaml")["bonus.name"] == name
